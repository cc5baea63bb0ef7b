"""Keeps a recording in its file."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

from tfcontainer.diagnosis.recording import Entry, Gpu, Hung, Recording, Start, as_line


class Writer:
    """Appends a recording to its file as it grows. After an error, the next update catches up.

    The command may hold a secret, and others may write in the folder. So the file is private, and
    nothing is added to a file that this writer did not create.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.problem = ""
        """Why the last update failed, if it did."""
        self._created: tuple[int, bytes] | None = None
        """The file's owner and first line. A new file can have a deleted one's inode."""
        self._is_private = True
        # What the file is known to hold.
        self._bytes = self._samples = self._epochs = 0
        self._hung_for = 0.0
        self._gpus: list[Gpu] | None = None

    def update(self, run: Recording) -> None:
        """Writes what the file lacks of `run`: all of it, if the file was deleted."""
        try:
            if not (self._created and os.path.lexists(self.path)):
                self._create(run.start)
            self._append(self._new_entries(run))
        except OSError as error:
            self.problem = error.strerror or str(error)
        else:
            self.problem = ""
            self._gpus, self._hung_for = run.gpus, run.hung_for
            self._samples, self._epochs = len(run.samples), len(run.epochs)

    def _create(self, start: Start) -> None:
        folder = os.path.dirname(self.path)
        os.makedirs(folder, exist_ok=True)
        with suppress(OSError), open(os.path.join(folder, ".gitignore"), "x") as ignored:
            ignored.write("*\n")
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as file:
                status = os.fstat(descriptor)
                self._is_private = not status.st_mode & 0o077  # some Windows shares have no modes
                if not self._is_private:
                    start = replace(start, command="")
                first_line = as_line(start).encode()
                file.write(first_line)
        except OSError:
            os.unlink(self.path)  # so that the next update can create it
            raise
        self._created = (status.st_uid, first_line)
        self._bytes, self._samples, self._epochs = len(first_line), 0, 0
        self._hung_for, self._gpus = 0.0, None

    def _new_entries(self, run: Recording) -> list[Entry]:
        entries: list[Entry] = []
        if run.gpus != self._gpus:
            entries.append(run.gpus)
        entries += run.samples[self._samples :]
        entries += run.epochs[self._epochs :]
        if run.hung_for != self._hung_for:
            entries.append(Hung(run.hung_for))
        if run.exit:
            entries.append(run.exit if self._is_private else replace(run.exit, exception=None))
        return entries

    def _append(self, entries: list[Entry]) -> None:
        with open(os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW), "r+b") as file:
            if (os.fstat(file.fileno()).st_uid, file.readline()) != self._created:
                raise FileExistsError("another file has taken their place")
            if self.problem:  # it may have left part of a line
                file.truncate(self._bytes)
            text = "".join(map(as_line, entries)).encode()
            size = file.seek(0, os.SEEK_END) + file.write(text)
        self._bytes = size
