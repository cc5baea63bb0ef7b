"""Whether each GPU that the driver lists can be used, and whether there are enough."""

from __future__ import annotations

from typing import Iterator

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error, finding, warning
from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node import fit
from tfcontainer.node.facts import Build, Facts, Gpu, Status
from tfcontainer.node.rules.job import not_on_allocated_node

# Values of CUresult, from cuda.h.
_OUT_OF_MEMORY, _UNAVAILABLE, _INVALID_DEVICE, _ECC_UNCORRECTABLE = 2, 46, 101, 214
_NO_VIRTUAL_MEMORY_FLAG = "--xla_gpu_experimental_vmm_disabled"


def findings(facts: Facts) -> Iterator[Finding]:
    driver = facts.driver
    if not driver or driver.library.error or driver.error:
        return
    host, job, count = facts.host, facts.host.allocation, len(driver.gpus)
    if job and job.on_submit_host:
        evidence = f"The driver here offers {count} GPU(s), which need not be the job's."
        if count < facts.request.gpus:
            yield not_on_allocated_node("error", host, job, evidence)
            return
        yield not_on_allocated_node("warning", host, job, evidence)
    elif count and job and job.was_given_no_gpu(host.cpus):
        evidence = f"Slurm names no GPU for job {job.job}, yet the driver offers {count}."
        yield warning(Cause.GPU_NOT_GRANTED, evidence)
    for gpu in driver.gpus:
        if gpu.error:
            yield _unusable(gpu, gpu.error)
        elif gpu.free_mib is not None and gpu.free_mib < gpu.memory_mib / 4:
            summary = f"GPU {gpu.index} has only {gpu.free_mib} of {gpu.memory_mib} MiB free."
            yield warning(Cause.GPU_MEMORY_TAKEN, summary=summary)
        if facts.build and facts.build.has_cuda:
            yield from _lacks_virtual_memory(facts, gpu, facts.build)
    # A probe that failed may not have reached every GPU, and has a finding of its own.
    if not facts.failures:
        yield from _too_few(facts, count)


def _too_few(facts: Facts, count: int) -> Iterator[Finding]:
    visible, wanted = facts.host.environment.get("CUDA_VISIBLE_DEVICES"), facts.request.gpus
    evidence = f"CUDA_VISIBLE_DEVICES is {'not set' if visible is None else repr(visible)}."
    if visible and visible.count("MIG-") > count:
        yield finding("error" if count < wanted else "warning", Cause.MIG_ONE_INSTANCE, evidence)
    elif count < wanted:
        summary = f"The driver offers {count} of the {wanted} GPU(s) asked for."
        yield error(Cause.TOO_FEW_GPUS, evidence, summary=summary)


def _unusable(gpu: Gpu, status: Status) -> Finding:
    """Explains why a GPU that the driver lists cannot be opened."""
    if status.code in (_UNAVAILABLE, _INVALID_DEVICE) and gpu.exclusive:
        cause, reason = (
            Cause.GPU_EXCLUSIVE_BUSY,
            "is in exclusive mode, and another process holds it",
        )
    elif status.code == _OUT_OF_MEMORY:
        cause, reason = Cause.GPU_MEMORY_TAKEN, "has no memory left"
    elif status.code == _ECC_UNCORRECTABLE:
        cause, reason = Cause.GPU_HARDWARE_FAULT, "has an uncorrectable memory error"
    else:
        cause, reason = Cause.UNKNOWN, "cannot be opened"
    return error(cause, str(status), summary=f"GPU {gpu.index} {reason}.")


def _lacks_virtual_memory(facts: Facts, gpu: Gpu, build: Build) -> Iterator[Finding]:
    if gpu.has_virtual_memory is not False or not fit.needs_virtual_memory(build.version):
        return
    has_flag = numbers(build.version) >= (2, 23)
    if has_flag and _NO_VIRTUAL_MEMORY_FLAG in facts.host.environment.get("XLA_FLAGS", ""):
        return
    yield error(
        Cause.GPU_FEATURE_MISSING,
        "Some virtual GPUs lack it.",
        summary=f"GPU {gpu.index} ({gpu.name}) has no virtual memory management, and "
        f"TensorFlow {build.version} stops without it.",
        fix=f'export XLA_FLAGS="$XLA_FLAGS {_NO_VIRTUAL_MEMORY_FLAG}"' if has_flag else "",
    )
