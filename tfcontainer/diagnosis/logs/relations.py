"""Puts findings in order, by which cause leads to which."""

from __future__ import annotations

from tfcontainer.diagnosis.causes import KILLS, NO_GPU, SYMPTOMS, WASTE, Cause
from tfcontainer.diagnosis.findings import Finding

_VAGUE = (Cause.UNKNOWN, Cause.PROGRAM_EXITED, Cause.TASK_FAILED)
"""Each gives way to any other reason for the failure, the vaguest first."""


def causes_first(findings: list[Finding]) -> list[Finding]:
    """Moves each cause ahead of its effects, and drops what says nothing more."""
    for vague in _VAGUE:
        if any(f.cause != vague and _is_failure(f) for f in findings):
            findings = [finding for finding in findings if finding.cause != vague]
    ordered: list[Finding] = []
    for finding in findings:
        effects = (index for index, other in enumerate(ordered) if _explains(finding, other))
        ordered.insert(next(effects, len(ordered)), finding)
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
