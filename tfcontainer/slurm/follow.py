"""Follows a submitted job. `poll` is the one loop that asks Slurm again and again."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from tfcontainer.slurm import client, errors, options, queries, records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.queries import NoAnswer
from tfcontainer.slurm.records import Record
from tfcontainer.slurm.submission import Submission

_log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_ANSWERS_BEFORE_WARNING = 7  # they take about 5 s
_MOST_ACCOUNTING_TRIES = 30

Notify = Callable[[str], None]


def poll(
    job: JobId,
    notify: Notify,
    *,
    stop: Callable[[], bool] = lambda: False,
    outlast_outages: bool = True,
) -> Iterator[list[Record]]:
    """Yields the job's records, ever less often, since all users share the controller.

    Between queries it calls `stop` twice a second, and ends once that returns True.
    """
    pause, is_down = _TICK_SECONDS, False
    while True:
        try:
            queued = queries.in_queue(job)
        except NoAnswer as error:
            if not outlast_outages:
                raise
            if not is_down:
                notify(f"Slurm does not answer. Still waiting for job {job}.\n  {error.evidence}")
            is_down = True
            _log.info("Slurm does not answer; asking again in %.0f s", pause)
        else:
            if is_down:
                notify("Slurm answers again.")
            is_down = False
            yield queued
        for _ in range(round(pause / _TICK_SECONDS)):
            if stop():
                return
            time.sleep(_TICK_SECONDS)
        pause = min(pause * 1.2, _LONGEST_PAUSE_SECONDS)


def require_can_start(job: JobId, notify: Notify) -> None:
    """Raises an Error for a job that Slurm has accepted, but will never start."""
    try:
        for queued in islice(poll(job, notify, outlast_outages=False), _ANSWERS_BEFORE_WARNING):
            if problem := errors.never_starts(job, queued):
                raise problem
            # A newer Slurm judges the time limit only at its next round of scheduling.
            if not (queued and _is_too_long(queued[0])):
                return
    except NoAnswer:
        return  # the job is queued all the same
    notify("Its --time is beyond the partition's limit, so it starts only if your QOS lifts that.")


def _is_too_long(record: Record) -> bool:
    """Whether the job waits with a time limit that is above that of all its partitions."""
    if not (record.is_pending and record.time_limit):
        return False
    query = ["--noheader", f"--partition={','.join(record.partitions)}", "--format=limit=%l"]
    result = client.run("sinfo", *client.on_clusters(record.job.cluster), *query)
    limits = [options.seconds(text) for text in re.findall(r"(?<!\S)limit=(\S*)", result.output)]
    return bool(limits) and all(limit and limit < record.time_limit for limit in limits)


def wait(submission: Submission, notify: Notify) -> list[Record]:
    """Waits for a job that was just submitted, and returns how each element ended."""
    job, told = submission.job, set()
    elements = []
    for index in submission.array_indexes:
        element = JobId(f"{job.number}_{index}", job.cluster)
        elements.append(Record(job=element, index=index, state="PENDING"))

    def tell_news(queued: list[Record]) -> None:
        for news in _news(job, queued):
            if news not in told:
                told.add(news)
                notify(news)

    elements = elements or [Record(job=job, state="PENDING")]
    return until_ended(job, elements, notify, on_answer=tell_news)


def until_ended(
    job: JobId,
    elements: Sequence[Record],
    notify: Notify,
    *,
    on_answer: Callable[[list[Record]], None] = lambda queued: None,
    on_tick: Callable[[list[Record]], object] = lambda latest: None,
) -> list[Record]:
    """Waits for the job's elements, and returns how each ended."""
    # Slurm forgets an element minutes after it ends, which may be long before the last does.
    # So keep the last that was seen of each, by its index. A plain job's index is None.
    latest = {element.index: element for element in elements}
    accounting_tries = 0

    def tick() -> bool:
        on_tick(list(latest.values()))
        return False

    for queued in poll(job, notify, stop=tick):
        latest |= {record.index: record for record in queued}
        on_answer(queued)
        if problem := errors.never_starts(job, queued):
            raise problem
        if not all(record.ended for record in queued):
            continue
        if all(record.ended for record in latest.values()):
            break
        accounting_tries += 1
        if _add_forgotten(job, latest) or accounting_tries > _MOST_ACCOUNTING_TRIES:
            break
    return [_ending(latest[element.index]) for element in elements]


def until(job: JobId, is_ready: Callable[[], bool], notify: Notify) -> bool:
    """Waits until the job runs and `is_ready()`, and reports its progress.

    Returns False if the job ends first.
    """
    told, may_be_running = "", True

    def is_serving() -> bool:
        return may_be_running and is_ready()

    for queued in poll(job, notify, stop=is_serving):
        if all(record.ended for record in queued):
            return False
        if problem := errors.never_starts(job, queued):
            raise problem
        may_be_running = queued[0].state == "RUNNING"
        if (news := _progress(queued[0])) != told:
            notify(news)
            told = news
    return True


def _progress(record: Record) -> str:
    if not record.is_pending:
        return f"Job {record.job} is {record.state.lower()}."
    if record.reason == "None":  # the scheduler has not looked at it yet
        return f"Job {record.job} is queued."
    return f"Job {record.job} is queued ({record.reason}). {errors.advice_for_waiting(record)}"


def _add_forgotten(job: JobId, latest: dict[int | None, Record]) -> bool:
    """Adds, from accounting, the endings that the controller has forgotten.

    Returns False if accounting is behind or down.
    """
    try:
        accounted = queries.in_accounting(job)
    except NoAnswer as error:
        _log.info("accounting does not answer: %s", error.evidence)
        return False
    is_complete = True
    for record in accounted:
        if record.index in latest and latest[record.index].ended:
            continue
        latest[record.index] = record
        is_complete = is_complete and record.ended
    return is_complete


def _news(job: JobId, queued: list[Record]) -> Iterator[str]:
    """Yields the notices for someone who waits: that the job was requeued, or is held."""
    for record in queued:
        if record.restarts:
            yield f"Job {record.job} was requeued: this is restart {record.restarts}."
        if record.is_pending and errors.is_held(record):
            advice = errors.advice_for_waiting(replace(record, job=job))  # once for a whole array
            yield f"Job {job} is held ({record.reason}). {advice}"


def _ending(last: Record) -> Record:
    """Returns the element's last record, or an UNKNOWN one if its end was not seen.

    An element that was cancelled while it waited leaves no record, and must not count as a success.
    """
    return last if last.ended else replace(last, state=records.UNKNOWN, status=0, signal=0)
