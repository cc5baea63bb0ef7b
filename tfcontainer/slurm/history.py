"""The user's own list of jobs.

Where a site has no accounting, Slurm forgets a job minutes after its end. Before 24.05, accounting
does not know where the log is. So each job that tfcontainer sees leaves a small file. A job never
fails for want of it.
"""

import getpass
import json
import logging
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from glob import escape, glob
from pathlib import Path
from typing import Any

from tfcontainer.host import paths
from tfcontainer.slurm import client, queries, records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.log_names import Ids, Logs
from tfcontainer.slurm.records import Record

_log = logging.getLogger(__name__)

KEPT_DAYS = 90
_DAY = 86400


def remember(job_records: Iterable[Record], default_cluster: str | None = None) -> None:
    """Stores the user's own records, replacing earlier ones of the same elements."""
    jobs, user = defaultdict(list), getpass.getuser()
    for record in job_records:
        if record.log_names and record.user == user and record.state != records.UNKNOWN:
            jobs[record.array].append(record)
    if not jobs:
        return
    default_cluster = default_cluster or client.setting("ClusterName")
    try:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        for job, elements in jobs.items():
            if cluster := job.cluster or default_cluster:
                _store(_folder() / f"{job.number}@{cluster}.json", elements)
    except OSError as error:
        _log.info("the job was not added to the history: %s", error)


def remember_job(job: JobId) -> None:
    """Stores what the controller says of a job now."""
    with suppress(queries.NoAnswer):
        remember(queries.in_queue(job))


def remember_this_job() -> None:
    """Stores the job that this process is in. Only its first task asks, and only once."""
    number = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ.get("SLURM_JOB_ID", "")
    cluster = os.environ.get("SLURM_CLUSTER_NAME")
    if not (number.isdecimal() and cluster) or os.environ.get("SLURM_PROCID", "0") != "0":
        return
    with suppress(OSError):  # an older file is of an earlier job with this id
        if time.time() - (_folder() / f"{number}@{cluster}.json").stat().st_mtime < 7 * _DAY:
            return
    with suppress(queries.NoAnswer, OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(_folder(), os.W_OK):  # some nodes' home folders are read-only
            remember(queries.in_queue(JobId(number)), cluster)


def recall(number: str = "*", days: int = KEPT_DAYS) -> list[Record]:
    """Returns the stored jobs, and deletes old ones.

    A job that was last seen before its end is UNKNOWN.
    """
    recalled = []
    for path in _folder().glob(f"{number.partition('_')[0]}@*.json"):
        with suppress(OSError):
            age = time.time() - path.stat().st_mtime
            if age > KEPT_DAYS * _DAY:
                if _is_ours(path):
                    path.unlink()
            elif age <= days * _DAY:
                recalled += [_as_ended(record) for record in _load(path)]
    return [record for record in recalled if "_" not in number or record.job.number == number]


def _as_ended(record: Record) -> Record:
    """Returns the record of a job that Slurm has forgotten, and that must therefore be over."""
    if record.ended:
        return record
    logs = record.logs or _existing_logs(record)
    return replace(record, state=records.UNKNOWN, reason="", seconds=None, logs=logs)


def _existing_logs(record: Record) -> tuple[Path, ...]:
    """Returns the files that fit a log's name. Any text may stand for a part that is not known."""
    names, number = record.log_names, record.array.number
    assert names
    output = names.output or ""
    if record.index is not None and "%A" not in output and re.search(r"%\d*[jJ]", output):
        return ()  # in an array, a name with only %j could be any job's
    ids = Ids(number, number if record.index is None else None, record.index)
    patterns = (re.sub(r"%\d*[jJNr]", "*", escape(str(path))) for path in names.paths(ids))
    return tuple(Path(name) for pattern in patterns for name in sorted(glob(pattern)))


def _folder() -> Path:
    return paths.state() / "jobs"


def _is_ours(path: Path) -> bool:
    """Whether the file is a job's, if only what a crash has left of one."""
    start = b'[{"job": {"number": '
    with path.open("rb") as file:
        return start.startswith(file.read(len(start)))


def _store(path: Path, elements: list[Record]) -> None:
    """Merges the records into a job's file. Drops those of an older job with the same id."""
    if os.path.lexists(path) and not _is_ours(path):
        raise FileExistsError(f"tfcontainer did not write {path}")
    earlier = _load(path)
    same_job = [old for old in earlier if old.may_be_same_job(elements[0])]
    cluster = path.stem.partition("@")[2]
    now = [replace(record, job=JobId(record.job.number, cluster)) for record in elements]
    merged = list({record.index: record for record in same_job + now}.values())
    if merged == earlier:
        return
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".tmp", delete=False) as file:
        json.dump([asdict(record) for record in merged], file, default=str)
    os.replace(file.name, path)


def _load(path: Path) -> list[Record]:
    try:
        return [_record(stored) for stored in json.loads(path.read_bytes())]
    except FileNotFoundError:
        pass
    except (OSError, ValueError, KeyError, TypeError) as error:
        _log.info("%s was skipped: %s", path, error)
    return []


def _record(stored: dict[str, Any]) -> Record:
    names = stored["log_names"]
    typed = {
        "job": JobId(**stored["job"]),
        "logs": tuple(map(Path, stored["logs"])),
        "partitions": tuple(stored["partitions"]),
        "log_names": Logs(**{**names, "folder": Path(names["folder"])}),
    }
    return Record(**{**stored, **typed})
