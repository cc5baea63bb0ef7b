"""Why the driver cannot be reached, or does not start."""

from __future__ import annotations

from typing import Iterator

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error
from tfcontainer.diagnosis.versions import dotted, numbers
from tfcontainer.node.facts import Driver, Facts, Host, Library, Status
from tfcontainer.node.rules.job import no_gpu_requested, not_on_allocated_node

# Values of CUresult, from cuda.h, and of nvmlReturn_t.
_STUB, _NO_DEVICE, _INVALID_DEVICE, _NOT_READY = 34, 100, 101, 802
_MISMATCH, _NO_FORWARD_COMPATIBILITY, _UNKNOWN = 803, 804, 999
_NVML_MISMATCH = 18


def findings(facts: Facts) -> Iterator[Finding]:
    driver = facts.driver
    if not driver:
        return
    job, fault = facts.host.allocation, driver.library.error or driver.error
    if fault and job and job.on_submit_host:
        yield not_on_allocated_node("error", facts.host, job, str(fault))
    elif driver.library.error:
        yield _unreachable(facts.host, driver.library)
    elif driver.error:
        yield _not_starting(facts, driver, driver.error)
    else:
        yield from _unfit_for_build(facts, driver)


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
        return no_gpu_requested(job, *evidence, *also)
    return error(Cause.NV_FLAG_MISSING, *evidence, summary=summary)


def _without_driver(host: Host, evidence: str) -> Finding:
    """Explains a node on which no driver is loaded."""
    if host.nvidia_cards:
        return error(Cause.DRIVER_NOT_LOADED, evidence)
    summary = f"{host.hostname} has no NVIDIA GPU or driver."
    job = host.allocation
    if job and not job.gpus:
        return no_gpu_requested(job, summary)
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
        return no_gpu_requested(job, evidence)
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
