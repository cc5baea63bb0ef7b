"""Turns the signatures found in a log into findings, the likeliest root cause first."""

from __future__ import annotations

from collections import defaultdict
from typing import Dict, Iterable, Iterator, List

from tfcontainer.node.causes import CAUSES, NO_GPU
from tfcontainer.node.findings import Finding, finding, info, worst_first
from tfcontainer.node.logs.scan import Line, Scan
from tfcontainer.node.logs.signatures.kinds import Signature
from tfcontainer.node.logs.signatures.programs import (
    MOOT,
    OWN_REPORTS,
    RAISED_BY_PROGRAM,
    RAISED_ELSEWHERE,
)

Hits = Dict[Signature, List[Line]]

_NEXT_CANDIDATE = 0.8
"""Each candidate of a signature counts for this much of the one before."""
_TELLING = 4
"""A signature of less weight is a hint, too weak to name a cause by itself."""
_LAST_RESORTS = ("unknown", "task-failed")
"""Each gives way to any other error, the vaguest first."""
_MOOT = "The log shows that a GPU was found after all, or that none was wanted."


def rank(hits: Hits) -> list[Finding]:
    faults, notes = {}, []
    reported = {s.causes[0] for s in hits if s in OWN_REPORTS and s.severity == "error"}
    for signature, lines in sorted(hits.items(), key=lambda hit: min(hit[1])):
        if signature.causes == ("harmless",):
            notes.append(info("harmless", *_quote(lines), summary=signature.note))
        elif signature.gpu_absent and reported & NO_GPU:
            # The line is that report's evidence: it is neither harmless nor another fault.
            if reported.intersection(signature.causes):
                faults[signature] = lines
        elif signature.gpu_absent and MOOT in hits:
            notes.append(info("harmless", *_quote(lines), summary=_MOOT))
        elif signature.causes:
            faults[signature] = lines
    if RAISED_BY_PROGRAM in faults and _explains(faults, faults[RAISED_BY_PROGRAM][-1]):
        del faults[RAISED_BY_PROGRAM]
    found = worst_first(list(_by_likelihood(faults)))
    if RAISED_ELSEWHERE in faults:  # an exception tells more than an exit status does
        found = [f for f in found if f.cause != "task-failed"]
    for vague in _LAST_RESORTS:
        if any(f.severity == "error" and f.cause != vague for f in found):
            found = [f for f in found if f.cause != vague]
    return found + notes


def settled_cause(output: Iterable[str], suspect: str | None = None) -> str | None:
    """The cause that a program's output leaves no doubt of, given any that is suspected already."""
    hits = _hits(output)
    certain = {s.causes[0] for s in hits if len(s.causes) == 1 and s.weight >= _TELLING}
    for found in rank(hits):
        if found.severity == "error" and found.cause in {*certain, suspect}:
            return found.cause
    return None


def without_noise(output: Iterable[str]) -> list[str]:
    return [line for line in output if all(s.causes != ("harmless",) for s in _hits([line]))]


def _hits(output: Iterable[str]) -> Hits:
    scan = Scan()
    scan.read(["\n".join(output).encode("utf-8", "replace")])
    return scan.hits


def _explains(faults: Hits, exception: Line) -> bool:
    """A program runs without a GPU, so a lack of one is no reason to hide its exception."""
    return any(
        (signature.weight >= _TELLING and not signature.gpu_absent)
        or any((line.log, line.number) == (exception.log, exception.number) for line in lines)
        for signature, lines in faults.items()
        if signature.severity == "error" and signature.weight
    )


def _by_likelihood(hits: Hits) -> Iterator[Finding]:
    settled = {s.causes[0] for s in hits if not s.note and s.severity == "error"}
    scores: dict[str, float] = defaultdict(float)
    support: dict[str, list[Signature]] = defaultdict(list)
    for signature in hits:
        # Where another line settles one of a message's candidates, the rest drop out.
        candidates = [cause for cause in signature.causes if cause in settled] or signature.causes
        for place, cause in enumerate(candidates):
            scores[cause] += signature.weight * _NEXT_CANDIDATE**place
            support[cause].append(signature)
    for cause in sorted(scores, key=lambda c: (not scores[c], c not in settled, -scores[c])):
        signatures = sorted(support[cause], key=lambda s: (-s.weight, bool(s.phrases)))
        severity = "error" if any(s.severity == "error" for s in signatures) else "warning"
        evidence = _quote([line for signature in signatures for line in hits[signature]][:4])
        if cause in settled or severity != "error":
            yield finding(severity, cause, *evidence)
        else:
            note = next(signature.note for signature in signatures if signature.note)
            summary = f"Not settled by the log: {CAUSES[cause].title}"
            yield finding(severity, cause, *evidence, note, summary=summary)


def _quote(lines: list[Line]) -> list[str]:
    return [str(line) for line in sorted(lines)]
