"""Formats `check`'s report as text: a table of the facts, the findings, and a verdict."""

from __future__ import annotations

from typing import Iterator

from tfcontainer.diagnosis.allocation import Allocation, Scheduler
from tfcontainer.diagnosis.findings import Finding, passed
from tfcontainer.diagnosis.logs import marks
from tfcontainer.diagnosis.versions import capability
from tfcontainer.node.facts import Facts
from tfcontainer.node.rules.results import is_right


def as_text(facts: Facts, findings: list[Finding]) -> str:
    sections = (_node_rows, _gpu_rows, _fabric_rows, _software_rows, _result_rows)
    rows = [row for section in sections for row in section(facts)]
    table = "\n".join(f"{label:<12}{value}" for label, value in rows)
    return "\n\n".join([table, *map(str, findings), _verdict(facts, findings)])


def _node_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    host, env = facts.host, facts.host.environment
    yield "Node", f"{host.hostname}, {host.system}"
    yield "Job", _describe_job(host.allocation) if host.allocation else "none"
    if host.image:
        cuda = f", with CUDA {host.image['cuda']}" if "cuda" in host.image else ""
        name = env.get("SINGULARITY_CONTAINER", "unnamed")
        yield "Image", f"{name}, stack {host.image['stack']}{cuda}"


def _describe_job(job: Allocation) -> str:
    queue = job.queue or "unknown"
    if job.scheduler is not Scheduler.SLURM:
        return f"{job.job} of {job.scheduler.value}, queue {queue}"
    if job.on_submit_host:
        return f"{job.job}, partition {queue}, from salloc's shell"
    return f"{job.job}, partition {queue}, GPU ids: {job.gpus or 'none'}"


def _gpu_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    driver = facts.driver
    if not driver:
        return
    version = facts.host.kernel_driver
    if facts.nvml and facts.nvml.driver_version:
        version = facts.nvml.driver_version
    if driver.cuda:
        yield "Driver", f"{version or 'version unknown'}, for CUDA {driver.cuda}"
    else:
        yield "Driver", f"{version}, not reachable" if version else "none"
    if "CUDA_VISIBLE_DEVICES" in facts.host.environment:
        yield "Visible", f"CUDA_VISIBLE_DEVICES={facts.host.environment['CUDA_VISIBLE_DEVICES']}"
    for gpu in driver.gpus:
        free = "" if gpu.free_mib is None else f"{gpu.free_mib} free of "
        details = f"capability {capability(gpu.capability)}, {free}{gpu.memory_mib} MiB"
        yield f"GPU {gpu.index}", f"{gpu.name}, {details}"


def _fabric_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    fabric = facts.fabric
    if not fabric:
        if facts.has_several_nodes and not facts.request.cpu:
            yield "Fabric", "no InfiniBand or RoCE"
        return
    ports_by_state: dict[str, list[str]] = {}
    for port in fabric.ports:
        state = f"{port.kind} {port.rate}".strip() if port.is_active else f"{port.kind} down"
        ports_by_state.setdefault(state, []).append(str(port))
    yield (
        "Fabric",
        "; ".join(f"{state}: {' '.join(ports)}" for state, ports in ports_by_state.items()),
    )
    limit = "unlimited" if fabric.locked_memory_kib is None else f"{fabric.locked_memory_kib} KiB"
    details = [f"locked memory {limit}"]
    for name, library in (("libibverbs", fabric.verbs), ("NCCL's plugin", fabric.plugin)):
        if library:
            details.append(f"{name} {'does not load' if library.error else 'loads'}")
    if fabric.opened is not None:
        details.append(f"{len(fabric.opened)} adapter(s) open")
    yield "", ", ".join(details)


def _software_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    build, tools = facts.build, facts.toolkit
    if build and build.path:
        target = f"built for CUDA {build.cuda}" if build.has_cuda else "built without CUDA"
        through = f"on Python {build.python}" if build.python else "through the C API"
        yield "TensorFlow", f"{build.version}, {target}, {through}"
        yield "", build.path
    if facts.libraries:
        required = [library for library in facts.libraries if library.required]
        count = f"{sum(not library.error for library in required)} of {len(required)} required"
        cudnn = [f"cuDNN {library.version}" for library in facts.libraries if library.version]
        yield "Libraries", ", ".join([f"{count} load", *cudnn])
    if tools:
        libdevice = tools.libdevice or "no libdevice"
        yield "XLA", f"ptxas {tools.ptxas_version or 'missing'}, {libdevice}"


def _result_rows(facts: Facts) -> Iterator[tuple[str, str]]:
    if not facts.run:
        return
    for computation in facts.run.computations:
        outcome = "ok" if is_right(computation) else "FAILED"
        if computation.deviation is not None:
            outcome += f" (off by {computation.deviation:.0e})"
        yield computation.device, f"{computation.name:<13}{outcome}"
    for device, speed in facts.run.teraflops.items():
        yield device, f"{'speed':<13}{speed:.1f} TFLOP/s"


def _verdict(facts: Facts, findings: list[Finding]) -> str:
    if not passed(findings):
        return f"FAILED: {findings[0].summary}"
    if facts.run:
        return f"{marks.COMPUTES_ON} {', '.join(facts.run.devices)}."
    if facts.driver:
        return f"OK: {len(facts.driver.gpus)} {marks.GPUS_READY}"
    return f"OK: TensorFlow is installed. {marks.CPU_READY}"
