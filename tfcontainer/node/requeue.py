"""The program's end of requeueing. The other end is in launch/launch.sh.

They speak through files, which these variables name. Scripts of earlier releases set only the
first two, and nothing sets any outside Slurm.

    TFCONTAINER_STOP_FILE     appears when the time limit is near
    TFCONTAINER_STOP_MARGIN   how many seconds are then left
    TFCONTAINER_SAVED_FILE    this task makes it to be requeued, whatever status its command gives
    TFCONTAINER_TASK_PID      the process that the task's command runs in, or under
    TFCONTAINER_BACKUPS_FILE  lists the folders to delete once the whole command has ended well
    TFCONTAINER_JOB_NOTES     a folder with a file for each job that has a backup. At each start,
                              the script writes into those how Slurm says that their jobs ended.
    TFCONTAINER_ACTIVE_JOBS   names those of them that have not
"""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NoReturn

from tfcontainer.node.probes.files import read_text

STATUS = 75
"""A program that was asked to stop, and has saved, exits with this."""


class Fate(Enum):
    """What became of the job that left a backup."""

    COMPLETED = auto()
    """Its whole command ended well."""
    CANCELLED = auto()
    ENDED = auto()
    """It failed or ran out of time, or it is this very job."""
    ACTIVE = auto()
    """It still runs or waits."""
    UNKNOWN = auto()
    """It was not noted in this folder, or Slurm has forgotten it."""


def stop_file() -> str | None:
    """Returns None unless the job has --requeue."""
    return os.environ.get("TFCONTAINER_STOP_FILE")


def is_stop_requested() -> bool:
    """Whether this task can see that the time limit is near."""
    return os.path.exists(stop_file() or "")


def margin() -> float:
    """Returns the seconds from the request to stop until the time limit."""
    return float(os.environ.get("TFCONTAINER_STOP_MARGIN", "0"))


def mark_saved() -> None:
    if "TFCONTAINER_SAVED_FILE" in os.environ:
        Path(os.environ["TFCONTAINER_SAVED_FILE"]).touch()


def is_marked_saved() -> bool:
    return os.path.exists(os.environ.get("TFCONTAINER_SAVED_FILE", ""))


def unmark_saved() -> None:
    with suppress(KeyError, OSError):
        os.unlink(os.environ["TFCONTAINER_SAVED_FILE"])


def leave() -> NoReturn:
    """Ends a program that has saved, and the rest of its command, so that the job is requeued."""
    mark_saved()
    _hold_parents()
    sys.exit(STATUS)


def expect_exit() -> None:
    """Makes a later `sys.exit(STATUS)` act as `leave`. Any other status lets the command go on."""
    atexit.unregister(_hold_parents)
    atexit.register(_hold_parents)


def _hold_parents() -> None:
    """Keeps a shell around this program from going on until the program's status is known."""
    atexit.unregister(_hold_parents)
    if "TFCONTAINER_TASK_PID" not in os.environ:
        return
    # That takes a process which outlives this one. It returns once it holds them.
    script = os.path.join(os.path.dirname(__file__), "stopping.sh")
    nothing = subprocess.DEVNULL  # it must keep no pipe of this program's open
    command = ["/bin/sh", script, "--hold", str(os.getpid())]
    subprocess.run(command, stdin=nothing, stdout=nothing, stderr=nothing)


def remove_when_done(backup: str | os.PathLike[str]) -> bool:
    """Has a folder named backup-* deleted if this start of the job ends well, in every task.

    Returns False where no script stays to do that, which is anywhere but under --requeue.
    """
    if "TFCONTAINER_BACKUPS_FILE" not in os.environ:
        return False
    with open(os.environ["TFCONTAINER_BACKUPS_FILE"], "ab") as listing:
        listing.write(os.fsencode(os.path.abspath(backup)) + b"\0")
    return True


def this_job() -> str | None:
    """Returns a name for this Slurm job, which stays the same when it is requeued."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    return f"{os.environ.get('SLURM_CLUSTER_NAME', '')}-{os.environ['SLURM_JOB_ID']}"


def command_digest() -> str:
    """Returns a checksum of the whole command of this job or `run`. It is empty if unknown."""
    return os.environ.get("TFCONTAINER_COMMAND_DIGEST", "")


def passed_variables() -> list[str]:
    """Returns the names that were given to --env."""
    return os.environ.get("TFCONTAINER_PASSED", "").split()


def is_restart() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def note_job() -> None:
    """Has later jobs in this working folder ask Slurm how this one ended. See `fate_of`."""
    note = _note_of(this_job())
    if note:
        with suppress(OSError):  # the working folder may be read-only
            note.parent.mkdir(exist_ok=True)
            note.with_name(".gitignore").write_text("*\n")
            note.write_text("")


def forget_job(job: str | None) -> None:
    """Deletes a job's note, which is of no use once no backup names that job."""
    note = _note_of(job)
    if note:
        with suppress(OSError):
            note.unlink()


def fate_of(job: str | None) -> Fate:
    """Returns what became of the job that `this_job` named, as of this job's start."""
    note = _note_of(job)
    if job and job == this_job():
        return Fate.ENDED
    state = read_text(note).partition("\n")[0] if note else ""
    if state:
        return {"COMPLETED": Fate.COMPLETED, "CANCELLED": Fate.CANCELLED}.get(state, Fate.ENDED)
    is_active = job in os.environ.get("TFCONTAINER_ACTIVE_JOBS", "").split()
    return Fate.ACTIVE if is_active else Fate.UNKNOWN


def _note_of(job: str | None) -> Path | None:
    folder = os.environ.get("TFCONTAINER_JOB_NOTES")
    return Path(folder, os.path.basename(job)) if folder and job else None
