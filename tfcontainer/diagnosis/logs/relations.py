"""How causes bear on each other: which lead to which, and which a passed check rules out."""

from __future__ import annotations

from tfcontainer.diagnosis.causes import NO_GPU
from tfcontainer.diagnosis.findings import Finding

KILLS = {"slurm-oom-kill", "slurm-time-limit", "job-interrupted", "job-cancelled"}
WASTE = {"gpus-unused", "gpu-underused", "gpu-idle"}
"""A run can finish on the GPU with these."""
NONE_THERE = {"no-gpu-on-node", "no-gpu-requested"}
"""Nothing is broken with these, if the job wanted no GPU."""
SYMPTOMS = {"worker-unreachable", "task-failed", "program-crashed", "program-hung"}
"""These follow from almost any other failure."""
_VAGUE = ("unknown", "program-exited", "task-failed")
"""Each gives way to any other reason for the failure, the vaguest first."""

CHECKED = {
    *NO_GPU,
    *("gpu-too-old", "gpu-too-new", "gpu-arch-not-built", "cudnn-version-mismatch", "cpu-no-avx"),
    *("libdevice-not-found", "ptxas-missing", "ptxas-too-old"),
} - {"visible-devices-wrong", "cuda-after-fork", "too-few-gpus", "nv-glibc-mismatch"}
"""What `check` would have found. The exceptions are what a program can bring about afterwards.

So is `ptxas-buggy`: a script may change XLA_FLAGS, and nothing else would show the wrong results.
"""

_WRONG_ENVIRONMENT = {
    *("tensorflow-missing", "package-missing", "command-not-found", "runtime-missing"),
    *("cuda-library-missing", "system-library-missing"),
    *("package-version-mismatch", "numpy-abi-mismatch"),
}
_EFFECTS = {
    "conda-not-initialised": _WRONG_ENVIRONMENT,
    "environment-not-found": _WRONG_ENVIRONMENT,
    "module-not-found": _WRONG_ENVIRONMENT,
    "module-load-failed": _WRONG_ENVIRONMENT,
    "crlf-script": {*_WRONG_ENVIRONMENT, "file-not-found", "module-not-found"},
    "user-site-leak": {"package-missing", "package-version-mismatch"},
    "slurm-oom-kill": {*SYMPTOMS, "slurm-time-limit", "program-error", "unknown"},
    "job-interrupted": SYMPTOMS,
    **{cause: {"gpu-never-used"} for cause in NO_GPU},
}


def leads_to(cause: str, effect: str) -> bool:
    return effect in _EFFECTS.get(cause, ())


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
    not_failures = {*NO_GPU, *WASTE, *KILLS, "gpu-never-used"} - {"slurm-oom-kill"}
    return finding.severity == "error" and finding.cause not in not_failures


def _explains(finding: Finding, other: Finding) -> bool:
    """Whether `other` is an effect of `finding`."""
    if other.cause in SYMPTOMS and finding.cause not in SYMPTOMS and _is_failure(finding):
        return True
    return finding.severity == "error" and leads_to(finding.cause, other.cause)
