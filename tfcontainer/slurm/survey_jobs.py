"""Runs a survey's jobs: a short one on each of many nodes, a few at a time."""

import math
import os
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass

from tfcontainer.host import progress
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.slurm import client, errors, follow, interactive, options, records
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.nodes import Node
from tfcontainer.slurm.records import Record
from tfcontainer.slurm.submission import Submission

_TIME_LIMIT = "10"
_LEAST_PATIENCE_SECONDS = 1  # Slurm takes a moment to start a job even on an idle node
_OVERTIME_SECONDS = 300
_RESERVED_OPTIONS = ("job-name", "output", "error", "dependency")
_TOO_MANY_JOBS = re.compile(r"MaxSubmit|GrpSubmit")


@dataclass(frozen=True)
class NodeOutcome:
    """What became of one node's job: its record, or why there is none."""

    node: Node
    record: Record | None = None
    """Its job's, if that ran until it ended by itself or by the node's fault."""
    why_not: str = ""


@dataclass(frozen=True)
class _Queued:
    node: Node
    submission: Submission
    since: float


class SurveyJobs:
    def __init__(self, given: Mapping[str, str]) -> None:
        """Takes the user's options, which all the jobs share."""
        if clash := next((name for name in _RESERVED_OPTIONS if name in given), None):
            raise UsageError(
                f"--{clash} cannot be used here: a survey names, logs and starts its own jobs.",
                fix="leave it out.",
            )
        # The name finds a job even if Ctrl-C came before sbatch had told its id.
        self._name = f"survey-{secrets.token_hex(4)}"
        one_task = interactive.without_requeue(interactive.one_task(given))
        self.options = {"time": _TIME_LIMIT, **one_task, "job-name": self._name}

    def options_on(self, node: Node, *, output: str, error: str, gpus: str = "") -> dict[str, str]:
        """Returns the options of one node's job.

        `gpus`, as [TYPE:]COUNT, replaces what the user asked for.
        """
        chosen = {**self.options, "nodelist": node.name, "output": output, "error": error}
        if gpus:
            chosen = {
                name: text for name, text in chosen.items() if name not in options.GPU_REQUESTS
            }
            chosen["gpus"] = gpus
        if "partition" in chosen:
            chosen["partition"] = node.partition
        return chosen

    def run(
        self,
        nodes: Sequence[Node],
        submit: Callable[[Node], Submission],
        *,
        cluster: str | None,
        at_once: int,
        patience: float,
    ) -> Generator[NodeOutcome, None, None]:
        """Submits the jobs, and yields each node's outcome as it comes.

        A job that has not started in `patience` seconds is cancelled, as are all that remain when
        this generator is closed.
        """
        yield from (NodeOutcome(n, why_not=n.out_of_service) for n in nodes if n.out_of_service)
        in_service = (node for node in nodes if not node.out_of_service)
        waiting = deque(sorted(in_service, key=lambda node: not node.is_idle))
        queued: dict[str, _Queued] = {}
        refusals, to_try = 0, len(waiting)
        try:
            while waiting or queued:
                while waiting and len(queued) < at_once:
                    node = waiting.popleft()
                    try:
                        submission = submit(node)
                    except Error as error:
                        if queued and _TOO_MANY_JOBS.search(error.evidence):
                            waiting.appendleft(node)
                            at_once = len(queued)
                            break
                        refusals += 1
                        if refusals == to_try:  # so the fault is the request's
                            raise
                        yield NodeOutcome(node, why_not=error.summary.removesuffix("."))
                    else:
                        queued[submission.job.number] = _Queued(node, submission, time.monotonic())
                if queued:
                    yield from _take_next(queued, cluster, max(patience, _LEAST_PATIENCE_SECONDS))
        except BaseException:
            mine = f"--user={os.getuid()}", f"--name={self._name}"
            client.run("scancel", *client.on_clusters(cluster), *mine)
            raise


def _take_next(
    queued: dict[str, _Queued], cluster: str | None, patience: float
) -> list[NodeOutcome]:
    """Waits until some jobs have ended or are given up, and removes those from `queued`."""
    outcomes = []
    for answer in follow.poll(JobId(",".join(queued), cluster), progress.note):
        known = {record.job.number: record for record in answer}
        for number, job in list(queued.items()):
            logs = tuple(job.submission.log_paths)
            forgotten = Record(job=job.submission.job, state=records.UNKNOWN, logs=logs)
            record = known.get(number, forgotten)
            if outcome := _outcome(job, record, patience):
                if not record.ended:
                    client.run("scancel", *client.on_clusters(cluster), number)
                del queued[number]
                outcomes.append(outcome)
        if outcomes:
            break
    return outcomes


def _outcome(job: _Queued, record: Record, patience: float) -> NodeOutcome | None:
    """Returns what became of the job, or None if it is worth waiting for."""
    waited = time.monotonic() - job.since
    if record.state in ("CANCELLED", "PREEMPTED", "DEADLINE"):
        return NodeOutcome(job.node, why_not=f"its job was {record.state.lower()}")
    if record.ended:
        return NodeOutcome(job.node, record)
    if record.is_pending:
        if errors.never_starts(record.job, [record]) or errors.is_held(record):
            return NodeOutcome(job.node, why_not=f"its job could not start ({record.reason})")
        if waited > patience:
            return NodeOutcome(job.node, why_not=f"not free in time ({record.reason})")
    elif waited > patience + (record.time_limit or math.inf) + _OVERTIME_SECONDS:
        # A process that is stuck in the driver keeps its job from ever completing.
        if record.state == "COMPLETING":
            return NodeOutcome(job.node, record)
        return NodeOutcome(job.node, why_not=f"its job stayed {record.state.lower()}")
    return None
