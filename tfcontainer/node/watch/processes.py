"""Measures the CPU time, memory and I/O of the program's processes, from /proc and cgroups."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfcontainer.node.probes.files import cgroup_files, cgroup_limits, read_bytes

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_NO_LIMIT = 1 << 60  # cgroup v1 gives a huge number for none
_SHARING_SECONDS = 10
_FIRST_BUDGET, _BUDGET = 0.1, 0.002
"""CPU seconds for measuring what is shared: at the start, and for each second."""


class Usage(NamedTuple):
    cpu_seconds: float = 0
    """So far, with those of children that have ended."""
    memory: int = 0
    """MiB resident now. A page that the processes share counts once."""
    traffic: int = 0
    """Bytes read and written so far."""


class Stat(NamedTuple):
    state: bytes
    """T for a stopped process, and Z for one that has ended and has not been waited for."""
    parent: int
    ticks: int
    pages: int
    wait_status: int


class _Memory:
    """Adds processes' memory up. Forked workers share most of theirs with their parent.

    Only a walk through its page tables tells a process's own part, and that is slow. So what each
    shares is remembered, and measured again only within a budget. Until then the sum is too high.
    """

    def __init__(self) -> None:
        self._shared: dict[int, int] = {}
        self._began = self._measured = time.monotonic()
        self._spent = 0.0

    def total(self, resident: dict[int, int]) -> int:
        """Returns the bytes in use, given each process's resident bytes."""
        if len(resident) <= 1:
            return sum(resident.values())
        now = time.monotonic()
        is_due = resident.keys() != self._shared.keys() or now >= self._measured + _SHARING_SECONDS
        if is_due and self._spent < _FIRST_BUDGET + _BUDGET * (now - self._began):
            before = time.process_time()
            self._shared = {pid: _shared_bytes(pid) for pid in resident}
            self._spent, self._measured = self._spent + time.process_time() - before, now
        own = sum(max(size - self._shared.get(pid, 0), 0) for pid, size in resident.items())
        return max(own, *resident.values())


class Tree:
    """A process and its descendants."""

    def __init__(self, root: int) -> None:
        self.pids = {root}
        self._seen: set[int] = set()
        self._memory = _Memory()

    def usage(self) -> Usage:
        self.find_new()
        ticks = traffic = 0
        resident = {}
        for pid in self.pids:
            found = stat(pid)
            if found:
                ticks += found.ticks
                resident[pid] = found.pages * _PAGE
            rchar_and_wchar = read_bytes(f"/proc/{pid}/io").split()[1:4:2]
            traffic += sum(map(int, rchar_and_wchar))
        return Usage(ticks / _TICKS, self._memory.total(resident) >> 20, traffic)

    def has_tensorflow(self) -> bool:
        """Whether any of the processes has loaded TensorFlow."""
        return any(b"/libtensorflow" in read_bytes(f"/proc/{pid}/maps") for pid in self.pids)

    def send(self, signal: int) -> None:
        for pid in self.pids:
            with suppress(OSError):
                os.kill(pid, signal)

    def find_new(self) -> None:
        """Updates `pids`. A node has thousands of processes, so each is looked at only once."""
        present = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        stats = {pid: stat(pid) for pid in present - self._seen}
        self._seen = present
        while True:
            children = {pid for pid, each in stats.items() if each and each.parent in self.pids}
            if children <= self.pids:
                break
            self.pids |= children
        self.pids &= present


class ControlGroup:
    """The control group that limits this process's memory."""

    def __init__(self, root: Path = Path("/")) -> None:
        limits = cgroup_limits("memory", "memory.max", "memory.limit_in_bytes", root=root)
        self.limit = min((limit >> 20 for limit in limits if limit < _NO_LIMIT), default=None)
        """In MiB."""
        self._counters = cgroup_files("memory", "memory.events", "memory.oom_control", root=root)

    def kills(self) -> int:
        """Returns how many processes of the nearest group were killed for lack of memory."""
        counters = read_bytes(self._counters[0]) if self._counters else b""
        return sum(map(int, re.findall(rb"(?m)^oom_kill (\d+)", counters)))


def stat(pid: int) -> Stat | None:
    """Returns None for a process that is gone."""
    # The fields of proc(5), from the third. The second is a name, which may hold anything.
    fields = read_bytes(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    ticks = sum(map(int, fields[11:15]))
    return Stat(fields[0], int(fields[1]), ticks, int(fields[21]), wait_status=int(fields[49]))


def _shared_bytes(pid: int) -> int:
    """Returns the part of a process's resident size that counts as others'. 0 before Linux 4.14."""
    sizes = dict(re.findall(rb"(?m)^(Rss|Pss): +(\d+) kB", read_bytes(f"/proc/{pid}/smaps_rollup")))
    return (int(sizes.get(b"Rss", 0)) - int(sizes.get(b"Pss", 0))) << 10
