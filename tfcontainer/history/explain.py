"""Explains a job from its logs, and from what Slurm recorded."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfcontainer.diagnosis.findings import Finding, finding, worst_first
from tfcontainer.diagnosis.logs.ending import Outcome
from tfcontainer.diagnosis.logs.explanation import Explanation
from tfcontainer.diagnosis.logs.rank import Verdict, judge
from tfcontainer.diagnosis.logs.scan import Log
from tfcontainer.diagnosis.logs.signatures.clues import Clue
from tfcontainer.history import missing_files, zstd_logs
from tfcontainer.host.errors import Error
from tfcontainer.slurm import errors, lookup, options, queries, records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.endings import for_judging
from tfcontainer.slurm.records import Record


def explain(source: str, clusters: str | None = None) -> Explanation:
    """Explains a log's path, a job's id, or - for standard input."""
    if re.fullmatch(r"\d+(_\d+)?", source) and not Path(source).is_file():
        return _explain_id(source, clusters)
    try:
        explanation = Explanation.of_log(source, zstd_logs.blocks)
    except OSError as error:
        raise Error(
            f"cannot read {source}: {error.strerror}.",
            fix="name a job's log, a job's id, or - for standard input.",
        ) from error
    if explanation.nothing_was_readable:
        raise Error(f"cannot read {explanation.unread[0]}.", fix="copy or compress the log again.")
    return replace(explanation, findings=missing_files.narrow_down(explanation.findings))


def _explain_id(number: str, clusters: str | None) -> Explanation:
    """Explains the job with this id. If Slurm does not know it, reads slurm-ID.out."""
    default_log = Path(f"slurm-{number}.out")
    try:
        elements = lookup.find(number, clusters)
    except queries.NoAnswer:
        if not default_log.exists():
            raise
        elements = []
    if not elements:
        if default_log.exists():
            return explain(str(default_log))
        raise Error(
            f"there is no file {number}, and Slurm knows no such job.",
            fix="name the job's log file.",
        )
    explanation = explain_job(elements)
    if pending := [record for record in elements if record.is_pending]:
        waiting = _why_waiting(JobId(number, elements[0].job.cluster), pending)
        explanation.findings = worst_first([waiting, *explanation.findings])
    return explanation


def explain_job(elements: Sequence[Record]) -> Explanation:
    """Explains a job, or the elements of an array, from Slurm's records and their logs."""
    explanation = Explanation(
        ending="\n".join(dict.fromkeys(record.ending for record in elements)),
        cluster=elements[0].job.cluster,
        is_over=all(record.ended for record in elements),
    )
    paths = records.logs_of(elements)
    logs = {}
    for path in paths:
        try:
            with path.open("rb") as file:
                name = path.name if len(paths) > 1 else ""
                logs[path] = explanation.read(zstd_logs.blocks(file), str(path), name)
        except OSError as error:
            explanation.unread.append(f"{path}: {error.strerror}")
    verdicts = [_judge(r, [logs[path] for path in r.logs if path in logs]) for r in elements]
    explanation.outcomes.update(verdict.outcome for verdict in verdicts)
    if len(verdicts) > 1:
        explanation.findings = _grouped(elements, verdicts)
    else:
        explanation.findings = verdicts[0].findings
    return explanation


def _judge(record: Record, logs: list[Log]) -> Verdict:
    if record.has_gpus:  # so a run on the CPU was not meant, whatever its log shows
        logs = [replace(log, clues={*log.clues, Clue.GPU_EXPECTED}) for log in logs]
    outcome, findings = judge(logs, for_judging(record))
    # What the log of a queued or running job ends with is not the job's end.
    return Verdict(
        outcome if record.ended else Outcome.UNKNOWN, missing_files.narrow_down(findings)
    )


def _grouped(elements: Sequence[Record], verdicts: Sequence[Verdict]) -> list[Finding]:
    """Returns each finding once, with the elements that share it.

    Main causes come first, then the commonest.
    """
    examples: dict[tuple[str, str, str], tuple[int, Finding]] = {}
    indexes = defaultdict(list)
    for record, verdict in zip(elements, verdicts, strict=True):
        for position, example in enumerate(verdict.findings):
            key: tuple[str, str, str] = example.severity, example.cause, example.summary
            examples.setdefault(key, (position, example))
            indexes[key].append(record.index or 0)
    grouped = []
    for key in sorted(examples, key=lambda key: (examples[key][0], -len(indexes[key]))):
        example, sharing = examples[key][1], indexes[key]
        which = f"{len(sharing)} element(s): {options.format_array(sharing)}. From {sharing[0]}:"
        grouped.append(replace(example, evidence=[which, *example.evidence]))
    return worst_first(grouped)


def _why_waiting(job: JobId, pending: Sequence[Record]) -> Finding:
    """Returns a finding that says why the job has not started."""
    if problem := errors.never_starts(job, pending):
        summary = problem.summary[0].upper() + problem.summary[1:]
        return finding("error", "job-never-starts", summary=summary, fix=problem.fix)
    reasons = ", ".join(dict.fromkeys(record.reason for record in pending))
    summary = f"Job {job} has not started. Slurm's reason: {reasons}."
    fix = errors.advice_for_waiting(replace(pending[0], job=job))
    return finding("info", "job-pending", summary=summary, fix=fix)
