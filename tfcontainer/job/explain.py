"""Explains a job from its logs, and from what Slurm recorded."""

import io
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.errors import Error
from tfcontainer.job import absent, compressed
from tfcontainer.node.causes import NO_GPU
from tfcontainer.node.findings import Finding, finding, passed, worst_first
from tfcontainer.node.logs.ending import Outcome
from tfcontainer.node.logs.rank import Verdict, judge
from tfcontainer.node.logs.scan import Log, scan
from tfcontainer.node.logs.signatures.clues import Clue
from tfcontainer.slurm import errors, options, records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.endings import as_fact
from tfcontainer.slurm.records import Record

_ONE_RUN = {
    Outcome.FAILED: "The run failed.",
    Outcome.KILLED: "The run was killed.",
    Outcome.FINISHED_ON_CPU: "The run finished on the CPU, after losing its GPU.",
    Outcome.UNKNOWN: "Cannot tell how the run ended.",
    Outcome.FINISHED: "The run finished.",
}
"""From the worst to the best."""
_MANY_RUNS = {
    Outcome.FAILED: "failed",
    Outcome.KILLED: "killed",
    Outcome.FINISHED_ON_CPU: "finished on the CPU",
    Outcome.UNKNOWN: "with no known end",
    Outcome.FINISHED: "finished",
}
_MOST_LISTED = 4


@dataclass
class Explanation:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    """How many runs ended in each way. Only an array has more than one run."""
    findings: list[Finding] = field(default_factory=list)
    lines: dict[str, int] = field(default_factory=dict)
    """How many were read of each log."""
    unread: list[str] = field(default_factory=list)
    ending: str = ""
    """In Slurm's words."""
    cluster: str | None = None
    """Where the job ran, if that is not the default cluster."""
    is_over: bool = True

    @property
    def facts(self) -> dict[str, object]:
        return {
            "lines": self.lines,
            "unread": self.unread,
            "ending": self.ending,
            "outcome": self._outcomes_worst_first[0].value,
            "outcomes": {outcome.value: count for outcome, count in self.outcomes.items()},
        }

    def __str__(self) -> str:
        read = [f"Read {count} line(s) of {name}." for name, count in self.lines.items()]
        if len(read) > _MOST_LISTED:
            read = [f"Read {sum(self.lines.values())} line(s) of {len(read)} logs."]
        unread = [f"Could not read {reason}." for reason in self.unread[:_MOST_LISTED]]
        if len(self.unread) > _MOST_LISTED:
            unread.append(f"Could not read {len(self.unread) - _MOST_LISTED} more.")
        where = f" on cluster {self.cluster}" if self.cluster else ""
        said = [f"Slurm{where} says: {line}" for line in self.ending.splitlines()[:_MOST_LISTED]]
        blocks = ["\n".join([self._headline, *read, *unread, *said]), *map(str, self.findings)]
        if passed(self.findings) and all(f.cause != "job-pending" for f in self.findings):
            blocks.append(
                "No known cause of failure was found. That does not prove a GPU was used."
            )
        return "\n\n".join(blocks)

    @property
    def _outcomes_worst_first(self) -> list[Outcome]:
        return [outcome for outcome in _ONE_RUN if self.outcomes[outcome]]

    @property
    def _headline(self) -> str:
        outcomes, total = self._outcomes_worst_first, self.outcomes.total()
        if total > 1:
            counts = (f"{self.outcomes[outcome]} {_MANY_RUNS[outcome]}" for outcome in outcomes)
            return f"Of {total} elements: {', '.join(counts)}."
        if not self.is_over:
            return "Cannot tell how the run ends: the job is not over."
        lost_gpu = any(f.severity == "error" and f.cause in NO_GPU for f in self.findings)
        if outcomes == [Outcome.UNKNOWN] and lost_gpu:
            return "Cannot tell how the run ended, but it had no GPU."
        if outcomes == [Outcome.FINISHED_ON_CPU] and passed(self.findings):
            return "The run finished on the CPU."
        return _ONE_RUN[outcomes[0]]

    def read(self, file: io.BufferedReader, source: str, name: str = "") -> Log:
        """Scans one log, and notes how much of it could be read."""

        def readable() -> Iterator[bytes]:
            try:
                yield from compressed.blocks(file)
            except compressed.ERRORS as error:
                self.unread.append(f"all of {source}: {str(error).rstrip('.')}")

        log = scan(readable(), name)
        self.lines[source] = log.lines
        return log


