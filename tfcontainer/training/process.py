"""What this process knows of itself: its rank, its start, the files it opens, and how it ends."""

from __future__ import annotations

import builtins
import os
import sys
import time
from typing import Any, Callable

# MPI's come first: under mpirun, Slurm's is the rank of the node's daemon.
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_TEXT_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".txt")
_CLOCK_BOOTTIME = 7  # older builds of Python lack the name
_MOST_NOTED = 1000  # a dataset may have a JSON file for each example

read_files: set[str] = set()
"""The text files that Python has read before it wrote them, by absolute path."""
written_files: set[str] = set()
"""Those that it has written, and the Python files too."""


def launchers_rank() -> str:
    return next((os.environ[name] for name in _RANKS if name in os.environ), "0")


def start_time() -> float:
    """Returns when this process started, in seconds since 1970, or a little later."""
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19]) + 1
    age = time.clock_gettime(_CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age


def note_opened_files() -> None:
    """Fills `read_files` and `written_files` from now on. Python 3.7 cannot."""
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(_note_opened_file)


def _note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, is_written = arguments[0], arguments[2] & (os.O_WRONLY | os.O_RDWR)
    elif event == "os.rename":
        path, is_written = arguments[1], True
    else:
        return
    try:
        path = os.path.abspath(os.fsdecode(path))
    except (TypeError, OSError):  # it is a descriptor, or the working folder is gone
        return
    if is_written:
        if path.endswith((*_TEXT_SUFFIXES, ".py")) and len(written_files) < _MOST_NOTED:
            written_files.add(path)
    elif path.endswith(_TEXT_SUFFIXES) and len(read_files) < _MOST_NOTED:
        read_files.update({path} - written_files)


def on_exit(action: Callable[[bool], None]) -> None:
    """Calls `action` as this process exits, with whether it ends well.

    Python tells exit handlers no status, so the functions that exit are made to note it. A bare
    `raise SystemExit(1)` goes unseen.
    """
    from multiprocessing.util import Finalize  # unlike atexit, it also serves a child process

    statuses: list[object] = [None]

    def noting(leave: Callable[..., object]) -> Callable[..., object]:
        def note_and_leave(code: object = None) -> object:
            statuses.append(code)
            return leave(code)

        return note_and_leave

    for module, name in [(sys, "exit"), (builtins, "exit"), (builtins, "quit")]:
        if hasattr(module, name):
            setattr(module, name, noting(getattr(module, name)))

    def finish() -> None:
        error = getattr(sys, "last_value", None) or sys.exc_info()[1]
        status = error.code if isinstance(error, SystemExit) else error or statuses[-1]
        action(status in (None, 0))

    Finalize(None, finish, exitpriority=0)
