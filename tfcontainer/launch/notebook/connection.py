"""The private folder through which a notebook's job tells its user the address and the token.

The token is made on the node, so it is in no script, command line or record of Slurm's.
"""

import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tfcontainer.host import paths
from tfcontainer.host.errors import Error
from tfcontainer.slurm.client import JobId

_PREFIX = "job-"
_JOB, _ADDRESS = "job.json", "address.json"
_KEPT_SECONDS = 90 * 86400  # a job that is killed leaves its folder behind
_ELSEWHERE = "set XDG_STATE_HOME to a folder of yours that the nodes share."


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    token: str


@dataclass(frozen=True)
class ConnectionFolder:
    path: Path

    def assign(self, job: JobId) -> None:
        """Records the job's id, by which `find` looks the folder up."""
        (self.path / _JOB).write_text(json.dumps(asdict(job)), encoding="utf-8")

    def job(self) -> JobId | None:
        with suppress(OSError, TypeError, ValueError):
            return JobId(**json.loads((self.path / _JOB).read_bytes()))
        return None

    def address(self) -> Address | None:
        """Returns the address. None until the server listens, and after it has stopped."""
        with suppress(FileNotFoundError):
            # Asked for by name, NFS would remember for up to a minute that it was not there.
            if _ADDRESS in os.listdir(self.path):
                return Address(**json.loads((self.path / _ADDRESS).read_bytes()))
        return None

    def remove(self) -> None:
        """Deletes our own files, and the folder if nothing else is there."""
        with suppress(OSError):
            for name in (_ADDRESS, _JOB):
                (self.path / name).unlink(missing_ok=True)
            self.path.rmdir()


def create() -> ConnectionFolder:
    """Makes a folder that only this user can read, and deletes old ones."""
    try:
        _root().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = ConnectionFolder(Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_root())))
    except OSError as error:
        raise Error(f"cannot write in {_root()}: {error.strerror}.", fix=_ELSEWHERE) from error
    if folder.path.stat().st_mode & 0o077:  # as on some Windows shares
        folder.remove()
        raise Error(f"others could read the notebook's token in {_root()}.", fix=_ELSEWHERE)
    for made, old in _all():
        if made < time.time() - _KEPT_SECONDS and old.job():  # or the folder may be the user's
            old.remove()
    return folder


def find(number: str) -> tuple[JobId, ConnectionFolder]:
    """Returns the latest notebook with this job id.

    Clusters that share a home folder may repeat an id.
    """
    for _, folder in sorted(_all(), key=lambda pair: pair[0], reverse=True):
        if (job := folder.job()) and job.number == number:
            return job, folder
    raise Error(
        f"job {number} is not a notebook of yours, or it has ended.",
        fix="check the id, or start a new one: tfcontainer notebook IMAGE",
    )


def _all() -> list[tuple[float, ConnectionFolder]]:
    """Returns each folder, paired with the time of its last change."""
    folders = []
    for path in _root().glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError):
            folders.append((path.stat().st_mtime, ConnectionFolder(path)))
    return folders


def _root() -> Path:
    return paths.state() / "notebooks"
