"""Measures the use of the job's GPUs, and judges whose use it is.

NVML is called in a process of its own, which opens no CUDA context.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import time
from contextlib import suppress
from ctypes import byref, c_uint, c_ulonglong
from typing import Any, Container, Iterator, Mapping, NamedTuple, Sequence

from tfcontainer.diagnosis.recording import Gpu, GpuSample, mean
from tfcontainer.node.watch.system import Pipe, fork

_SHARED = "other programs use it too"
_MIG = "the driver does not measure a MIG instance"
_CONTEXT_MIB = 64  # no CUDA context takes less
_STALE_SECONDS = 3
_LEFTOVER_SECONDS = 2  # NVML's first figures may be of its own start, or of the check before

_PERIOD = 0.5
"""In seconds. NVML's own figure covers between a sixth of a second and a whole one."""

# From nvml.h.
_NO_PERMISSION = 4
_TEXT_SIZE = 96
_MIG_ENABLED = 1
_MOST_PROCESSES = 256


class Gpus:
    """The job's GPUs. Making one starts the NVML process."""

    def __init__(self, wanted: int | None, *, shared: bool) -> None:
        """`wanted` is how many, or None for all. `shared` means that the job has part of one."""
        self._wanted, self._shared = wanted, shared
        self.listed = self._unknown("the driver has not answered")
        self.none_visible = False
        self._first_heard, self._last_heard = 0.0, time.monotonic()
        self._least_memory: dict[int, int] = {}
        self._latest: tuple[GpuSample | None, ...] = ()
        self._pipe = None
        if wanted != 0:
            with suppress(OSError):
                output, into = os.pipe()
                fork(lambda: _report_to(into))
                self._pipe = Pipe(output, b"\n")

    def sample(self, own: Container[int]) -> tuple[GpuSample | None, ...]:
        """Returns each GPU's use since the last call. `own` has the program's process ids."""
        rounds = []
        for message in map(json.loads, self._pipe.messages() if self._pipe else []):
            if "readings" in message:
                self._first_heard = self._first_heard or time.monotonic()
                readings = enumerate(message["readings"])
                rounds.append([self._to_sample(index, reading, own) for index, reading in readings])
            elif message.get("gpus"):
                self.listed = [Gpu(*gpu) for gpu in message["gpus"]]
            elif "unknown" in message:
                self.listed = self._unknown(message["unknown"])
            else:
                self.listed, self.none_visible = self._unknown("the driver lists none"), True
        if rounds:
            self._last_heard = time.monotonic()
            self._latest = tuple(_combined(readings) for readings in zip(*rounds))
        return self._latest if time.monotonic() - self._last_heard < _STALE_SECONDS else ()

    def _unknown(self, reason: str) -> list[Gpu]:
        """Returns placeholders for the wanted GPUs, which say why their use is not known."""
        return [Gpu("", 0, reason)] * (self._wanted or 0)

    def _to_sample(self, index: int, reading: Any, own: Container[int]) -> GpuSample | None:
        if reading is None:
            return None
        busy, memory, pids = reading
        # Only the first reading can show other users. Later, an unknown id may be the program's
        # own, as another PID namespace numbers it.
        is_first = index not in self._least_memory
        if is_first and (self._shared or any(pid not in own for pid in pids)):
            self._give_up(index, _SHARED)
        if busy is None:  # a MIG instance, which is known to be idle only until it is opened
            if pids or memory > _CONTEXT_MIB:
                self._give_up(index, _MIG)
            busy = 0
        least = self._least_memory[index] = min(memory, self._least_memory.get(index, memory))
        # In a container, NVML may list no process at all.
        opened = bool(pids) or memory > least + _CONTEXT_MIB
        is_leftover = not opened and time.monotonic() - self._first_heard < _LEFTOVER_SECONDS
        return GpuSample(0 if is_leftover else busy, memory, opened)

    def _give_up(self, index: int, reason: str) -> None:
        """Marks a GPU as one whose use cannot be told."""
        if not self.listed[index].unknown:
            self.listed = list(self.listed)
            self.listed[index] = self.listed[index]._replace(unknown=reason)


