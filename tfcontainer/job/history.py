"""Asks Slurm how a job ended, and where its logs are."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tfcontainer import process
from tfcontainer.errors import Error


@dataclass(frozen=True)
class Record:
    ending: str
    """Like `JobState=TIMEOUT ExitCode=0:15`."""
    logs: tuple[Path, ...]
    waiting: tuple[str, ...] = ()
    """Slurm's reasons, if the job or some of an array is pending."""


def find(job_id: str) -> Record:
    # The controller forgets a job minutes after it ends. Accounting, if there is any, does not.
    record = _from_controller(job_id) or _from_accounting(job_id)
    if record:
        return record
    if (usual := Path(f"slurm-{job_id}.out")).exists():
        return Record("", (usual,))
    raise Error(
        f"there is no file {job_id}, and Slurm knows no such job.", fix="name the job's log file."
    )


def _ask(*command: str) -> str:
    # Not inherited.cleared(): SLURM_CLUSTERS says which cluster the user's job went to.
    result = process.run(command) if shutil.which(command[0]) else None
    return result.output if result and result.status == 0 else ""


def _from_controller(job_id: str) -> Record | None:
    shown = _ask("scontrol", "show", "job", job_id)
    endings = re.findall(r"^ +(JobState=\w+)(?:.*\n)+?.*?(ExitCode=\S+)", shown, re.MULTILINE)
    logs = [log for part in re.split(r"^(?=JobId=)", shown, flags=re.M) for log in _logs(part)]
    waiting = tuple(dict.fromkeys(re.findall(r"^ +JobState=PENDING Reason=(\S+)", shown, re.M)))
    ending = "\n".join(dict.fromkeys(map(" ".join, endings)))  # an array has one for each element
    return Record(ending, tuple(dict.fromkeys(logs)), waiting) if endings else None


def _logs(shown: str) -> list[Path]:
    """A job that is waiting, or was cancelled while it waited, has none to miss."""
    logs = map(Path, re.findall(r"^ +Std(?:Out|Err)=(.+)$", shown, re.MULTILINE))
    has_run = "BatchHost=" in shown and "JobState=PENDING" not in shown
    return [log for log in logs if has_run or os.path.exists(log)]


def _from_accounting(job_id: str) -> Record | None:
    fields = "--format=JobID,State,ExitCode,WorkDir"
    listed = _ask("sacct", "--noheader", "--parsable2", "--allocations", fields, "--jobs", job_id)
    rows = [row for line in listed.splitlines() if len(row := line.split("|", 3)) == 4]
    # Accounting does not keep --output, so only the default name can be tried.
    logs = tuple(Path(folder, f"slurm-{name}.out") for name, _, _, folder in rows)
    endings = dict.fromkeys(f"JobState={state} ExitCode={code}" for _, state, code, _ in rows)
    return Record("\n".join(endings), logs) if rows else None
