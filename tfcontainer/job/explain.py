"""Explains a job from its logs, and from what Slurm recorded."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from tfcontainer.errors import Error
from tfcontainer.job import absent
from tfcontainer.node.findings import Finding, finding, passed, worst_first
from tfcontainer.node.logs.rank import rank
from tfcontainer.node.logs.scan import BLOCK, Scan
from tfcontainer.slurm import errors, records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.records import Record


@dataclass
class Explanation:
    findings: list[Finding] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)
    """How many were read of each log."""
    unread: list[str] = field(default_factory=list)
    ending: str = ""

    def __str__(self) -> str:
        head = [f"Read {count} line(s) of {name}." for name, count in self.lines.items()]
        head += [f"Could not read {reason}." for reason in self.unread]
        head += [f"Slurm says: {line}" for line in self.ending.splitlines()]
        blocks = ["\n".join(head), *map(str, self.findings)]
        if passed(self.findings) and all(f.cause != "job-pending" for f in self.findings):
            blocks.append(
                "No known cause of failure was found. That does not prove a GPU was used."
            )
        return "\n\n".join(blocks)


def explain(source: str, clusters: str | None = None) -> Explanation:
    """`source` is a log's path, a job's id, or - for standard input."""
    if re.fullmatch(r"\d+(_\d+)?", source) and not Path(source).is_file():
        return _explain_id(source, clusters)
    scan = Scan()
    try:
        if source == "-":
            count = scan.read(_blocks(sys.stdin.buffer))
        else:
            with open(source, "rb") as file:
                count = scan.read(_blocks(file))
    except OSError as error:
        raise Error(
            f"cannot read {source}: {error.strerror}.",
            fix="name a job's log, a job's id, or - for standard input.",
        ) from error
    name = "standard input" if source == "-" else source
    return Explanation(absent.settle(rank(scan.hits)), {name: count})


def _explain_id(number: str, clusters: str | None) -> Explanation:
    usual = Path(f"slurm-{number}.out")
    try:
        found = records.find(number, clusters)
    except records.NoAnswer:
        if not usual.exists():
            raise
        found = []
    if not found:
        if usual.exists():
            return explain(str(usual))
        raise Error(
            f"there is no file {number}, and Slurm knows no such job.",
            fix="name the job's log file.",
        )
    explanation = explain_job(found)
    if pending := [record for record in found if record.is_pending]:
        waiting = _why_waiting(JobId(number, found[0].job.cluster), pending)
        explanation.findings = worst_first([waiting, *explanation.findings])
    return explanation


def explain_job(elements: Sequence[Record]) -> Explanation:
    """Explains a job, or the elements of an array, from Slurm's records and their logs."""
    ending = "\n".join(dict.fromkeys(record.ending for record in elements))
    logs = list(dict.fromkeys(log for record in elements for log in record.logs))
    scan, explanation = Scan(), Explanation(ending=ending)
    for log in logs:
        try:
            with log.open("rb") as file:
                name = log.name if len(logs) > 1 else ""
                explanation.lines[str(log)] = scan.read(_blocks(file), name)
        except OSError as error:
            explanation.unread.append(f"{log}: {error.strerror}")
    scan.read([ending.encode()], "Slurm's record")
    explanation.findings = absent.settle(rank(scan.hits))
    return explanation


def _why_waiting(job: JobId, pending: Sequence[Record]) -> Finding:
    if problem := errors.never_starts(job, pending):
        summary = f"J{problem.summary[1:]}"
        return finding("error", "job-never-starts", summary=summary, fix=problem.fix)
    reasons = ", ".join(dict.fromkeys(record.reason for record in pending))
    summary = f"Job {job} has not started. Slurm's reason: {reasons}."
    fix = errors.how_to_go_on(replace(pending[0], job=job))
    return finding("info", "job-pending", summary=summary, fix=fix)


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(BLOCK), b"")
