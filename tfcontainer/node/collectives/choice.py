"""Chooses how workers exchange gradients: the fastest way that works for every one of them.

That is NCCL on the fast network, NCCL on sockets, or TensorFlow's own ring. Workers that chose
differently would wait for each other for ever.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable, Mapping, NamedTuple

from tfcontainer.diagnosis import allocation
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, warning
from tfcontainer.node.collectives import rehearsal
from tfcontainer.node.collectives.meeting import Meeting, NotMet, Workers, meet
from tfcontainer.node.collectives.rehearsal import Result
from tfcontainer.node.probes import fabric

REHEARSED = "TFCONTAINER_REHEARSED"
"""`nccl` or `ring`, where the job has chosen before its program started."""
SOCKETS = {"NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}
"""The first keeps NCCL off InfiniBand and RoCE, and the second off a plugin's network."""
MEETING_SECONDS = 180

Rehearse = Callable[[Mapping[str, str]], Result]
"""Takes variables to set for the rehearsal."""


class Choice(NamedTuple):
    uses_nccl: bool
    variables: Mapping[str, str]
    """The environment variables that NCCL needs, also in a program that calls it by itself."""
    report: Finding | str
    """The same on every worker, if they met."""


def has_whole_gpus() -> bool:
    """Whether the task's GPUs are whole ones. NCCL takes neither a share nor a MIG instance."""
    is_mig = "MIG-" in os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return not (is_mig or allocation.task(os.environ).shares_gpu)


def nccl_works(tf: Any) -> bool:
    """Whether this program's workers agree on NCCL. If it needs variables, this sets them."""
    workers, gpus = Workers.from_environment(), tf.config.get_visible_devices("GPU")
    is_split = any(len(tf.config.get_logical_device_configuration(gpu) or ()) > 1 for gpu in gpus)
    # In graph mode NCCL would also broadcast the variables, and it takes fewer types.
    if not workers or is_split or not has_whole_gpus() or not tf.executing_eagerly():
        return False
    if REHEARSED in os.environ:
        return os.environ[REHEARSED] == "nccl"
    indexes = [tf.config.list_physical_devices("GPU").index(gpu) for gpu in gpus]
    rehearse = functools.partial(rehearsal.rehearse, indexes)
    chosen = choose(workers, rehearse, has_fabric=fabric.is_present())
    if workers.rank == 0:
        print(chosen.report, file=sys.stderr, flush=True)
    if chosen.uses_nccl:
        os.environ.update(chosen.variables)
    return chosen.uses_nccl


def choose(
    workers: Workers, rehearse: Rehearse, *, has_fabric: bool, seconds: float = MEETING_SECONDS
) -> Choice:
    """Rehearses with the other workers, who must all call this, and returns their common choice.

    `has_fabric` is whether this node has a fast network that NCCL might take.
    """
    try:
        with meet(workers, seconds=seconds) as meeting:
            # The first worker answers once all have come, and it may have come last itself.
            any_fabric = any(meeting.exchange(has_fabric, seconds=2 * seconds))
            return _choose(meeting, rehearse, any_fabric and workers.are_on_several_nodes)
    except NotMet as error:
        summary = "The workers did not all meet to try NCCL, so gradients go over TCP."
        fix = (
            "If the job is slow: have every worker call training.strategy() first of all, on "
            "nodes of one kind."
        )
        report = warning(Cause.NCCL_SLOW_TRANSPORT, f"Because {error}.", summary=summary, fix=fix)
        return Choice(False, SOCKETS, report)


def _choose(meeting: Meeting, rehearse: Rehearse, has_fabric: bool) -> Choice:
    def rehearse_together(variables: Mapping[str, str]) -> tuple[list[str], str]:
        """Rehearses once. Returns the evidence of any failure, and the first worker's network."""
        longest = (rehearsal.STEPS + 1) * rehearsal.STEP_SECONDS
        results = [Result(*r) for r in meeting.exchange(rehearse(variables), seconds=longest)]
        failures = [(rank, result.failure) for rank, result in enumerate(results) if result.failure]
        if not failures:
            return [], results[0].network
        # The others fail in turn, so prefer a worker to which NCCL itself said something.
        rank, (how, *quoted) = max(failures, key=lambda pair: "NCCL WARN" in pair[1][-1])
        return [f"On worker {rank}, {how}", *quoted], ""

    evidence, network = rehearse_together({})
    if not evidence and has_fabric and network == "Socket":
        summary = "NCCL works, but uses plain sockets between nodes that have a faster network."
        return Choice(True, {}, warning(Cause.NCCL_SLOW_TRANSPORT, summary=summary))
    if not evidence:
        where = f", on its network {network}" if network else ""
        return Choice(True, {}, f"NCCL passed a rehearsal among the workers{where}.")
    if has_fabric and not rehearse_together(SOCKETS)[0]:
        summary = "NCCL failed a rehearsal on the fast network, so it uses plain sockets."
        fix = "The job goes on more slowly. Send this to your cluster's support."
        report = warning(Cause.NCCL_SLOW_TRANSPORT, *evidence, summary=summary, fix=fix)
        return Choice(True, SOCKETS, report)
    summary = "NCCL failed a rehearsal, so training.strategy() sends gradients over gRPC."
    fix = (
        "The job goes on more slowly. Send this to your cluster's support. To skip the "
        "rehearsal: export TFCONTAINER_COMMUNICATION=ring"
    )
    report = warning(Cause.NCCL_NETWORK_FAILURE, *evidence, summary=summary, fix=fix)
    return Choice(False, SOCKETS, report)
