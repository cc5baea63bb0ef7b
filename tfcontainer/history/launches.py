"""What was submitted under a job's id, and what ran. node/record/files.py has the format."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfcontainer.history.grid import Grid
from tfcontainer.host.errors import Error
from tfcontainer.node import sources
from tfcontainer.node.record import files
from tfcontainer.node.record.files import Attempt, Change, Launch, RecordFolder, Snapshot
from tfcontainer.node.sources import Kind
from tfcontainer.runtime.labels import Description
from tfcontainer.slurm import history
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.records import Record

_log = logging.getLogger(__name__)

_QUEUED_AT = "queued-at"  # by Slurm's clock


@dataclass
class Launched:
    """A job's record, as it is read."""

    folder: RecordFolder
    launch: Launch

    @cached_property
    def attempts(self) -> list[Attempt]:
        return self.folder.attempts()

    @cached_property
    def by_element(self) -> dict[int | None, list[Attempt]]:
        grouped = defaultdict(list)
        for attempt in self.attempts:
            grouped[attempt.element].append(attempt)
        return dict(grouped)

    @cached_property
    def image(self) -> Description:
        lock = self.folder.store.get(self.launch.lock) if self.launch.lock else None
        return Description(self.launch.labels, lock.decode() if lock else None)

    @property
    def grid(self) -> Grid:
        return Grid(self.launch.grid)

    def starts(self, element: int | None = None) -> list[Attempt]:
        """Returns the attempts of one element, or else of all, in the order of time."""
        attempts = self.attempts if element is None else self.by_element.get(element, [])
        return sorted(attempts, key=lambda attempt: attempt.started)

    def what_ran(self, element: int | None = None) -> str | None:
        """Returns the digest of the snapshot of the last start, or else of the submission."""
        for attempt in reversed(self.starts(element)):
            if attempt.sources:
                return attempt.sources
        return self.launch.sources

    def snapshot(self, digest: str | None) -> Snapshot:
        snapshot = self.folder.store.get_snapshot(digest) if digest else {}
        if snapshot is None:
            raise self._lost("list of sources")
        return snapshot

    def content(self, path: str, snapshot: Snapshot) -> bytes:
        content = self.folder.store.get(snapshot[path].digest)
        if content is None:
            raise self._lost(f"copy of {path}")
        return content

    def stand_in_attempt(self, ended_at: float) -> Attempt:
        """Returns what the files' times tell of a job whose node could not add to the record."""
        attempt = Attempt(None, 0, "", self.launch.time, self.launch.image_id)
        with suppress(Error):
            for path, version in self.snapshot(self.launch.sources).items():
                content = sources.read(path) if version.kind is Kind.SOURCE else None
                is_edited = content is not None and sources.digest(content) != version.digest
                if is_edited and os.stat(path).st_mtime < ended_at and not self.launch.is_frozen:
                    attempt.changes.append(Change(path, "edited"))
        return attempt

    def _lost(self, what: str) -> Error:
        return Error(
            f"the job's record has lost its {what}.",
            fix=f"restore {self.folder.store.folder} from a backup.",
        )


def create() -> RecordFolder:
    """Makes the folder of a new record. The job has no id yet, and may start before it is known."""
    history.make_folder()
    records().mkdir(0o700, exist_ok=True)
    path = records() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    path.mkdir(0o700)
    return RecordFolder(path)


def link(folder: RecordFolder, job: JobId, queued: Sequence[Record]) -> None:
    """Gives a record its job's id, in place of any earlier job that had the id."""
    path = history.path_of(job, history.RECORD)
    if not path:
        raise OSError("Slurm did not name its cluster")
    times = [record.submitted_at for record in queued if record.submitted_at]
    files.write(folder.path / _QUEUED_AT, b"%d" % min(times, default=time.time()))
    if path.is_symlink():
        path.unlink()
    path.symlink_to(folder.path.relative_to(path.parent))


def find(elements: Sequence[Record]) -> Launched | None:
    """Returns the record of a job, unless it has none, or only an earlier job with its id has."""
    found = of_id(elements[0].array)
    return found if found and _is_of(found, elements) else None


def of_id(job: JobId) -> Launched | None:
    """Returns the last record that was given this id."""
    if not history.entries(f"{job.number}@*{history.RECORD}"):
        return None  # without asking Slurm for the cluster's name
    path = history.path_of(job, history.RECORD)
    return read(Path(os.path.realpath(path))) if path and path.exists() else None


def read(path: Path) -> Launched | None:
    folder = RecordFolder(path)
    try:
        return Launched(folder, folder.launch())
    except (OSError, ValueError) as error:
        _log.info("%s was skipped: %s", path, error)
        return None


def records() -> Path:
    return history.folder() / "records"


def _is_of(found: Launched, elements: Sequence[Record]) -> bool:
    names = elements[0].log_names
    if names and str(names.folder) != found.launch.folder:
        return False
    try:
        queued_at = int((found.folder.path / _QUEUED_AT).read_bytes())
    except (OSError, ValueError):
        return False
    submitted_at = min(element.submitted_at or 0 for element in elements)
    if submitted_at <= queued_at or any(element.restarts for element in elements):
        return True
    # A requeue gives a job a new time, and Slurm may have forgotten that there was one.
    return any(
        attempt.restart and attempt.started >= submitted_at - 60 for attempt in found.attempts
    )
