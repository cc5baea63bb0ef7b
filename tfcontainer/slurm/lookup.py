"""Finds jobs wherever they are known: in the queue, in accounting, or in the user's history."""

import getpass
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from tfcontainer.host.errors import Error, UsageError
from tfcontainer.slurm import client, history, queries
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.queries import NoAnswer
from tfcontainer.slurm.records import Record

RECENT_DAYS = 7

Query = Callable[[str | None], list[Record]]
"""Takes the clusters to ask."""


@dataclass(frozen=True)
class JobList:
    jobs: list[list[Record]]
    """The latest first. Each is one record, or an array's in the order of their indexes."""
    no_answer: NoAnswer | None = None
    """Why some may be missing."""


def find(number: str, clusters: str | None = None) -> list[Record]:
    """Returns the records of the job with this id, or none if there is no such job.

    Each cluster counts its own ids. Of jobs that share one, this takes the user's latest.
    """
    result = _gather(
        lambda where: queries.in_queue(JobId(number, where)),
        lambda where: queries.in_accounting(JobId(number, where)),
        history.recall(number),
        clusters,
    )
    user = getpass.getuser()
    return max(result.jobs, key=lambda job: job[0].user == user, default=[])


def recent(clusters: str | None = None, days: int = RECENT_DAYS) -> JobList:
    """Returns the user's jobs that are in the queue, or were in the last days."""
    if not client.is_installed():
        raise Error(
            "sbatch is not on PATH, so there is no Slurm to ask for your jobs.",
            fix="run this on the cluster's login node. explain and report also take a log's path.",
        )
    return _gather(
        queries.mine_in_queue,
        lambda where: queries.mine_in_accounting(where, days),
        history.recall(days=days),
        clusters,
    )


def last(clusters: str | None = None) -> list[Record]:
    """Returns the user's last job. Interactive ones have no log, and are passed over."""
    result = recent(clusters)
    if result.no_answer:  # the true last job may be among those that are missing
        raise NoAnswer(
            "Slurm does not answer, so your last job is not known.",
            evidence=result.no_answer.evidence,
            fix="name the job or its log, or try again in a few minutes.",
        )
    jobs = result.jobs or recent(clusters, history.KEPT_DAYS).jobs
    if not jobs:
        raise Error(
            f"you have no job that is known from the last {history.KEPT_DAYS} days.",
            fix="name a job or its log.",
        )
    return next((job for job in jobs if queries.is_batch(job[0])), jobs[0])


def _gather(
    queue: Query, accounting: Query, recalled: list[Record], clusters: str | None
) -> JobList:
    """Merges what the queue, accounting and the history know.

    Raises NoAnswer only if a failed query leaves nothing to show.
    """
    queued, queue_error = _ask(queue, clusters or "all")
    if queue_error and not clusters:
        # Only slurmdbd knows clusters by name, and there may be none.
        queued, queue_error = _ask(queue, None)
    accounted, accounting_error = _ask(accounting, clusters or "all")
    if queue_error and not (clusters or accounted):
        raise queue_error
    own_cluster = client.setting("ClusterName")
    if queue_error and clusters and clusters == own_cluster:
        queued, queue_error = _ask(queue, None)
    if queue_error and clusters:
        _require_known(clusters, own_cluster, queue_error)
    no_answer = queue_error or accounting_error
    if no_answer and not (queued or accounted):
        raise no_answer

    def without_own_cluster(record: Record) -> Record:
        is_here = record.job.cluster in (None, own_cluster)
        return replace(record, job=JobId(record.job.number)) if is_here else record

    # Clusters that share a home folder need not know of each other.
    asked = {own_cluster, *(record.job.cluster for record in queued + accounted)}
    if clusters and clusters != "all":
        asked = set(clusters.split(","))
    recalled = [without_own_cluster(record) for record in recalled if record.job.cluster in asked]
    stored = {record.job: record for record in recalled}
    queued = list(map(without_own_cluster, queued))
    accounted = [_with_logs(r, stored.get(r.job)) for r in map(without_own_cluster, accounted)]
    if not accounted or client.version() < client.ACCOUNTS_FOR_LOGS:
        history.remember(queued, own_cluster)

    # The controller's word is the latest, but it forgets an array's elements one by one.
    jobs: dict[JobId, dict[int | None, Record]] = defaultdict(dict)
    # The history takes every job for ended, which is true only of those that the queue lacks.
    from_history = [] if queue_error else list(stored.values())
    for record in from_history + accounted + queued:
        known = jobs[record.array]
        if known and not record.may_be_same_job(next(iter(known.values()))):
            known.clear()  # the id has come round again
        known[record.index] = record
    ordered = [sorted(job.values(), key=lambda r: r.index or 0) for job in jobs.values()]
    return JobList(sorted(ordered, key=_submission_order, reverse=True), no_answer)


def _ask(query: Query, clusters: str | None) -> tuple[list[Record], NoAnswer | None]:
    """Runs a query. Returns its records, or none and the reason why Slurm did not answer."""
    try:
        return query(clusters), None
    except NoAnswer as error:
        return [], error


def _require_known(clusters: str, own_cluster: str | None, no_answer: NoAnswer) -> None:
    """Raises if Slurm did answer, and said that it has no such cluster."""
    result = client.run(
        "sacctmgr", "--noheader", "--parsable2", "list", "clusters", "format=cluster"
    )
    if not result.status:
        known = result.output.split()
    elif own_cluster and client.setting("AccountingStorageType") != "accounting_storage/slurmdbd":
        known = [own_cluster]
    else:
        return
    if unknown := [name for name in clusters.split(",") if name not in (*known, "all")]:
        raise UsageError(
            f"Slurm knows no cluster {unknown[0]!r}.",
            fix=f"give --clusters one of these, or leave it out: {', '.join(known)}",
        ) from no_answer


def _with_logs(record: Record, stored: Record | None) -> Record:
    """Returns accounting's record with the logs from the history.

    Before 24.05, accounting does not know the name that the user gave the log.
    """
    if not (stored and stored.log_names and stored.logs and record.log_names and record.logs):
        return record
    if not record.may_be_same_job(stored) or record.log_names.output or record.log_names.error:
        return record
    return replace(record, logs=stored.logs, log_names=stored.log_names)


def _submission_order(job: list[Record]) -> tuple[str, int]:
    """Returns a key that sorts jobs by when they were submitted.

    Slurm's times are in whole seconds, so the id breaks ties. It resets the time of an element that
    it requeues, so the earliest counts.
    """
    return min(record.submitted for record in job), int(re.split(r"\D", job[0].job.number)[0])
