"""What Linux says of the program's processes, and of the memory that they may have."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_NO_LIMIT = 1 << 60


class Usage(NamedTuple):
    processor: float = 0
    """Seconds so far, with those of children that have ended."""
    memory: int = 0
    """MiB resident now."""
    traffic: int = 0
    """Bytes read and written so far."""


class _Stat(NamedTuple):
    parent: int
    ticks: int
    pages: int


class Tree:
    """A process and its descendants."""

    def __init__(self, root: int) -> None:
        self.pids = {root}
        self._seen: set[int] = set()

    def usage(self) -> Usage:
        self._find_new()
        stats = list(filter(None, map(_stat, self.pids)))
        counters = (_read(f"/proc/{pid}/io").split()[1:4:2] for pid in self.pids)
        return Usage(
            processor=sum(stat.ticks for stat in stats) / _TICKS,
            memory=sum(stat.pages for stat in stats) * _PAGE >> 20,
            traffic=sum(int(count) for counts in counters for count in counts),
        )

    def has_tensorflow(self) -> bool:
        return any(b"/libtensorflow" in _read(f"/proc/{pid}/maps") for pid in self.pids)

    def send(self, signal: int) -> None:
        for pid in self.pids:
            with suppress(OSError):
                os.kill(pid, signal)

    def _find_new(self) -> None:
        """A node has thousands of processes, so each stranger is looked at only once."""
        present = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        stats = {pid: _stat(pid) for pid in present - self._seen}
        self._seen = present
        while True:
            children = {pid for pid, stat in stats.items() if stat and stat.parent in self.pids}
            if children <= self.pids:
                break
            self.pids |= children
        self.pids &= present


class ControlGroup:
    """The one that limits this process's memory, in either version of the interface."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.limit: int | None = None
        """In MiB."""
        self._counters: Path | None = None
        for line in os.fsdecode(_read(root / "proc/self/cgroup")).splitlines():
            _, controllers, path = line.split(":", 2)
            if "memory" in controllers.split(","):
                top = root / "sys/fs/cgroup/memory"
                self._look(top, path, "memory.limit_in_bytes", "memory.oom_control")
            elif not controllers:
                self._look(root / "sys/fs/cgroup", path, "memory.max", "memory.events")

    def kills(self) -> int:
        """How many processes the kernel has killed here for want of memory."""
        counters = _read(self._counters) if self._counters else b""
        return sum(map(int, re.findall(rb"(?m)^oom_kill (\d+)", counters)))

    def _look(self, top: Path, path: str, limit_file: str, counters_file: str) -> None:
        group = Path(path.lstrip("/"))
        for folder in (top / part for part in (group, *group.parents)):
            if not self._counters and _read(folder / counters_file):
                self._counters = folder / counters_file
            limit = _read(folder / limit_file).strip()
            if limit.isdigit() and int(limit) < _NO_LIMIT:
                self.limit = min(int(limit) >> 20, self.limit or _NO_LIMIT)


def _stat(pid: int) -> _Stat | None:
    # The fields of proc(5), from the third. The second is a name, which may hold anything.
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    return _Stat(int(fields[1]), sum(map(int, fields[11:15])), int(fields[21]))


def _read(path: str | Path) -> bytes:
    """Nothing, for a process that has ended or a file that this kernel lacks."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
