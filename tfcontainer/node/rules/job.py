"""Findings about the job itself, which the rules for the driver and the GPUs share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfcontainer.diagnosis.allocation import Allocation
from tfcontainer.diagnosis.findings import Finding, error, finding
from tfcontainer.node.facts import Host

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity


def no_gpu_requested(job: Allocation, *evidence: str) -> Finding:
    gave = "gave" if job.names_no_gpu else "seems to have given"
    summary = f"{job.scheduler.value} {gave} job {job.job} no GPU."
    return error("no-gpu-requested", *evidence, summary=summary)


def not_on_allocated_node(
    severity: Severity, host: Host, job: Allocation, *evidence: str
) -> Finding:
    summary = f"This is salloc's shell on {host.hostname}, not a task on a node of job {job.job}."
    return finding(severity, "not-on-allocated-node", *evidence, summary=summary)