def _combined(readings: tuple[GpuSample | None, ...]) -> GpuSample | None:
    """Merges several readings of one GPU."""
    known = [reading for reading in readings if reading]
    if not known:
        return None
    busy = mean((reading.busy, 1) for reading in known)
    return GpuSample(busy, max(r.memory for r in known), any(r.opened for r in known))


class _Utilization(ctypes.Structure):
    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class _Memory(ctypes.Structure):
    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class _ProcessV1(ctypes.Structure):
    """nvmlProcessInfo_v1_t, which the call with no version in its name takes in every driver."""

    _fields_ = (("pid", c_uint), ("usedGpuMemory", c_ulonglong))


class Device(NamedTuple):
    uuid: str
    name: str
    has_mig: bool = False
    handle: Any = None
    instances: tuple[Device, ...] = ()
    """The MIG instances on it that the job may open."""
    is_instance: bool = False


LOST = Device("", "")
"""Stands for a GPU that the driver counts, but cannot reach."""


class UnmeasurableError(Exception):
    """The use of the GPUs cannot be measured. The message says why."""

    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.code = code


def _report_to(pipe: int) -> None:
    """Writes JSON lines for ever: the GPUs, or why there are none; and then their readings.

    A reading is [percent busy, MiB used, process ids], or null. A MIG instance has no percentage.
    """
    # If the driver hangs this process, it must not keep the job's log open.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def send(value: object) -> None:
        os.write(pipe, f"{json.dumps(value)}\n".encode())

    try:
        nvml = _Nvml()
        devices = visible(nvml.devices(), os.environ)
        gpus = [nvml.describe(device) for device in devices]
    except UnmeasurableError as reason:
        send({"unknown": str(reason)})
        return
    send({"gpus": gpus})
    while True:
        send({"readings": [nvml.read(device) for device in devices]})
        time.sleep(_PERIOD)


def visible(devices: Sequence[Device], environment: Mapping[str, str]) -> list[Device]:
    """Returns the devices that CUDA will show the program. NVML ignores CUDA_VISIBLE_DEVICES."""
    mask = environment.get("CUDA_VISIBLE_DEVICES")
    working = [device for device in devices if device is not LOST]
    if mask is not None and "MIG-" in mask:
        instances = [each for device in working for each in device.instances]
        named = [each for each in instances if each.uuid.startswith(mask.strip())]
        if len(named) != 1:
            raise UnmeasurableError(_MIG)
        return named
    chosen = working if mask is None else _named_by(mask, devices, environment)
    return [device.instances[0] if len(device.instances) == 1 else device for device in chosen]


def _named_by(mask: str, devices: Sequence[Device], environment: Mapping[str, str]) -> list[Device]:
    working = [device for device in devices if device is not LOST]
    indexes = [int(entry) for entry in map(str.strip, mask.split(",")) if entry.isdecimal()]
    if LOST in devices[: max(indexes, default=-1) + 1]:
        # CUDA may count it or not. That is no matter if the job has all the others.
        if len(set(indexes)) != len(working):
            raise UnmeasurableError(
                "one of the node's GPUs is lost, so their numbers are ambiguous"
            )
        return working
    chosen, by_index = [], False
    for entry in map(str.strip, mask.split(",")):
        if entry.isdecimal():
            named, by_index = list(devices[int(entry) : int(entry) + 1]), True
        else:
            named = [d for d in devices if entry.startswith("GPU-") and d.uuid.startswith(entry)]
        if len(named) != 1 or named[0] in chosen:
            break  # as CUDA does
        chosen += named
    # NVML counts in the order of the bus. So does CUDA, but it puts faster models first.
    alike = len({(device.name, device.has_mig) for device in working}) == 1
    same_order = alike or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if by_index and not same_order and len(chosen) < len(working):
        raise UnmeasurableError("the node's GPUs differ, so their numbers are ambiguous")
    return chosen