def explain(source: str, clusters: str | None = None) -> Explanation:
    """`source` is a log's path, a job's id, or - for standard input."""
    if re.fullmatch(r"\d+(_\d+)?", source) and not Path(source).is_file():
        return _explain_id(source, clusters)
    explanation, is_stdin = Explanation(), source == "-"
    try:
        with open(sys.stdin.fileno() if is_stdin else source, "rb", closefd=not is_stdin) as file:
            log = explanation.read(file, "standard input" if is_stdin else source)
    except OSError as error:
        raise Error(
            f"cannot read {source}: {error.strerror}.",
            fix="name a job's log, a job's id, or - for standard input.",
        ) from error
    if explanation.unread and not log.lines:
        raise Error(f"cannot read {explanation.unread[0]}.", fix="copy or compress the log again.")
    outcome, findings = judge([log])
    return replace(explanation, outcomes=Counter([outcome]), findings=absent.settle(findings))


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
    explanation = Explanation(
        ending="\n".join(dict.fromkeys(record.ending for record in elements)),
        cluster=elements[0].job.cluster,
        is_over=all(record.ended for record in elements),
    )
    paths = list(dict.fromkeys(path for record in elements for path in record.logs))
    logs = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                logs[path] = explanation.read(file, str(path), path.name if len(paths) > 1 else "")
        except OSError as error:
            explanation.unread.append(f"{path}: {error.strerror}")
    verdicts = [_judge(r, [logs[path] for path in r.logs if path in logs]) for r in elements]
    explanation.outcomes.update(verdict.outcome for verdict in verdicts)
    explanation.findings = _grouped(elements, verdicts) if verdicts[1:] else verdicts[0].findings
    return explanation


def _judge(record: Record, logs: list[Log]) -> Verdict:
    if record.has_gpus:  # so a run on the CPU was not meant, whatever its log shows
        logs = [replace(log, clues={*log.clues, Clue.GPU_EXPECTED}) for log in logs]
    outcome, findings = judge(logs, as_fact(record))
    # What the log of a queued or running job ends with is not the job's end.
    return Verdict(outcome if record.ended else Outcome.UNKNOWN, absent.settle(findings))


def _grouped(elements: Sequence[Record], verdicts: Sequence[Verdict]) -> list[Finding]:
    """Each finding once, with the elements that share it. Main causes first, then the commonest."""
    examples: dict[tuple[str, str, str], tuple[int, Finding]] = {}
    indexes = defaultdict(list)
    for record, verdict in zip(elements, verdicts, strict=True):
        for place, found in enumerate(verdict.findings):
            key = found.severity, found.cause, found.summary
            examples.setdefault(key, (place, found))
            indexes[key].append(record.index or 0)
    grouped = []
    for key in sorted(examples, key=lambda key: (examples[key][0], -len(indexes[key]))):
        found, sharing = examples[key][1], indexes[key]
        which = f"{len(sharing)} element(s): {options.array_spelling(sharing)}. From {sharing[0]}:"
        grouped.append(replace(found, evidence=[which, *found.evidence]))
    return worst_first(grouped)


def _why_waiting(job: JobId, pending: Sequence[Record]) -> Finding:
    if problem := errors.never_starts(job, pending):
        summary = f"J{problem.summary[1:]}"
        return finding("error", "job-never-starts", summary=summary, fix=problem.fix)
    reasons = ", ".join(dict.fromkeys(record.reason for record in pending))
    summary = f"Job {job} has not started. Slurm's reason: {reasons}."
    fix = errors.how_to_go_on(replace(pending[0], job=job))
    return finding("info", "job-pending", summary=summary, fix=fix)
