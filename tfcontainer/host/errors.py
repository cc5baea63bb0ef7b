"""The failures that users are told about. The command line prints them without a traceback."""

from __future__ import annotations  # ./inv imports this on Python 3.9

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tfcontainer.diagnosis.findings import without_secrets

FULL_DISK_FIX = "free some space, or put --output and TFCONTAINER_CACHE on scratch."


class Error(Exception):
    """What happened, the evidence for it, and what to do next."""

    exit_code = 1

    def __init__(self, summary: str, *, fix: str, evidence: str = "") -> None:
        super().__init__(summary)
        self.summary = summary
        self.fix = fix
        self.evidence = evidence

    def __str__(self) -> str:
        lines = [self.summary, *self.evidence.splitlines(), f"Fix: {self.fix}"]
        return without_secrets("\n  ".join(lines))


class UsageError(Error):
    """The request itself is wrong."""

    exit_code = 2


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Names `place` if its disk turns out to be full. The system's error names no file."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        summary = f"cannot write {place}: {error.strerror}."
        raise Error(summary, fix="free some space there, or write to another disk.") from error


def is_disk_full(failure: OSError | str) -> bool:
    """Whether an exception, or a program's output, tells of a full disk or quota."""
    numbers = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if isinstance(failure, OSError):
        return failure.errno in numbers
    return any(os.strerror(number) in failure for number in numbers)
