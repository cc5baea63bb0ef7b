"""Describes the node, the container and the job. This cannot crash, so needs no child process."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path

from tfcontainer.diagnosis import allocation
from tfcontainer.node.facts import Host
from tfcontainer.node.labels import LABELS_FILE, own_labels
from tfcontainer.node.probes.files import read_text
from tfcontainer.node.watch.processes import ControlGroup

_VARIABLES = (
    *allocation.VARIABLES,
    "CUDA_VISIBLE_DEVICES",
    "CUDA_HOME",
    "CUDA_CACHE_DISABLE",
    "CUDA_CACHE_MAXSIZE",
    "XLA_FLAGS",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONPATH",
    "SINGULARITY_CONTAINER",
    "NCCL_SOCKET_IFNAME",
    "NCCL_SHM_DISABLE",
    "NCCL_IB_DISABLE",
    "NCCL_IB_HCA",
    "NCCL_NET",
    "NCCL_NET_PLUGIN",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_NUM_INTRAOP_THREADS",
    "TF_USE_LEGACY_KERAS",
    "HDF5_USE_FILE_LOCKING",
)


def probe() -> Host:
    system = os.uname()
    driver = re.search(
        r"NVRM version:.*?\s(\d+\.\d+[.\d]*)\s", read_text("/proc/driver/nvidia/version")
    )
    labels = json.loads(read_text(Path(sys.base_prefix, LABELS_FILE)) or "{}")
    memory_limits = [allocation.task(os.environ).memory, ControlGroup().limit]
    return Host(
        hostname=system.nodename,
        system=f"{system.sysname} {system.release} {system.machine}",
        container=_container(),
        image=own_labels(labels),
        has_avx=system.machine != "x86_64" or "avx" in read_text("/proc/cpuinfo").split(),
        cpus=os.cpu_count() or 0,
        nvidia_cards=sum(map(_is_nvidia_card, Path("/sys/bus/pci/devices").glob("*"))),
        kernel_driver=driver[1] if driver else None,
        has_uvm_device=os.path.exists("/dev/nvidia-uvm"),
        profiling_is_restricted="RmProfilingAdminOnly: 1"
        in read_text("/proc/driver/nvidia/params"),
        bound_libraries=sorted(path.name for path in Path("/.singularity.d/libs").glob("*")),
        environment={name: os.environ[name] for name in _VARIABLES if name in os.environ},
        memory_limit_mib=min(filter(None, memory_limits), default=None),
    )


def _container() -> str | None:
    """Returns "apptainer" (also for Singularity), "docker" (also for Podman), or None."""
    if os.path.isdir("/.singularity.d/actions"):  # our Docker images have the folder above it
        return "apptainer"
    if os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
        return "docker"
    return None


def _is_nvidia_card(device: Path) -> bool:
    # Class 03 is display and 3D controllers. Mellanox cards and NVSwitches are not GPUs.
    vendor, kind = read_text(device / "vendor").strip(), read_text(device / "class")
    return vendor == "0x10de" and kind.startswith("0x03")