class _Nvml:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError as error:
            raise UnmeasurableError("NVML, the driver's library for this, does not load") from error
        self._call("nvmlInit_v2")

    def devices(self) -> list[Device]:
        """Returns the devices that the job may open."""
        count, devices = c_uint(), []
        self._call("nvmlDeviceGetCount_v2", byref(count))
        for index in range(count.value):
            handle = ctypes.c_void_p()
            try:
                self._call("nvmlDeviceGetHandleByIndex_v2", index, byref(handle))
                uuid = self._text("nvmlDeviceGetUUID", handle)
                name = self._text("nvmlDeviceGetName", handle)
            except UnmeasurableError as failure:
                if failure.code != _NO_PERMISSION:
                    devices.append(LOST)
                    reason = failure
                continue
            has_mig = self._has_mig(handle)
            instances = tuple(self._instances(handle, name)) if has_mig else ()
            devices.append(Device(uuid, name, has_mig, handle, instances))
        if devices and all(device is LOST for device in devices):
            raise reason
        return devices

    def _instances(self, gpu: ctypes.c_void_p, name: str) -> Iterator[Device]:
        count = c_uint()
        self._try("nvmlDeviceGetMaxMigDeviceCount", gpu, byref(count))
        for index in range(count.value):
            handle = ctypes.c_void_p()
            if self._try("nvmlDeviceGetMigDeviceHandleByIndex", gpu, index, byref(handle)):
                uuid = self._text("nvmlDeviceGetUUID", handle)
                yield Device(uuid, f"{name}, MIG", handle=handle, is_instance=True)

    def describe(self, device: Device) -> Gpu:
        total = self._memory(device).total >> 20
        if device.has_mig or (device.is_instance and not total):
            return Gpu(device.name, 0, _MIG)
        return Gpu(device.name, total)

    def read(self, device: Device) -> tuple[int | None, int, list[int]] | None:
        """Returns the percent busy, the MiB used and the process ids, or None without an answer."""
        if device.is_instance:
            return None, self._memory(device).used >> 20, self._processes(device)
        use = _Utilization()
        answered = self._try("nvmlDeviceGetUtilizationRates", device.handle, byref(use))
        if not answered or use.gpu > 100:
            return None
        return use.gpu, self._memory(device).used >> 20, self._processes(device)

    def _processes(self, device: Device) -> list[int]:
        count, processes = c_uint(_MOST_PROCESSES), (_ProcessV1 * _MOST_PROCESSES)()
        function = "nvmlDeviceGetComputeRunningProcesses"
        if not self._try(function, device.handle, byref(count), processes):
            return []
        return [process.pid for process in processes[: count.value]]

    def _memory(self, device: Device) -> _Memory:
        """Returns a GPU's memory, which is all zero if it has none of its own."""
        memory = _Memory()
        if not self._try("nvmlDeviceGetMemoryInfo", device.handle, byref(memory)):
            return _Memory()
        return memory

    def _has_mig(self, handle: ctypes.c_void_p) -> bool:
        current, pending = c_uint(), c_uint()
        knows_mig = self._try("nvmlDeviceGetMigMode", handle, byref(current), byref(pending))
        return knows_mig and current.value == _MIG_ENABLED

    def _text(self, function: str, handle: ctypes.c_void_p) -> str:
        text = ctypes.create_string_buffer(_TEXT_SIZE)
        self._call(function, handle, text, _TEXT_SIZE)
        return text.value.decode(errors="replace")

    def _try(self, function: str, *arguments: object) -> bool:
        """Makes a call that an older GPU or driver may lack. Returns whether it succeeded."""
        return hasattr(self._library, function) and not getattr(self._library, function)(*arguments)

    def _call(self, function: str, *arguments: object) -> None:
        if not hasattr(self._library, function):
            raise UnmeasurableError(f"the driver has no {function}")
        code = getattr(self._library, function)(*arguments)
        if code:
            raise UnmeasurableError(f"the driver answered {function} with code {code}", code)
