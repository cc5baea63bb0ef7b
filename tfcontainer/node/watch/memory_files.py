"""Measures the files that a program keeps in memory, as in /dev/shm. They count against --mem."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from typing import Iterable

from tfcontainer.node.probes.files import read_bytes

_LEAST = 64 << 20
"""A file system that holds fewer bytes than this is not searched."""
_MOST_LOAD = 0.002
"""Of one core."""


class MemoryFiles:
    """The user's files that have changed since the job began. Linux does not say whose job it was.

    Searching many files is slow, so between searches this adds what the file systems have grown by.
    """

    def __init__(self, since: float) -> None:
        job_start = os.environ.get("SLURM_JOB_START_TIME", "")
        self._since = (int(job_start) if job_start.isdecimal() else since) - 1
        self._folders = _in_memory(["/dev/shm", os.environ.get("TMPDIR") or "/tmp"])
        self._found = self._used_then = 0
        self._next_search = 0.0

    def unmapped(self, pids: Iterable[int]) -> int:
        """Returns their MiB, less what is mapped and so is part of the processes' resident size."""
        used = sum(map(_used_bytes, self._folders))
        if used < _LEAST:
            return 0
        if used != self._used_then and time.monotonic() >= self._next_search:
            before = time.process_time()
            self._found, self._used_then = sum(map(self._own_bytes, self._folders)), used
            self._next_search = time.monotonic() + (time.process_time() - before) / _MOST_LOAD
        own = self._found + used - self._used_then
        return max(own - max(map(_mapped_bytes, pids), default=0), 0) >> 20 if own > 0 else 0

    def _own_bytes(self, top: str) -> int:
        total, folders = 0, [top]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    if status.st_uid != os.getuid():
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif status.st_ctime >= self._since:
                        total += 512 * status.st_blocks // max(status.st_nlink, 1)
        return total


def _in_memory(folders: list[str]) -> list[str]:
    """Returns those on a tmpfs, one for each."""
    mounts = read_bytes("/proc/self/mountinfo").decode(errors="replace")
    devices = set(re.findall(r"(?m)^\d+ \d+ (\d+:\d+) .* - tmpfs ", mounts))
    chosen = []
    for folder in folders:
        with suppress(OSError):
            number = os.stat(folder).st_dev
            device = f"{os.major(number)}:{os.minor(number)}"
            if device in devices:
                devices.remove(device)
                chosen.append(folder)
    return chosen


def _used_bytes(folder: str) -> int:
    try:
        status = os.statvfs(folder)
    except OSError:
        return 0
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def _mapped_bytes(pid: int) -> int:
    sizes = re.findall(rb"(?m)^RssShmem:\s+(\d+) kB", read_bytes(f"/proc/{pid}/status"))
    return sum(map(int, sizes)) << 10
