"""Turns the signatures that matched into findings, the likeliest cause first."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Collection, Iterable

from tfcontainer.diagnosis.causes import Cause, Setting
from tfcontainer.diagnosis.findings import Finding, finding
from tfcontainer.diagnosis.logs.ending import Hits
from tfcontainer.diagnosis.logs.lines import Line
from tfcontainer.diagnosis.logs.signatures.kinds import TELLING, Signature

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity

_NEXT_CANDIDATE = 0.8
"""Each candidate of a signature counts for this much of the one before."""
_MOST_QUOTED = 4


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
