"""Whether the driver starts, and offers the job enough GPUs that can be used."""

from __future__ import annotations

from typing import Iterator

from tfcontainer.diagnosis.allocation import Allocation
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, Severity, error, finding, warning
from tfcontainer.diagnosis.versions import dotted, numbers
from tfcontainer.node import fit
from tfcontainer.node.facts import Build, Driver, Facts, Gpu, Host, Library, Status

# Values of CUresult, from cuda.h, and of nvmlReturn_t.
_OUT_OF_MEMORY, _STUB, _UNAVAILABLE, _NO_DEVICE, _INVALID_DEVICE = 2, 34, 46, 100, 101
_ECC_UNCORRECTABLE, _NOT_READY, _MISMATCH = 214, 802, 803
_NO_FORWARD_COMPATIBILITY, _UNKNOWN = 804, 999
_NVML_MISMATCH = 18
_NO_VIRTUAL_MEMORY_FLAG = "--xla_gpu_experimental_vmm_disabled"


def findings(facts: Facts) -> Iterator[Finding]:
    driver = facts.driver
    if not driver:
        return
    job, fault = facts.host.allocation, driver.library.error or driver.error
    if fault and job and job.on_submit_host:
        yield _in_sallocs_shell("error", facts.host, job, str(fault))
    elif driver.library.error:
        yield _unreachable(facts.host, driver.library)
    elif driver.error:
        yield _not_starting(facts, driver, driver.error)
    else:
        yield from _unfit_for_build(facts, driver)
        yield from _unfit_gpus(facts, driver)


def _unreachable(host: Host, library: Library) -> Finding:
    """Explains why libcuda.so.1 does not load."""
    evidence = library.error or ""
    if library.name in host.bound_libraries:
        if "GLIBC_" in evidence:
            return error(Cause.NV_GLIBC_MISMATCH, evidence)
        if "/.singularity.d/libs" not in host.environment.get("LD_LIBRARY_PATH", ""):
            return error(Cause.NV_LIBS_OFF_PATH, evidence)
        return error(
            Cause.UNKNOWN, evidence, summary="--nv brought a libcuda.so.1 that does not load."
        )
    if host.kernel_driver:
        summary = f"This node has NVIDIA driver {host.kernel_driver}, but libcuda.so.1 is not here."
        if not host.container:
            return error(Cause.UNKNOWN, evidence, summary=summary)
        return _without_nv(host, evidence, summary=summary)
    return _without_driver(host, evidence)


def _without_nv(host: Host, *evidence: str, summary: str = "") -> Finding:
    """Explains a container that lacks the driver: --nv is missing, or the job has no GPU anyway."""
    is_cpu_job = host.environment.get("CUDA_VISIBLE_DEVICES") == ""  # as our CPU jobs set it
    job = host.allocation
    if job and (job.was_given_no_gpu(host.cpus) or (is_cpu_job and job.names_no_gpu)):
        also = [] if is_cpu_job else ["The container will need --nv too."]
        return _no_gpu_requested(job, *evidence, *also)
    return error(Cause.NV_FLAG_MISSING, *evidence, summary=summary)


def _without_driver(host: Host, evidence: str) -> Finding:
    """Explains a node on which no driver is loaded."""
    if host.nvidia_cards:
        return error(Cause.DRIVER_NOT_LOADED, evidence)
    summary = f"{host.hostname} has no NVIDIA GPU or driver."
    job = host.allocation
    if job and not job.gpus:
        return _no_gpu_requested(job, summary)
    hints = [] if job else ["This is not inside a job, so it may be a login node."]
    return error(Cause.NO_GPU_ON_NODE, evidence, *hints, summary=summary)


def _not_starting(facts: Facts, driver: Driver, status: Status) -> Finding:
    """Explains why the driver loads, but returns an error when it is started."""
    host, path = facts.host, driver.library.path or ""
    evidence = f"{status}, with {path}"
    if status.code == _STUB or "/stubs/" in path:
        return _stub(host, evidence)
    if "/compat/" in path:
        return error(Cause.COMPAT_LIBCUDA_UNUSABLE, evidence)
    nvml = facts.nvml.error.code if facts.nvml and facts.nvml.error else None
    if status.code in (_MISMATCH, _NO_FORWARD_COMPATIBILITY) or nvml == _NVML_MISMATCH:
        kernel = f"The kernel module is {host.kernel_driver or 'of unknown version'}."
        return error(Cause.DRIVER_KERNEL_MISMATCH, evidence, kernel)
    if status.code == _NOT_READY:
        return error(Cause.FABRIC_MANAGER_DOWN, evidence)
    if status.code == _UNKNOWN and not host.has_uvm_device:
        return error(Cause.NVIDIA_UVM_NOT_LOADED, evidence, "/dev/nvidia-uvm is missing.")
    if status.code in (_NO_DEVICE, _INVALID_DEVICE):
        return _no_device(host, evidence)
    return error(Cause.UNKNOWN, evidence, summary="The NVIDIA driver does not start.")


