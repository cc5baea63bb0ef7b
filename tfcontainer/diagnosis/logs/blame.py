"""Turns the signatures that matched into findings, puts causes first, and chooses their fixes."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import Collection, Iterable

from tfcontainer.diagnosis.allocation import Scheduler
from tfcontainer.diagnosis.causes import ADD_PROGRAM, KILLS, NO_GPU, SYMPTOMS, WASTE, Cause, Setting
from tfcontainer.diagnosis.findings import Finding, Severity, finding
from tfcontainer.diagnosis.logs.ending import Hits
from tfcontainer.diagnosis.logs.lines import Line
from tfcontainer.diagnosis.logs.signatures.clues import Clue
from tfcontainer.diagnosis.logs.signatures.kinds import TELLING, Signature

_NEXT_CANDIDATE = 0.8
"""Each candidate of a signature counts for this much of the one before."""
_MOST_QUOTED = 4
_VAGUE = (Cause.UNKNOWN, Cause.PROGRAM_EXITED, Cause.TASK_FAILED)
"""Each gives way to any other reason for the failure, the vaguest first."""
_SCHEDULERS = {
    Clue.PBS: Scheduler.PBS,
    Clue.LSF: Scheduler.LSF,
    Clue.GRID_ENGINE: Scheduler.GRID_ENGINE,
}
_RUNTIMES = {Clue.ENROOT: "enroot", Clue.DOCKER: "docker"}
_SUBPROCESS = re.compile(r"FileNotFoundError: .*: '([^']+)'$")
_ADD_PROGRAM = f"{ADD_PROGRAM} Outside an image, install it or load its module."
_ADD_PACKAGES = (
    "The image is read-only, so add packages to the file that lists yours, and run tfcontainer "
    "build again."
)


def by_likelihood(
    severity: Severity,
    hits: Hits,
    setting: Setting,
    *,
    support: Hits | None = None,
    ruled_out: Collection[Cause] = (),
) -> list[Finding]:
    """Returns a finding for each cause that `hits` name, except those `ruled_out`.

    `support` is other lines, which can favour one of these causes but add none.
    """
    named = {cause for signature in hits for cause in signature.causes}
    agreeing = {s: lines for s, lines in (support or {}).items() if s.causes[0] in named}
    hits = {**agreeing, **hits}
    certain = {signature.causes[0] for signature in hits if signature.is_conclusive} - set(
        ruled_out
    )
    scores: dict[Cause, float] = defaultdict(float)
    signatures_of: dict[Cause, list[Signature]] = defaultdict(list)
    for signature in sorted(hits, key=lambda signature: min(hits[signature])):
        possible = [c for c in signature.causes if c in named and c not in ruled_out]
        # Where another line proves one of a message's candidates, the rest drop out.
        candidates = [cause for cause in possible if cause in certain]
        if not candidates and not (certain and signature.weight < TELLING):
            candidates = possible
        for position, cause in enumerate(candidates):
            scores[cause] += signature.weight * _NEXT_CANDIDATE**position
            signatures_of[cause].append(signature)
    findings = []
    for cause in sorted(scores, key=lambda cause: (cause not in certain, -scores[cause])):
        signatures = sorted(signatures_of[cause], key=lambda signature: -signature.weight)
        evidence = quote(line for signature in signatures for line in hits[signature])
        fix = next((s.fix for s in signatures if s.fix and s.causes[0] == cause), "")
        summary = ""
        if cause not in certain:
            summary = f"Possible cause: {cause.summary}"
            evidence.append(setting.fill(signatures[0].note))
        findings.append(finding(severity, cause, *evidence, summary=summary, fix=fix))
    return findings


def quote(lines: Iterable[Line]) -> list[str]:
    """Returns the first few lines that differ, in the log's order."""
    distinct: dict[str, Line] = {}
    for line in lines:
        distinct.setdefault(line.text, line)
    return [str(line) for line in sorted(list(distinct.values())[:_MOST_QUOTED])]


def causes_first(findings: list[Finding]) -> list[Finding]:
    """Moves each cause ahead of its effects, and drops what says nothing more."""
    for vague in _VAGUE:
        if any(f.cause != vague and _is_failure(f) for f in findings):
            findings = [finding for finding in findings if finding.cause != vague]
    ordered: list[Finding] = []
    for each in findings:
        effects = (index for index, other in enumerate(ordered) if _explains(each, other))
        ordered.insert(next(effects, len(ordered)), each)
    return ordered


def _is_failure(finding: Finding) -> bool:
    """Whether a finding can be why a program failed. A missing GPU cannot: it runs without one."""
    not_failures = {*NO_GPU, *WASTE, *KILLS, Cause.GPU_NEVER_USED} - {Cause.SLURM_OOM_KILL}
    return finding.severity == "error" and finding.cause not in not_failures


def _explains(finding: Finding, other: Finding) -> bool:
    """Whether `other` is an effect of `finding`."""
    if other.cause in SYMPTOMS and finding.cause not in SYMPTOMS and _is_failure(finding):
        return True
    return finding.severity == "error" and finding.cause.leads_to(other.cause)


def setting_of(clues: set[Clue], tfcheck: str | None) -> Setting:
    return Setting(
        scheduler=next((name for clue, name in _SCHEDULERS.items() if clue in clues), None),
        runtime=next((name for clue, name in _RUNTIMES.items() if clue in clues), None),
        nightly=Clue.NIGHTLY in clues,
        tfcheck=tfcheck,
    )


def with_fitting_fix(finding: Finding, setting: Setting, *, in_our_image: bool) -> Finding:
    """Returns the finding with a fix that works where the job ran."""
    finding = finding.in_setting(setting)
    program = _SUBPROCESS.search(finding.evidence[-1]) if finding.evidence else None
    if finding.cause is Cause.COMMAND_NOT_FOUND and program:
        summary = f"The program tried to start {program[1]}, which is not in the image or on PATH."
        fix = finding.fix if setting.tfcheck else _ADD_PROGRAM
        return replace(finding, summary=summary, fix=fix)
    if in_our_image and finding.cause.entry.installs_packages and not setting.tfcheck:
        return replace(finding, fix=f"{finding.fix} {_ADD_PACKAGES}")
    return finding
