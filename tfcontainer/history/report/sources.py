"""Finds a job's recordings: its logs name them, and their own names start with its id."""

import os
import re
import signal
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tfcontainer.diagnosis import recording
from tfcontainer.diagnosis.logs.lines import plain_blocks
from tfcontainer.diagnosis.logs.marks import PREFIX, SAMPLES
from tfcontainer.diagnosis.recording import Ending, Recording
from tfcontainer.history import zstd_logs
from tfcontainer.history.report import Report
from tfcontainer.host.errors import Error
from tfcontainer.node.watch.settings import FOLDER
from tfcontainer.slurm import client, endings, lookup, queries, records
from tfcontainer.slurm.records import Record

_POINTER = re.compile(re.escape(PREFIX + SAMPLES).encode() + rb"(/.*\.jsonl)")


def find(source: str, clusters: str | None = None) -> Report:
    """Returns the report for a job's id, a log's path, or a recording's path."""
    path = Path(source)
    if path.is_file():
        try:
            report = _read([path] if path.suffix == ".jsonl" else _named_in(path))
        except OSError as error:
            raise Error(f"cannot read {source}: {error}.", fix="name a job's log or id.") from error
    elif re.fullmatch(r"\d[\w.\[\]-]*", source):
        elements = _records(source, clusters)
        report = of_job(elements, also=_kept_in(Path.cwd(), source) if not clusters else [])
        if elements and not report.runs and all(element.is_pending for element in elements):
            raise Error(f"job {source} has not started.", fix=f"tfcontainer explain {source}")
    else:
        raise Error(f"there is no file {source}.", fix="name a job's log or id.")
    if not report.runs:
        raise Error(
            f"there are no samples of {source}.",
            evidence="\n".join(f"Could not read {reason}." for reason in report.unread[:4]),
            fix=f"run this in the job's working folder, which has them in {FOLDER}. There are none "
            "with --watch off, or before the program starts. Try: tfcontainer explain",
        )
    return report


def of_job(elements: Sequence[Record], also: Iterable[Path] = ()) -> Report:
    """Returns the report of these elements. `also` names further recordings to consider."""
    paths, unread = list(also), []
    for folder in {element.log_names.folder for element in elements if element.log_names}:
        jobs = tuple(f"{_job_name(element)}-" for element in elements)
        kept = _kept_in(folder, elements[0].array.number)
        paths += [path for path in kept if path.name.startswith(jobs)]
    for log in records.logs_of(elements):
        try:
            paths += _named_in(log)
        except OSError as error:
            unread.append(f"{log}: {error}")
    report = _read(paths)
    by_name = {_job_name(element): element for element in elements}
    # A log may be shared with other jobs.
    runs = [run for run in report.runs if not elements or run.start.job in by_name]
    for run in runs:
        record = by_name.get(run.start.job)
        if not run.ending and record and record.ended:  # the watcher was killed too
            run.ending = Ending(
                run.seconds,
                signal=signal.SIGKILL if endings.got_sigkill(record) else None,
                out_of_memory=endings.ran_out_of_memory(record),
            )
    return Report(runs, unread + report.unread, elements)


def _job_name(element: Record) -> str:
    number = element.job.number
    return number if element.index is None else f"{number.partition('_')[0]}_{element.index}"


def _records(number: str, clusters: str | None) -> list[Record]:
    """Returns Slurm's records, or none if it cannot say: the samples may be found without."""
    if not (client.is_installed() and re.fullmatch(r"\d+(_\d+)?", number)):
        return []
    try:
        return lookup.find(number, clusters)
    except queries.NoAnswer:
        return []


def _kept_in(folder: Path, job: str) -> list[Path]:
    """Returns the job's recordings in a working folder.

    In their names, a date, an element's index or the name of PBS's server follows the job's id.
    """
    names = re.compile(rf"{re.escape(job)}[-_.\[]")
    return [path for path in (folder / FOLDER).glob("*.jsonl") if names.match(path.name)]


def _named_in(log: Path) -> Iterator[Path]:
    """Yields the recordings that a log names, or their copies beside a log that was moved."""
    with log.open("rb") as file:
        for block in plain_blocks(zstd_logs.blocks(file)):
            for name in _POINTER.findall(block):
                path = Path(os.fsdecode(name))
                moved = log.parent / FOLDER / path.name
                yield moved if not os.path.isfile(path) and os.path.isfile(moved) else path


def _read(paths: Iterable[Path]) -> Report:
    runs, unread = [], []
    for path in {path.name: path for path in paths}.values():
        try:
            if not path.is_file():
                raise ValueError("there is no such file")
            with path.open(encoding="ascii") as file:
                runs.append(recording.read(file))
        except (OSError, ValueError) as error:
            unread.append(f"{path}: {error}")
    return Report(_last_attempts(runs), unread)


def _last_attempts(runs: list[Recording]) -> list[Recording]:
    """Returns the runs of each job's last restart, in the order of job and rank."""
    restarts: dict[str, int] = {}
    for run in runs:
        restarts[run.start.job] = max(run.start.restart, restarts.get(run.start.job, 0))
    return sorted((run for run in runs if run.start.restart == restarts[run.start.job]), key=_order)


def _order(run: Recording) -> tuple[list[int], int, float]:
    numbers = [int(number) for number in re.findall(r"\d+", run.start.job)]
    return numbers, run.start.rank or 0, run.start.time