def _stub(host: Host, evidence: str) -> Finding:
    """Explains a libcuda.so.1 that is a stub. That is the cause only if it hides a real driver."""
    if not host.kernel_driver:
        return _without_driver(host, evidence)
    if host.container == "apptainer" and "libcuda.so.1" not in host.bound_libraries:
        return _without_nv(host, evidence, "That is a stub, and the driver is not here.")
    return error(Cause.STUB_LIBCUDA, evidence)


def _no_device(host: Host, evidence: str) -> Finding:
    """Explains why the driver starts, but offers no GPU."""
    visible_devices = host.environment.get("CUDA_VISIBLE_DEVICES")
    job = host.allocation
    # PBS, LSF and Grid Engine name a job's GPUs only in CUDA_VISIBLE_DEVICES.
    if job and (job.names_no_gpu or (job.gpus is None and not visible_devices)):
        return _no_gpu_requested(job, evidence)
    if not host.kernel_driver:
        return _without_driver(host, evidence)
    if visible_devices is not None:
        names = [name.strip() for name in visible_devices.split(",")]
        is_repeated = len(set(names)) < len(names)  # the driver then refuses the whole list
        if is_repeated or names[0] != "0":
            fault = "a GPU twice" if is_repeated else "no GPU that can be used here"
            summary = f"CUDA_VISIBLE_DEVICES is {visible_devices!r}, which names {fault}."
            return error(Cause.VISIBLE_DEVICES_WRONG, evidence, summary=summary)
    return error(Cause.UNKNOWN, evidence, summary="The NVIDIA driver offers no GPU.")


def _unfit_for_build(facts: Facts, driver: Driver) -> Iterator[Finding]:
    """Reports a driver that works, but is too old for this TensorFlow or lacks NVML."""
    build, nvml = facts.build, facts.nvml
    if not build or not build.has_cuda:
        return
    needed = numbers(build.cuda)[:2]
    if needed >= (11,):
        needed = needed[:1]  # from CUDA 11, libraries run on any driver of their major version
    if numbers(build.version)[:2] in ((2, 21), (2, 22)):
        needed = max(needed, (12, 1))  # it stops if the driver rejects a device attribute of 12.1
    if driver.cuda and numbers(driver.cuda) < needed:
        oldest = facts.host.image.get("oldest-driver")
        evidence = [f"This image needs driver {oldest} or later."] if oldest else []
        yield error(
            Cause.DRIVER_TOO_OLD,
            *evidence,
            summary=f"The driver stops at CUDA {driver.cuda}, and TensorFlow {build.version} "
            f"needs CUDA {dotted(needed)}.",
        )
    if nvml and (nvml.library.error or nvml.error) and numbers(build.version) >= (2, 21):
        mismatch = nvml.error and nvml.error.code == _NVML_MISMATCH
        cause = Cause.DRIVER_KERNEL_MISMATCH if mismatch else Cause.NVML_MISSING
        yield error(cause, str(nvml.library.error or nvml.error))


def _unfit_gpus(facts: Facts, driver: Driver) -> Iterator[Finding]:
    """Reports GPUs that are listed but cannot be used, and too few of them."""
    host, job, count = facts.host, facts.host.allocation, len(driver.gpus)
    if job and job.on_submit_host:
        evidence = f"The driver here offers {count} GPU(s), which need not be the job's."
        if count < facts.request.gpus:
            yield _in_sallocs_shell("error", host, job, evidence)
            return
        yield _in_sallocs_shell("warning", host, job, evidence)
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
        cause = Cause.GPU_EXCLUSIVE_BUSY
        reason = "is in exclusive mode, and another process holds it"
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


def _no_gpu_requested(job: Allocation, *evidence: str) -> Finding:
    gave = "gave" if job.names_no_gpu else "seems to have given"
    summary = f"{job.scheduler.value} {gave} job {job.job} no GPU."
    return error(Cause.NO_GPU_REQUESTED, *evidence, summary=summary)


def _in_sallocs_shell(severity: Severity, host: Host, job: Allocation, *evidence: str) -> Finding:
    summary = f"This is salloc's shell on {host.hostname}, not a task on a node of job {job.job}."
    return finding(severity, Cause.NOT_ON_ALLOCATED_NODE, *evidence, summary=summary)
