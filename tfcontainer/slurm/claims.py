"""Notes which images the user's jobs need, so that a build or a pull keeps those.

A claim is a link in the folder that lists jobs. Its name says which job, or which process, has it.
It leads to the path where the image goes if it is replaced.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfcontainer.node import sources
from tfcontainer.node.record import files
from tfcontainer.slurm import client, history, queries
from tfcontainer.slurm.client import JobId

_KEPT = re.compile(r"\.(?P<image>.+)\.[0-9a-f]{12}(-\d+)?\.kept")
_CLAIM = re.compile(r"(?P<kind>job|process) (?P<number>\d+)@(?P<place>.+)\.[0-9a-f]{12}")
# In seconds: for how long a claim holds that this machine cannot check.
_LIFETIMES = {"job": history.KEPT_DAYS * 86400, "process": 2 * 86400}


def kept_path(image: Path, image_id: str) -> Path:
    """Returns where the image goes if it is replaced: beside itself, so that a rename does it."""
    real = Path(os.path.realpath(image))
    if _KEPT.fullmatch(real.name):
        return real
    return real.with_name(f".{real.name}.{image_id[:12]}.kept")


def replaced_by(kept: Path) -> Path | None:
    """Returns the path that a kept image had, or None if this is not the name of one."""
    name = _KEPT.fullmatch(kept.name)
    return kept.with_name(name["image"]) if name else None


def claim_for_job(kept: Path, job: JobId) -> None:
    _claim(kept, f"job {job.number}@{job.cluster or client.own_cluster()}")


def claim_for_process(kept: Path) -> Path:
    """Claims the image for as long as this process, or what it becomes, lives."""
    for claim, name in _claims():
        if name["kind"] == "process" and not _may_live(claim, name):
            claim.unlink(missing_ok=True)
    return _claim(kept, f"process {os.getpid()}@{os.uname().nodename}")


def claim_for_this_run(image: Path) -> None:
    """Claims an image for the job that this process is in, or else for the process, if it can."""
    with suppress(OSError):
        kept = kept_path(image, files.image_id(image))
        if job := history.this_job():
            claim_for_job(kept, job)
        else:
            claim_for_process(kept)


def claimants(kept: Path) -> list[str]:
    """Returns the jobs and processes that need an image, and drops the claims of the others.

    Where Slurm cannot be asked, a job is taken to need it still.
    """
    first_copy = str(kept.with_name(re.sub(r"-\d+\.kept$", ".kept", kept.name)))
    active: dict[str, set[str] | None] = {}
    found = []
    for claim, name in _claims():
        with suppress(OSError):
            if os.readlink(claim) != first_copy:
                continue
            place = name["place"]
            if name["kind"] == "job" and place not in active:
                active[place] = active_jobs(place)
            numbers = active[place] if name["kind"] == "job" else None
            if _may_live(claim, name) if numbers is None else name["number"] in numbers:
                found.append(f"{name['kind']} {name['number']}")
            else:
                claim.unlink()
    return found


def active_jobs(cluster: str) -> set[str] | None:
    """Returns the ids of the user's jobs that wait or run, or None if that cannot be asked."""
    if not client.is_installed():
        return None
    try:
        sightings = queries.mine_in_queue(None if cluster == client.own_cluster() else cluster)
    except queries.NoAnswer:
        return None
    return {sighting.job.number for sighting in sightings if not sighting.is_over}


def drop(job: JobId) -> None:
    """Drops the claims of a job that has ended."""
    for claim in history.entries(
        f"claims/job {job.number}@{job.cluster or client.own_cluster()}.*"
    ):
        with suppress(OSError):
            claim.unlink()


def note_kept(kept: Path) -> None:
    """Remembers an image that has been put aside, so that any command can let it go."""
    with suppress(OSError):
        _link(history.folder() / "kept" / os.urandom(8).hex(), kept)


def kept_images() -> list[Path]:
    """Returns the images that have been put aside and are still there."""
    images = []
    for link in history.entries("kept/*"):
        with suppress(OSError):
            if link.exists():
                images.append(link.readlink())
            elif link.is_symlink():
                link.unlink()
    return list(dict.fromkeys(images))


def _claim(kept: Path, claimant: str) -> Path:
    claim = history.folder() / "claims" / f"{claimant}.{sources.digest(bytes(kept))[:12]}"
    with suppress(FileExistsError):
        _link(claim, kept)
    return claim


def _link(link: Path, target: Path) -> None:
    history.make_folder()
    link.parent.mkdir(0o700, exist_ok=True)
    link.symlink_to(target)


def _claims() -> Iterator[tuple[Path, re.Match[str]]]:
    for claim in history.entries("claims/*"):
        if name := _CLAIM.fullmatch(claim.name):
            yield claim, name


def _may_live(claim: Path, name: re.Match[str]) -> bool:
    if name["kind"] == "process" and name["place"] == os.uname().nodename:
        return os.path.exists(f"/proc/{name['number']}")
    with suppress(OSError):
        return time.time() - claim.lstat().st_mtime < _LIFETIMES[name["kind"]]
    return False
