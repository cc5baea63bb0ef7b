"""Chooses how workers exchange gradients: the fastest way that works for every one of them.

That is NCCL as it is set, NCCL on sockets or through main memory, or TensorFlow's own ring. Workers
that chose differently would wait for each other for ever. A rehearsal is two sums through NCCL. It
runs in child processes, since NCCL can hang or abort.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import tempfile
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from tfcontainer.diagnosis import allocation
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, warning
from tfcontainer.node import isolation
from tfcontainer.node.collectives.rendezvous import Rendezvous, RendezvousError, Workers
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes import fabric
from tfcontainer.node.probes.files import read_text

REHEARSED = "TFCONTAINER_REHEARSED"
"""`nccl` or `ring`, where the job has chosen before its program started."""
SOCKETS = {"NCCL_IB_DISABLE": "1", "NCCL_NET": "Socket"}
"""The first keeps NCCL off InfiniBand and RoCE, and the second off a plugin's network."""
NO_PEER_TO_PEER = {"NCCL_P2P_DISABLE": "1"}
"""Has a node's GPUs send through main memory. With IOMMU or ACS on, a direct transfer may hang."""
_RENDEZVOUS_SECONDS = 180
_STEP_SECONDS = 120
_STEPS = 6
"""The number of steps in `_probe`, and one for starting Python."""
_SIZES = (4, 1 << 22)  # NCCL connects a tree for small sums, and a ring for large ones


class Result(NamedTuple):
    failure: list[str]
    """How it failed, and NCCL's or TensorFlow's words. Empty if it passed."""
    network: str = ""
    """As NCCL names it: IB, Socket or a plugin's name. Empty if it did not say."""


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
    rehearse_here = functools.partial(rehearse, indexes)
    chosen = choose(workers, rehearse_here, has_fabric=fabric.is_present(), gpus=len(gpus))
    if workers.rank == 0:
        print(chosen.report, file=sys.stderr, flush=True)
    if chosen.uses_nccl:
        os.environ.update(chosen.variables)
    return chosen.uses_nccl


def choose(
    workers: Workers,
    rehearse: Rehearse,
    *,
    has_fabric: bool,
    gpus: int = 1,
    seconds: float = _RENDEZVOUS_SECONDS,
) -> Choice:
    """Rehearses with the other workers, who must all call this, and returns their common choice.

    `has_fabric` is whether this node has a fast network that NCCL might take, and `gpus` is how
    many this worker has.
    """
    try:
        with contextlib.closing(Rendezvous(workers)) as rendezvous:
            rendezvous.connect(seconds=seconds)
            # The first worker answers once all have come, and it may have come last itself.
            any_fabric = any(rendezvous.exchange(has_fabric, seconds=2 * seconds))
            any_fabric = any_fabric and workers.are_on_several_nodes
            most_gpus = max(rendezvous.exchange(gpus, seconds=seconds))
            return _choose(rendezvous, rehearse, any_fabric, most_gpus > 1 or workers.share_a_node)
    except RendezvousError as error:
        summary = "The workers did not all meet to try NCCL, so gradients go over TCP."
        fix = (
            "If the job is slow: have every worker call training.strategy() first of all, on "
            "nodes of one kind."
        )
        report = warning(Cause.NCCL_SLOW_TRANSPORT, f"Because {error}.", summary=summary, fix=fix)
        return Choice(False, SOCKETS, report)


def _choose(
    rendezvous: Rendezvous, rehearse: Rehearse, has_fabric: bool, has_peers: bool
) -> Choice:
    """`has_peers` is whether some node has several of the GPUs."""

    def rehearse_together(variables: Mapping[str, str]) -> tuple[list[str], str]:
        """Rehearses once. Returns the evidence of any failure, and the first worker's network."""
        longest = (_STEPS + 1) * _STEP_SECONDS
        results = [Result(*r) for r in rendezvous.exchange(rehearse(variables), seconds=longest)]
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
    if has_peers and not rehearse_together(NO_PEER_TO_PEER)[0]:
        return Choice(True, NO_PEER_TO_PEER, _went_on_without_peer_to_peer(evidence))
    summary = "NCCL failed a rehearsal, so training.strategy() sends gradients over gRPC."
    fix = (
        "The job goes on more slowly. Send this to your cluster's support. To skip the "
        "rehearsal: export TFCONTAINER_COMMUNICATION=ring"
    )
    report = warning(Cause.NCCL_NETWORK_FAILURE, *evidence, summary=summary, fix=fix)
    return Choice(False, SOCKETS, report)


def choose_for_one_task(rehearse: Rehearse) -> Choice:
    """Rehearses among the GPUs of a job's only task."""
    failure = rehearse({}).failure
    if not failure:
        return Choice(True, {}, "NCCL passed a rehearsal among the GPUs.")
    evidence = [f"In a sum across the GPUs, {failure[0]}", *failure[1:]]
    if not rehearse(NO_PEER_TO_PEER).failure:
        return Choice(True, NO_PEER_TO_PEER, _went_on_without_peer_to_peer(evidence))
    summary = "NCCL failed a rehearsal among the GPUs, so training.strategy() does without it."
    fix = (
        "The job goes on more slowly. Send this to your cluster's support. A MirroredStrategy of "
        "your own needs cross_device_ops=tf.distribute.ReductionToOneDevice()."
    )
    report = warning(Cause.NCCL_PEER_TO_PEER, *evidence, summary=summary, fix=fix)
    return Choice(False, {"TFCONTAINER_COMMUNICATION": "ring"}, report)


