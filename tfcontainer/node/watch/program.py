"""What the supervisor and the monitor tell each other."""

from __future__ import annotations

from typing import NamedTuple

FAIL_THE_JOB = 99
"""The monitor's exit status, when a strict watch is to fail the job."""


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
    """A pipe, which gives the wait status, peak KiB and CPU seconds, and then closes."""
