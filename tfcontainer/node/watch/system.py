"""What the watcher's processes share: forks, pipes, /proc and standard error."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from typing import Callable, NamedTuple

from tfcontainer.diagnosis.logs.marks import PREFIX

FAIL_THE_JOB = 99
"""The monitor's exit status, when a strict watch is to fail the job."""

_PR_SET_PDEATHSIG = 1
_NAME = b"tfc-watcher"


class Program(NamedTuple):
    """What the monitor is told of the program."""

    pid: int
    command: list[str]
    began: float
    """By the monotonic clock."""
    log_size: int
    """How many bytes its standard error had before it, if that is a file."""
    recording: str
    """The path for its samples."""
    notes: int
    """A pipe, which the hook writes to."""
    crashes: int
    """A pipe, which Python's fault handler writes to where the log cannot be read back."""
    ending: int
    """A pipe, which gives the wait status, peak KiB, CPU seconds and the time of any SIGTERM."""


class Pipe:
    """Reads whole messages without ever waiting."""

    def __init__(self, descriptor: int, separator: bytes) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self._separator, self._rest = descriptor, separator, b""

    def messages(self) -> list[str]:
        """Returns the messages that have arrived since the last call."""
        with suppress(BlockingIOError):
            self._rest += os.read(self.descriptor, 1 << 16)
        *whole, self._rest = self._rest.split(self._separator)
        return [message.decode("utf-8", "replace") for message in whole if message]


def say(text: str) -> None:
    """Writes lines to standard error, if that can be done."""
    _write(f"{text}\n".encode("utf-8", "surrogateescape"))


def pass_on_crashes(pipe: int) -> bytes:
    """Copies what Python's fault handler has written to standard error, and returns it."""
    os.set_blocking(pipe, False)
    try:
        dump = os.read(pipe, 1 << 16)
    except BlockingIOError:
        return b""
    _write(dump)
    return dump


def _write(data: bytes) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]


def fork(work: Callable[[], object], *, outlives_parent: bool = False) -> int:
    """Does `work` in a child process, and returns its id. The child never returns to the caller."""
    parent, pid = os.getpid(), os.fork()
    if pid:
        return pid
    try:
        if not outlives_parent:
            _die_with(parent)
        work()
    except Exception as error:
        say(f"{PREFIX}A part of the watcher stopped: {error!r}")
    finally:
        os._exit(1)


def _die_with(parent: int) -> None:
    """Asks the kernel to kill this process when its parent dies, as SIGKILL cannot be relayed."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def take_own_name() -> None:
    """Renames this process and its forks, so `pgrep` takes none for the program or a Python."""
    with suppress(OSError):
        with open("/proc/self/comm", "wb") as name:
            name.write(_NAME)
        with open("/proc/self/stat", "rb") as stat:  # arg_start and arg_end, in proc(5)
            start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(_NAME.ljust(end - start, b"\0"))


def is_watcher(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
        return name.read().strip() == _NAME
    return False


def signal_set(pid: int, field: str) -> set[int]:
    """Returns the signals in one mask of /proc/PID/status. Empty if the process is gone."""
    with suppress(OSError, IndexError, ValueError), open(f"/proc/{pid}/status", "rb") as file:
        mask = int(file.read().split(f"\n{field}:".encode())[1].split()[0], 16)
        return {number for number in range(1, 65) if mask >> (number - 1) & 1}
    return set()