def _went_on_without_peer_to_peer(evidence: list[str]) -> Finding:
    fix = (
        "The job goes on more slowly, with NCCL_P2P_DISABLE=1. Send this to your cluster's support."
    )
    return warning(Cause.NCCL_PEER_TO_PEER, *evidence, fix=fix)


def rehearse(
    gpus: list[int] | None,
    variables: Mapping[str, str],
    *,
    alone: bool = False,
    python: str | None = None,
) -> Result:
    """Tries NCCL with these variables set, on the GPUs with these indexes, or on all if None.

    Every worker must call this at about the same time, unless the task is to try its GPUs `alone`.
    """
    with contextlib.ExitStack() as to_remove:
        try:
            log = to_remove.enter_context(tempfile.NamedTemporaryFile()).name
        except OSError:  # with nowhere to write, go without NCCL's words
            log = os.devnull
        log_settings = {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,NET",
            "NCCL_DEBUG_FILE": log,
        }
        arguments = gpus, {**variables, **log_settings}, alone
        outcome = isolation.run(_probe, *arguments, timeout=_STEP_SECONDS, python=python)
        nccl_log = read_text(log)
    if outcome.result:
        network = re.search(r"NCCL INFO Using network (.+)", nccl_log)
        return Result([], network[1].strip() if network else "")
    if not outcome.failure:
        return Result(["the sum is wrong."])
    quoted = list(dict.fromkeys(re.findall(r"NCCL WARN .*", nccl_log)))[:2] or outcome.output[-1:]
    return Result([f"while {outcome.failure.step}, it {outcome.failure.outcome}.", *quoted])


def nccl_strategy(tf: Any) -> Any:
    """Returns a multi-worker strategy that uses NCCL. This needs TensorFlow 2.4.

    Left to itself, TensorFlow would use its own ring over gRPC.
    """
    experimental = tf.distribute.experimental
    options = experimental.CommunicationOptions(
        implementation=experimental.CommunicationImplementation.NCCL
    )
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)


def has_nccl_strategy(tf: Any) -> bool:
    return hasattr(tf.distribute.experimental, "CommunicationOptions")


def _probe(gpus: list[int] | None, variables: dict[str, str], alone: bool) -> Iterator[Step | bool]:
    """Yields whether the sums are right."""
    os.environ.update(variables, NO_GCE_CHECK="true", TF_FORCE_GPU_ALLOW_GROWTH="true")
    if alone:
        os.environ.pop("TF_CONFIG", None)
    yield Step("importing TensorFlow")
    import tensorflow as tf

    if not (alone or has_nccl_strategy(tf)):
        raise NotImplementedError("a rehearsal needs TensorFlow 2.4")
    present = tf.config.experimental.list_physical_devices("GPU")
    if gpus is not None:
        tf.config.set_visible_devices([present[index] for index in gpus], "GPU")
    elif not present:
        raise RuntimeError("TensorFlow lists no GPU")  # on the CPU, it would pass without NCCL
    yield Step("connecting the GPUs" if alone else "connecting the workers")
    if not tf.executing_eagerly():
        tf.compat.v1.enable_eager_execution()
    strategy = tf.distribute.MirroredStrategy() if alone else nccl_strategy(tf)
    expected = sum(range(strategy.num_replicas_in_sync + 1))
    are_right = []
    for size in _SIZES:
        yield Step(f"adding up {4 * size} bytes through NCCL")
        are_right += [(total == expected).all() for total in _add_up(tf, strategy, size)]
    if alone:
        yield all(are_right)
        return
    # With several GPUs, this is added up on the CPU. TensorFlow 2.4 crashes if NCCL is given that.
    strategy.reduce("SUM", tf.constant(1.0), axis=None).numpy()
    yield all(are_right)
    # A worker that left now would take down those that have not reported yet.
    yield Step("waiting for the other workers")
    _add_up(tf, strategy, _SIZES[0])


def _add_up(tf: Any, strategy: Any, size: int) -> list[Any]:
    """Adds up an array from each replica, filled with its number from 1. Returns the local results.

    Each sum has a graph of its own, since TensorFlow joins those of one graph into one.
    """

    def on_replica() -> Any:
        context = tf.distribute.get_replica_context()
        own = tf.cast(context.replica_id_in_sync_group, tf.float32) + 1
        return context.all_reduce("SUM", tf.fill([size], own))

    run = getattr(strategy, "run", None) or strategy.experimental_run_v2  # before TensorFlow 2.2
    totals = tf.function(lambda: run(on_replica), autograph=False)()
    return [total.numpy() for total in strategy.experimental_local_results(totals)]
