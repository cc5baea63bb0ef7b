"""Collects the NVML process's readings for the monitor, and judges whose use they show."""

from __future__ import annotations

import json
import os
import resource
import time
from contextlib import suppress
from typing import Any, Callable, Container

from tfcontainer.diagnosis.recording import Gpu, GpuSample, mean
from tfcontainer.node.watch import nvml
from tfcontainer.node.watch.system import Pipe, fork

_SHARED = "other programs use it too"
_CONTEXT_MIB = 64  # no CUDA context takes less
_STALE_SECONDS = 3
_LEFTOVER_SECONDS = 2  # NVML's first figures may be those of the check that ran before


class Gpus:
    """The job's GPUs. Making one starts the NVML process."""

    def __init__(self, wanted: int | None, *, shared: bool) -> None:
        """`wanted` is how many, or None for all. `shared` means that the job has part of one."""
        self._wanted, self._shared = wanted, shared
        self.listed = self._unknown("the driver has not answered")
        self.none_visible = False
        self._began = self._last_heard = time.monotonic()
        self._least_memory: dict[int, int] = {}
        self._latest: tuple[GpuSample | None, ...] = ()
        self._pipe = None
        if wanted != 0:
            with suppress(OSError):
                output, into = os.pipe()
                fork(lambda: _run_quietly(nvml.report_to, into))
                self._pipe = Pipe(output, b"\n")

    def sample(self, own: Container[int]) -> tuple[GpuSample | None, ...]:
        """Returns each GPU's use since the last call. `own` has the program's process ids."""
        rounds = []
        for message in map(json.loads, self._pipe.messages() if self._pipe else []):
            if "readings" in message:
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
            self.listed = list(self.listed)
            self.listed[index] = self.listed[index]._replace(unknown=_SHARED)
        least = self._least_memory[index] = min(memory, self._least_memory.get(index, memory))
        # In a container, NVML may list no process at all.
        opened = bool(pids) or memory > least + _CONTEXT_MIB
        is_leftover = not opened and time.monotonic() - self._began < _LEFTOVER_SECONDS
        return GpuSample(0 if is_leftover else busy, memory, opened)


def _combined(readings: tuple[GpuSample | None, ...]) -> GpuSample | None:
    """Merges several readings of one GPU."""
    known = [reading for reading in readings if reading]
    if not known:
        return None
    busy = mean((reading.busy, 1) for reading in known)
    return GpuSample(busy, max(r.memory for r in known), any(r.opened for r in known))


def _run_quietly(work: Callable[[int], None], pipe: int) -> None:
    """Does `work` with no standard error and no core dump.

    If the driver hangs this process, it must not keep the job's log open.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    work(pipe)
