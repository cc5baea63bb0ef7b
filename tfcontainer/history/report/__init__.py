"""What the watcher saw of a job: each task's summary, the verdict, and what to ask for next."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from tfcontainer.diagnosis import summary
from tfcontainer.diagnosis.findings import Finding, worst_first
from tfcontainer.diagnosis.recording import Recording
from tfcontainer.diagnosis.usage import Use, use_of, verdict
from tfcontainer.history.report import steps, suggestions
from tfcontainer.history.report.suggestions import Suggestion
from tfcontainer.slurm.records import Record

_MOST_IN_FULL = 8
_MOST_NAMED = 6


@dataclass(frozen=True)
class Report:
    runs: list[Recording]
    """One for each task, of each element of an array."""
    unread: list[str] = field(default_factory=list)
    records: Sequence[Record] = ()
    """Slurm's, if it was asked. They cover what a script did besides its watched programs."""

    @cached_property
    def findings(self) -> list[Finding]:
        """Each cause once, with the tasks that share it."""
        if len(self.runs) == 1:
            return verdict(self.runs[0])
        groups = defaultdict(list)
        for task in steps.by_task(self.runs):
            for number, findings in enumerate(steps.verdicts(task), 1):
                step = name(task[0]) + (f", step {number}" if len(task) > 1 else "")
                for finding in findings:
                    groups[finding.severity, finding.cause].append((step, finding))
        grouped = []
        for members in groups.values():
            names, (first, finding) = [task for task, _ in members], members[0]
            listed = "; ".join(names[:_MOST_NAMED]) + ("; ..." if len(names) > _MOST_NAMED else "")
            which = f"In {len(names)} of {len(self.runs)} tasks: {listed}. From {first}:"
            grouped.append(replace(finding, evidence=[which, *finding.evidence]))
        return worst_first(grouped)

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        return suggestions.suggest(self.runs, self.findings, self.records)

    @property
    def facts(self) -> dict[str, object]:
        return {
            "tasks": [_facts(run) for run in self.runs],
            "suggestions": [asdict(suggestion) for suggestion in self.suggestions],
            "unread": self.unread,
        }

    def __str__(self) -> str:
        if len(self.runs) <= _MOST_IN_FULL:
            blocks = ["\n  ".join([heading(run), *summary.lines(run)]) for run in self.runs]
        else:
            blocks = [self._overview()]
        blocks += [f"Could not read {reason}." for reason in self.unread[:_MOST_NAMED]]
        blocks += map(str, self.findings)
        if self.suggestions:
            rows = (f"{s.option + ' ' + s.value:<22}{s.reason}" for s in self.suggestions)
            blocks.append("\n  ".join(["For next time:", *rows]))
        # A recording quotes the program, and a terminal would obey its control characters.
        return "".join(c if c.isprintable() or c == "\n" else " " for c in "\n\n".join(blocks))

    def _overview(self) -> str:
        width = max(len(name(run)) for run in self.runs)
        rows = []
        for run in self.runs:
            percents = (busy(run, index) for index in range(len(run.gpus)))
            gpus = ", ".join("unknown" if p is None else f"{p:.0f}% busy" for p in percents)
            row = f"{name(run):<{width}}  {summary.ending(run)}"
            rows.append(f"{row} GPU: {gpus}" if gpus else row)
        return "\n".join(rows)


def name(run: Recording) -> str:
    start = run.start
    rank = "" if start.rank is None else f", rank {start.rank}"
    return f"job {start.job}{rank}" if start.job else "the run"


def heading(run: Recording) -> str:
    restart = f", after {run.start.restart} restart(s)" if run.start.restart else ""
    title = f"{name(run)} on {run.start.node}{restart}: {run.start.command}"
    return " ".join((title[0].upper() + title[1:]).splitlines())


def busy(run: Recording, index: int) -> float | None:
    """Returns how busy a GPU was, as a mean percentage, or None if that is not known."""
    return None if use_of(run, index) is Use.UNKNOWN else round(summary.mean_busy(run, index), 1)


def _facts(run: Recording) -> dict[str, object]:
    start, ending = run.start, run.ending
    gpus = [
        {"name": gpu.name, "use": use_of(run, index).value, "busy_percent": busy(run, index)}
        for index, gpu in enumerate(run.gpus)
    ]
    return {
        "job": start.job or None,
        "rank": start.rank,
        "restart": start.restart,
        "node": start.node,
        "command": start.command,
        "seconds": run.seconds,
        "ended": ending is not None,
        "status": ending.status if ending else None,
        "signal": ending.signal if ending else None,
        "gpus": gpus,
        "cores": start.cores,
        "mean_cores": round(run.mean_cores, 2),
        "peak_memory_mib": run.peak_memory,
        "memory_limit_mib": start.memory_limit,
    }
