"""What `report` prints: each task's use of what it was given, the findings, and what to ask for."""

from dataclasses import asdict, dataclass
from functools import cached_property

from tfcontainer.diagnosis import summary
from tfcontainer.diagnosis.findings import Finding, passed, printable
from tfcontainer.diagnosis.recording import Recording
from tfcontainer.diagnosis.usage import Use, use_of
from tfcontainer.history import evidence
from tfcontainer.history.evidence import JudgedJob
from tfcontainer.history.report import suggestions
from tfcontainer.history.report.suggestions import Suggestion
from tfcontainer.host.errors import Error
from tfcontainer.node.watch.settings import FOLDER

_MOST_IN_FULL = 8
_MOST_UNREAD = 6


@dataclass(frozen=True)
class Report:
    job: JudgedJob

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding in self.job.findings if finding.severity != "info"]

    @property
    def unread(self) -> list[str]:
        """The logs and recordings that could not be read, and the elements that left none."""
        sampled = {run.start.job for run in self.job.runs}
        started = [evidence.job_name(element) for element in self.job.elements if element.logs]
        lacking = [f"samples of job {job}: it has none" for job in started if job not in sampled]
        return [*self.job.unread, *lacking, *self.job.unread_runs]

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        return suggestions.suggest(self.job.runs, self.job.elements)

    @property
    def facts(self) -> dict[str, object]:
        return {
            "tasks": [_facts(run) for run in self.job.runs],
            "suggestions": [asdict(suggestion) for suggestion in self.suggestions],
            "unread": self.unread,
        }

    def __str__(self) -> str:
        unread = [f"Could not read {reason}." for reason in self.unread[:_MOST_UNREAD]]
        notes = "\n".join([*self.job.slurms_words, *unread])
        return self.around(notes, *map(str, self.findings))

    def around(self, *paragraphs: str) -> str:
        """Returns the tasks' summaries, then these paragraphs, then the suggestions."""
        runs = self.job.runs
        if len(runs) <= _MOST_IN_FULL:
            blocks = ["\n  ".join([heading(run), *summary.lines(run)]) for run in runs]
        else:
            blocks = [_overview(runs)]
        blocks += filter(None, paragraphs)
        if self.suggestions:
            rows = (f"{s.option + ' ' + s.value:<22}{s.reason}" for s in self.suggestions)
            blocks.append("\n  ".join(["For next time:", *rows]))
        # A recording quotes the program, and a terminal would obey its control characters.
        return printable("\n\n".join(blocks), keep="\n")


def find(source: str, clusters: str | None = None) -> Report:
    """Returns the report for a job's id, a log's path, or a recording's path."""
    job = evidence.find(source, clusters)
    if job.runs or not passed(job.findings):
        return Report(job)
    if job.elements and all(element.is_pending for element in job.elements):
        raise Error(f"job {source} has not started.", fix=f"tfcontainer explain {source}")
    unread = [*job.unread, *job.unread_runs][:_MOST_UNREAD]
    raise Error(
        f"there are no samples of {source}.",
        evidence="\n".join(f"Could not read {reason}." for reason in unread),
        fix=f"run this in the job's working folder, which has them in {FOLDER}. There are none "
        "with --watch off, or before the program starts. Try: tfcontainer explain",
    )


def heading(run: Recording) -> str:
    restart = f", after {run.start.restart} restart(s)" if run.start.restart else ""
    title = f"{run.name} on {run.start.node}{restart}: {run.start.command}"
    return " ".join((title[0].upper() + title[1:]).splitlines())


def busy(run: Recording, index: int) -> float | None:
    """Returns how busy a GPU was, as a mean percentage, or None if that is not known."""
    return None if use_of(run, index) is Use.UNKNOWN else round(summary.mean_busy(run, index), 1)


def _overview(runs: list[Recording]) -> str:
    width = max(len(run.name) for run in runs)
    rows = []
    for run in runs:
        percents = (busy(run, index) for index in range(len(run.gpus)))
        gpus = ", ".join("unknown" if p is None else f"{p:.0f}% busy" for p in percents)
        row = f"{run.name:<{width}}  {summary.ending(run)}"
        rows.append(f"{row} GPU: {gpus}" if gpus else row)
    return "\n".join(rows)


def _facts(run: Recording) -> dict[str, object]:
    start = run.start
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
        "ended": run.exit is not None or run.has_gap,
        "status": run.exit.status if run.exit else None,
        "signal": run.exit.signal if run.exit else None,
        "gpus": gpus,
        "cores": start.cores,
        "mean_cores": round(run.mean_cores, 2),
        "peak_memory_mib": run.peak_memory,
        "memory_limit_mib": start.memory_limit,
    }
