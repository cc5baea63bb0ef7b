"""Makes each line of `tfcontainer jobs`: a job's state, its use of GPUs, and the verdict."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tfcontainer.diagnosis.findings import Finding, worst_first
from tfcontainer.diagnosis.logs.ending import Outcome
from tfcontainer.diagnosis.recording import Recording, mean
from tfcontainer.diagnosis.units import duration
from tfcontainer.history import report
from tfcontainer.history.explain import explain_job
from tfcontainer.history.report import sources
from tfcontainer.slurm import records
from tfcontainer.slurm.records import Record

HEADINGS = ("Job", "Name", "Submitted", "State", "Time", "GPU", "Verdict")
# A list must be quick. `explain` and `report` read everything.
_MOST_ELEMENTS = 8
_MOST_LOG_BYTES = 20_000_000
_NAME_WIDTH = 24


@dataclass(frozen=True)
class ListedJob:
    elements: Sequence[Record]
    runs: Sequence[Recording]
    findings: Sequence[Finding]
    """Errors and warnings, the worst first."""
    succeeded: bool
    """It is known to have ended well, and nothing was found."""

    @property
    def states(self) -> Counter[str]:
        return Counter(element.state for element in self.elements)

    @property
    def seconds(self) -> int | None:
        """How long the longest element ran. Where Slurm has forgotten, the watcher's figure."""
        known = [e.seconds for e in self.elements if e.seconds is not None and not e.is_pending]
        return max(known or [round(run.seconds) for run in self.runs], default=None)

    @property
    def busy_percent(self) -> float | None:
        readings = [
            (percent, run.seconds)
            for run in self.runs
            for index in range(len(run.gpus))
            if (percent := report.busy(run, index)) is not None
        ]
        return round(mean(readings), 1) if readings else None

    @property
    def has_gpus(self) -> bool:
        return any(e.has_gpus for e in self.elements) or any(run.gpus for run in self.runs)

    @property
    def verdict(self) -> str | None:
        """A cause's id, `ok`, `unknown`, or None while it is too early to say."""
        if self.findings:
            return self.findings[0].cause
        if not all(element.ended for element in self.elements):
            return None
        return "ok" if self.succeeded else "unknown"

    def cells(self) -> list[str]:
        first, percent = self.elements[0], self.busy_percent
        cluster = f" ({first.job.cluster})" if first.job.cluster else ""
        state = first.state
        if first.index is not None:
            state = ", ".join(f"{count} {name}" for name, count in self.states.items())
        elif first.is_pending and first.reason not in ("", "None"):
            state += f" ({first.reason})"
        gpu = "?" if self.has_gpus and not first.is_pending else "-"
        return [
            first.array.number + cluster,
            "".join(c if c.isprintable() else " " for c in first.name[:_NAME_WIDTH]),
            first.submitted[5:16].replace("T", " "),
            state,
            "-" if self.seconds is None else duration(self.seconds),
            gpu if percent is None else f"{percent:.0f}% busy",
            self.verdict or "-",
        ]

    def as_json(self) -> dict[str, object]:
        first = self.elements[0]
        return {
            "job": first.array.number,
            "cluster": first.job.cluster,
            "name": first.name,
            "submitted": first.submitted,
            "state": _failures_first(self.elements)[0].state,
            "states": self.states,
            "seconds": self.seconds,
            "has_gpus": self.has_gpus,
            "gpu_busy_percent": self.busy_percent,
            "verdict": self.verdict,
            "causes": list(dict.fromkeys(finding.cause for finding in self.findings)),
            "logs": [str(log) for log in records.logs_of(self.elements)],
        }


def summarise(elements: Sequence[Record]) -> ListedJob:
    """Judges a job, or an array, from a few of its logs and the watcher's recordings."""
    started = [element for element in _failures_first(elements) if not element.is_pending]
    read = [replace(e, logs=tuple(filter(_is_small, e.logs))) for e in started[:_MOST_ELEMENTS]]
    if not read:
        return ListedJob(elements, [], [], succeeded=False)
    explanation, watched = explain_job(read), sources.of_job(read)
    findings = worst_first([*explanation.findings, *watched.findings])
    findings = [finding for finding in findings if finding.severity != "info"]
    is_all_read = all(a.logs == b.logs for a, b in zip(read, started, strict=False))
    outcomes = {outcome for outcome, count in explanation.outcomes.items() if count > 0}
    succeeded = _ended_well(elements, outcomes, watched.runs)
    return ListedJob(
        elements, watched.runs, findings, succeeded and (is_all_read or bool(watched.runs))
    )


def _ended_well(
    elements: Sequence[Record], outcomes: set[Outcome], runs: Sequence[Recording]
) -> bool:
    """Whether the job is known to have succeeded.

    Of a job that Slurm has forgotten, only its log or its watcher can say.
    """
    if any(element.exit_code and element.state != records.UNKNOWN for element in elements):
        return False
    if outcomes <= {Outcome.FINISHED, Outcome.FINISHED_ON_CPU}:
        return True
    return bool(runs) and all(run.ending and run.ending.status == 0 for run in runs)


def _failures_first(elements: Sequence[Record]) -> list[Record]:
    """Sorts the elements: failed ones first, then running, waiting and successful ones."""

    def rank(element: Record) -> int:
        if element.ended:
            return 0 if element.exit_code else 3
        return 2 if element.is_pending else 1

    return sorted(elements, key=rank)


def _is_small(log: os.PathLike[str]) -> bool:
    with suppress(OSError):
        return os.path.getsize(log) <= _MOST_LOG_BYTES
    return True
