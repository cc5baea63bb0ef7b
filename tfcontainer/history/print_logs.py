"""Copies a job's logs to a stream, once or as they grow."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from tfcontainer.host.errors import Error
from tfcontainer.slurm import records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.follow import until_ended
from tfcontainer.slurm.records import Record


class _Copier:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._copied: dict[Path, int] = {}
        self._last: Path | None = None

    def copy_new(self, elements: Sequence[Record]) -> list[str]:
        """Copies what the logs have gained. Returns why any could not be read."""
        paths, problems = records.logs_of(elements), []
        for path in paths:
            try:
                file = path.open("rb")
            except OSError as error:
                problems.append(f"{path}: {error.strerror}")
                continue
            with file:
                self._copy(file, path, is_titled=len(paths) > 1 or len(elements) > 1)
        return problems

    def copy_rest(self, job: JobId, elements: Sequence[Record]) -> list[str]:
        """The same, for the last time. If no log was ever read, raises an Error that says why."""
        problems = self.copy_new(elements)
        if not self._copied:
            raise _no_log_error(job, elements, problems)
        return problems

    def _copy(self, file: BinaryIO, path: Path, *, is_titled: bool) -> None:
        size, start = os.fstat(file.fileno()).st_size, self._copied.setdefault(path, 0)
        if size == start:
            return
        if is_titled and path != self._last:
            gap = b"\n" if self._last else b""
            self._stream.write(gap + b"==> " + os.fsencode(path) + b" <==\n")
        file.seek(start if size > start else 0)  # a requeue may empty the log
        shutil.copyfileobj(file, self._stream)
        self._stream.flush()
        self._copied[path], self._last = file.tell(), path


def show(job: JobId, elements: Sequence[Record], stream: BinaryIO) -> list[str]:
    """Copies the logs as they are now. Returns why any could not be read."""
    return _Copier(stream).copy_rest(job, elements)


def follow(
    job: JobId, elements: Sequence[Record], stream: BinaryIO, notify: Callable[[str], None]
) -> list[Record]:
    """Copies the logs until the job has ended, and returns how it did."""
    copier, ended = _Copier(stream), list(elements)
    if all(element.is_pending for element in elements):
        notify(f"Job {job} has not started. Waiting; Ctrl-C leaves it in the queue.")
    if not all(element.ended for element in elements):
        ended = until_ended(job, elements, notify, on_tick=copier.copy_new)
    copier.copy_rest(job, ended)
    return ended


def _no_log_error(job: JobId, elements: Sequence[Record], problems: list[str]) -> Error:
    if problems:
        return Error(
            f"cannot read the log of job {job}.",
            evidence="\n".join(problems[:4]),
            fix="look for it yourself: it may have been moved. An interactive job has none.",
        )
    if any(element.is_pending for element in elements):
        return Error(
            f"job {job} has not started, so it has no log yet.",
            fix="add --follow to wait for it. 'tfcontainer explain' says why it waits.",
        )
    return Error(f"job {job} left no log.", fix=f"tfcontainer explain {job.number}")
