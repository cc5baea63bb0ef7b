"""Makes each line of `tfcontainer jobs`: a job's state, its use of GPUs, and the verdict."""

from collections import Counter
from collections.abc import Sequence

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import printable
from tfcontainer.diagnosis.logs.ending import Outcome
from tfcontainer.diagnosis.recording import mean
from tfcontainer.diagnosis.units import duration
from tfcontainer.history import evidence, report
from tfcontainer.slurm import records
from tfcontainer.slurm.records import Record

HEADINGS = ("Job", "Name", "Submitted", "State", "Time", "GPU", "Verdict")
_NAME_WIDTH = 24


class ListedJob:
    def __init__(self, elements: Sequence[Record], others: Sequence[Record] = ()) -> None:
        """Judges a job, or an array, quickly. `others` are the user's recent jobs."""
        self.job = evidence.of_job(elements, others=others, quick=True)

    @property
    def causes(self) -> list[Cause]:
        """Those of the errors and warnings, the worst first."""
        return list(dict.fromkeys(f.cause for f in self.job.findings if f.severity != "info"))

    @property
    def states(self) -> Counter[str]:
        return Counter(element.state for element in self.job.elements)

    @property
    def seconds(self) -> int | None:
        """How long the longest element ran. Where Slurm has forgotten, the watcher's figure."""
        known = [e.seconds for e in self.job.elements if e.seconds is not None and not e.is_pending]
        return max(known or [round(run.seconds) for run in self.job.runs], default=None)

    @property
    def busy_percent(self) -> float | None:
        readings = [
            (percent, run.seconds)
            for run in self.job.runs
            for index in range(len(run.gpus))
            if (percent := report.busy(run, index)) is not None
        ]
        return round(mean(readings), 1) if readings else None

    @property
    def has_gpus(self) -> bool:
        return any(e.has_gpus for e in self.job.elements) or any(run.gpus for run in self.job.runs)

    @property
    def verdict(self) -> str | None:
        """A cause's id, `ok`, `unknown`, or None while it is too early to say."""
        if self.causes:
            return str(self.causes[0])
        if not self.job.is_over:
            return None
        finished = set(self.job.outcomes) <= {Outcome.FINISHED, Outcome.FINISHED_ON_CPU}
        return "ok" if finished and self.job.is_all_read else "unknown"

    def cells(self) -> list[str]:
        first, percent = self.job.elements[0], self.busy_percent
        cluster = f" ({first.job.cluster})" if first.job.cluster else ""
        state = first.state
        if first.index is not None:
            state = ", ".join(f"{count} {name}" for name, count in self.states.items())
        elif first.is_pending and first.reason not in ("", "None"):
            state += f" ({first.reason})"
        gpu = "?" if self.has_gpus and not first.is_pending else "-"
        return [
            first.array.number + cluster,
            printable(first.name[:_NAME_WIDTH]),
            first.submitted[5:16].replace("T", " "),
            state,
            "-" if self.seconds is None else duration(self.seconds),
            gpu if percent is None else f"{percent:.0f}% busy",
            self.verdict or "-",
        ]

    def as_json(self) -> dict[str, object]:
        first = self.job.elements[0]
        return {
            "job": first.array.number,
            "cluster": first.job.cluster,
            "name": first.name,
            "submitted": first.submitted,
            "state": evidence.failures_first(self.job.elements)[0].state,
            "states": self.states,
            "seconds": self.seconds,
            "has_gpus": self.has_gpus,
            "gpu_busy_percent": self.busy_percent,
            "verdict": self.verdict,
            "causes": self.causes,
            "logs": [str(log) for log in records.logs_of(self.job.elements)],
        }
