"""Explains a job from its logs, and from what Slurm recorded."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tfcontainer.errors import Error
from tfcontainer.job import absent, history, refusals
from tfcontainer.node.findings import Finding, finding, passed, worst_first
from tfcontainer.node.logs.rank import rank
from tfcontainer.node.logs.scan import BLOCK, Scan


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


def explain(source: str) -> Explanation:
    """`source` is a log's path, a job's id, or - for standard input."""
    if re.fullmatch(r"\d+(_\d+)?", source) and not Path(source).is_file():
        record = history.find(source)
        explanation = explain_job(record.ending, record.logs)
        if record.waiting:
            waiting = _why_waiting(source, record.waiting)
            explanation.findings = worst_first([waiting, *explanation.findings])
        return explanation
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


def explain_job(ending: str, logs: tuple[Path, ...]) -> Explanation:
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


def _why_waiting(job_id: str, reasons: tuple[str, ...]) -> Finding:
    if problem := refusals.never_starts(job_id, reasons):
        summary = f"J{problem.summary[1:]}"
        return finding("error", "job-never-starts", summary=summary, fix=problem.fix)
    summary = f"Job {job_id} has not started. Slurm's reason: {', '.join(reasons)}."
    fix = f"Wait. For Slurm's estimate: squeue --start --jobs {job_id}"
    if "JobHeldUser" in reasons:
        fix = f"scontrol release {job_id}"
    elif "JobHeldAdmin" in reasons:
        fix = "Ask support why it is held."
    return finding("info", "job-pending", summary=summary, fix=fix)


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(BLOCK), b"")
