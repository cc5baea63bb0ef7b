"""Problems with files, limits and network settings, which may stop a program later.

Whether they will depends on the program, so none is an error.
"""

from __future__ import annotations

from typing import Iterator

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, info, warning
from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node.facts import Facts, Host, Surroundings
from tfcontainer.node.rules.fabric import nccl_setting_allows

_DISK_FULL_ERRORS = ("ENOSPC", "EDQUOT")
# TensorFlow makes several pools, each with a thread for every core.
_THREADS_PER_CORE, _OTHER_THREADS = 3, 32
_SHM_FOR_NCCL_MIB = 256


def findings(facts: Facts) -> Iterator[Finding]:
    host, surroundings = facts.host, facts.surroundings
    if host.container and host.environment.get("LD_PRELOAD"):
        yield warning(Cause.LD_PRELOAD_LEAK, f"LD_PRELOAD is {host.environment['LD_PRELOAD']}")
    # From CUDA 10.2 on, only counters need the permission, and TensorFlow's profiler only traces.
    needs_permission = facts.build and () < numbers(facts.build.cuda) < (10, 2)
    if host.profiling_is_restricted and needs_permission and not facts.request.cpu:
        yield info(Cause.CUPTI_NO_PERMISSION)
    if surroundings:
        yield from _files(host, surroundings)
        yield from _limits(facts, surroundings)
        yield from _network(host, surroundings)
        if surroundings.graphics_errors:
            yield warning(Cause.NV_GLIBC_MISMATCH, surroundings.graphics_errors[0])


def _files(host: Host, surroundings: Surroundings) -> Iterator[Finding]:
    for setting, name in surroundings.temporary_errors.items():
        cause = Cause.DISK_QUOTA if name in _DISK_FULL_ERRORS else Cause.TMPDIR_NOT_BOUND
        yield warning(cause, f"Writing to {setting} gives {name}.")
    folder = surroundings.folder
    writing = f"Writing to the working folder, {folder}, gives {surroundings.folder_error}."
    if surroundings.folder_error in _DISK_FULL_ERRORS:
        yield warning(Cause.DISK_QUOTA, writing)
    if surroundings.folder_error == "EROFS" and host.container:
        yield warning(Cause.IMAGE_READ_ONLY, writing, summary="The working folder is read-only.")
    if surroundings.invisible and host.container:
        absent = (f"{path} is not here." for path in surroundings.invisible[:5])
        yield warning(Cause.PATH_NOT_BOUND, *absent)
    if surroundings.lock_error and host.environment.get("HDF5_USE_FILE_LOCKING") != "FALSE":
        evidence = f"Locking in {folder} gives {surroundings.lock_error}."
        yield warning(Cause.HDF5_FILE_LOCKING, evidence)


def _limits(facts: Facts, surroundings: Surroundings) -> Iterator[Finding]:
    env, limit, shm = facts.host.environment, surroundings.thread_limit, surroundings.shm_free_mib
    threads = _THREADS_PER_CORE * surroundings.cores + _OTHER_THREADS
    if limit and limit < threads and "TF_NUM_INTRAOP_THREADS" not in env:
        evidence = f"The limit is {limit} threads, with {surroundings.cores} cores."
        yield warning(Cause.THREAD_LIMIT, evidence)
    nccl_uses_shm = len(facts.gpus) > 1 and "NCCL_SHM_DISABLE" not in env
    if nccl_uses_shm and shm is not None and shm < _SHM_FOR_NCCL_MIB:
        evidence = f"It has {shm} MiB free, and GPUs exchange data through it."
        yield warning(Cause.SHM_TOO_SMALL, evidence)


def _network(host: Host, surroundings: Surroundings) -> Iterator[Finding]:
    setting = host.environment.get("NCCL_SOCKET_IFNAME")
    if setting:
        chosen = {name for name in surroundings.interfaces if nccl_setting_allows(setting, name)}
        if not chosen or (chosen == {"lo"} and surroundings.has_several_nodes):
            interfaces = ", ".join(surroundings.interfaces)
            evidence = f"NCCL_SOCKET_IFNAME is {setting}; there are {interfaces}."
            yield warning(Cause.NCCL_WRONG_INTERFACE, evidence)
    if surroundings.proxied_workers:
        evidence = f"no_proxy does not cover {surroundings.proxied_workers[0]}."
        yield warning(Cause.GRPC_PROXY, evidence)
    if len(set(surroundings.workers)) < len(surroundings.workers):
        yield warning(Cause.GRPC_PORT_IN_USE, "TF_CONFIG gives two tasks the same address.")
    elif surroundings.own_port_in_use:
        yield warning(Cause.GRPC_PORT_IN_USE, "Another process has this task's port in TF_CONFIG.")
