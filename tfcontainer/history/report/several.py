"""Joins several jobs for one report, such as a sweep and the rerun of its failures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfcontainer.diagnosis.findings import worst_first
from tfcontainer.history import evidence, launches
from tfcontainer.history.evidence import JudgedElement, JudgedJob
from tfcontainer.history.report.table import values_of
from tfcontainer.slurm.client import JobId


def joined(jobs: Sequence[JudgedJob]) -> JudgedJob:
    """Returns the jobs as one. A failure is left out if a rerun among them has repeated it."""
    repeated = {
        (number, *_identity(part))
        for job in jobs
        for number in originals(job)
        for part in job.parts
    }
    whole = JudgedJob()
    for job in jobs:
        kept = [
            part
            for part in job.parts
            if part.has_finished or (part.name.partition("_")[0], *_identity(part)) not in repeated
        ]
        if not kept:
            continue
        if len(kept) < len(job.parts):
            job = evidence.of_job([part.record for part in kept if part.record])
        which = f"In job {job.parts[0].name.partition('_')[0]}:"
        whole.findings += [replace(each, evidence=[which, *each.evidence]) for each in job.findings]
        whole.elements = [*whole.elements, *job.elements]
        whole.parts += job.parts
        whole.runs += job.runs
        whole.unread += job.unread
        whole.unread_runs += job.unread_runs
    whole.findings = worst_first(whole.findings)
    return whole


def originals(job: JudgedJob) -> Iterator[str]:
    """Yields the id of the job that this one is a rerun of, then of that one's, and so on."""
    launched = job.launched
    while launched and launched.launch.rerun_of:
        number = launched.launch.rerun_of.partition("_")[0]
        earlier = launches.of_id(JobId(number, job.cluster))
        if not earlier or earlier.launch.time >= launched.launch.time:  # the id came round again
            return
        yield number
        launched = earlier


def _identity(part: JudgedElement) -> tuple[int | None, frozenset[tuple[str, str]]]:
    return part.index, frozenset(values_of(part).items())
