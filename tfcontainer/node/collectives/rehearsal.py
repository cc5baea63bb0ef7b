"""Chooses how workers exchange gradients: the fastest way that works for every one of them.

That is NCCL on the fast network, NCCL on sockets, or TensorFlow's own ring. Workers that chose
differently would wait for each other for ever. A rehearsal is one all-reduce through NCCL. It runs
in child processes, since NCCL can hang or abort.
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
_RENDEZVOUS_SECONDS = 180


_STEP_SECONDS = 120
_STEPS = 5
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
    chosen = choose(workers, functools.partial(rehearse, indexes), has_fabric=fabric.is_present())
    if workers.rank == 0:
        print(chosen.report, file=sys.stderr, flush=True)
    if chosen.uses_nccl:
        os.environ.update(chosen.variables)
    return chosen.uses_nccl


def choose(
    workers: Workers, rehearse: Rehearse, *, has_fabric: bool, seconds: float = _RENDEZVOUS_SECONDS
) -> Choice:
    """Rehearses with the other workers, who must all call this, and returns their common choice.

    `has_fabric` is whether this node has a fast network that NCCL might take.
    """
    try:
        with contextlib.closing(Rendezvous(workers)) as rendezvous:
            rendezvous.connect(seconds=seconds)
            # The first worker answers once all have come, and it may have come last itself.
            any_fabric = any(rendezvous.exchange(has_fabric, seconds=2 * seconds))
            return _choose(rendezvous, rehearse, any_fabric and workers.are_on_several_nodes)
    except RendezvousError as error:
        summary = "The workers did not all meet to try NCCL, so gradients go over TCP."
        fix = (
            "If the job is slow: have every worker call training.strategy() first of all, on "
            "nodes of one kind."
        )
        report = warning(Cause.NCCL_SLOW_TRANSPORT, f"Because {error}.", summary=summary, fix=fix)
        return Choice(False, SOCKETS, report)


def _choose(rendezvous: Rendezvous, rehearse: Rehearse, has_fabric: bool) -> Choice:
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
    summary = "NCCL failed a rehearsal, so training.strategy() sends gradients over gRPC."
    fix = (
        "The job goes on more slowly. Send this to your cluster's support. To skip the "
        "rehearsal: export TFCONTAINER_COMMUNICATION=ring"
    )
    report = warning(Cause.NCCL_NETWORK_FAILURE, *evidence, summary=summary, fix=fix)
    return Choice(False, SOCKETS, report)


def rehearse(gpus: list[int] | None, variables: Mapping[str, str]) -> Result:
    """Tries NCCL with these variables set, on the GPUs with these indexes, or on all if None.

    Every worker must call this at about the same time.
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
        outcome = isolation.run(_probe, gpus, {**variables, **log_settings}, timeout=_STEP_SECONDS)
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


def _probe(gpus: list[int] | None, variables: dict[str, str]) -> Iterator[Step | bool]:
    """Yields whether the sums are right."""
    os.environ.update(variables, NO_GCE_CHECK="true", TF_FORCE_GPU_ALLOW_GROWTH="true")
    yield Step("importing TensorFlow")
    import tensorflow as tf

    if not has_nccl_strategy(tf):
        raise NotImplementedError("a rehearsal needs TensorFlow 2.4")
    present = tf.config.list_physical_devices("GPU")
    if gpus is not None:
        tf.config.set_visible_devices([present[index] for index in gpus], "GPU")
    elif not present:
        raise RuntimeError("TensorFlow lists no GPU")  # on the CPU, it would pass without NCCL
    yield Step("connecting the workers")
    strategy = nccl_strategy(tf)

    def add_up() -> Any:
        context = tf.distribute.get_replica_context()
        own = tf.cast(context.replica_id_in_sync_group, tf.float32) + 1
        return context.all_reduce("SUM", [tf.fill([size], own) for size in _SIZES])

    run = tf.function(lambda: strategy.run(add_up), autograph=False)
    yield Step("adding up through NCCL")
    sums = tf.nest.flatten(strategy.experimental_local_results(run()))
    # With several GPUs, this is added up on the CPU. TensorFlow 2.4 crashes if NCCL is given that.
    strategy.reduce("SUM", tf.constant(1.0), axis=None).numpy()
    expected = sum(range(strategy.num_replicas_in_sync + 1))
    yield all((total.numpy() == expected).all() for total in sums)
    # A worker that left now would take down those that have not reported yet.
    yield Step("waiting for the other workers")
    tf.nest.flatten(strategy.experimental_local_results(run()))[0].numpy()
