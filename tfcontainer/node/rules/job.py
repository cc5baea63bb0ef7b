"""The job's setting, and findings about the job itself, which several rules share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfcontainer.diagnosis.allocation import Allocation
from tfcontainer.diagnosis.causes import Cause, Setting
from tfcontainer.diagnosis.findings import Finding, error, finding
from tfcontainer.node.facts import Facts, Host

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity


def setting_of(facts: Facts, tfcheck: str | None) -> Setting:
    job = facts.host.allocation
    return Setting(
        scheduler=job.scheduler if job else None,
        runtime=facts.host.container,
        nightly=bool(facts.build and "dev" in (facts.build.version or "")),
        node=facts.host.hostname.split(".")[0],
        tfcheck=tfcheck,
    )


def no_gpu_requested(job: Allocation, *evidence: str) -> Finding:
    gave = "gave" if job.names_no_gpu else "seems to have given"
    summary = f"{job.scheduler.value} {gave} job {job.job} no GPU."
    return error(Cause.NO_GPU_REQUESTED, *evidence, summary=summary)


def not_on_allocated_node(
    severity: Severity, host: Host, job: Allocation, *evidence: str
) -> Finding:
    summary = f"This is salloc's shell on {host.hostname}, not a task on a node of job {job.job}."
    return finding(severity, Cause.NOT_ON_ALLOCATED_NODE, *evidence, summary=summary)
