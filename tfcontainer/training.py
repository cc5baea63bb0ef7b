"""For training programs: the strategy that fits the job, and stopping before its time limit.

from tfcontainer import training

with training.strategy().scope():
    model = ...
model.fit(..., callbacks=[training.requeue_callback("checkpoints")])
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import itertools
import json
import os
import sys
import time
from typing import Any

__all__ = ["REQUEUE_STATUS", "is_chief", "requeue_callback", "stop_requested", "strategy"]

REQUEUE_STATUS = 75
"""After `stop_requested()`, a program that has saved its state exits with this, to be requeued."""

_COMMUNICATIONS = ("auto", "nccl", "ring")
# MPI's come first: under mpirun, Slurm's is the rank of the node's daemon.
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_CALLBACK_NUMBERS = itertools.count()
_STRATEGIES: dict[str, Any] = {}
"""Empty, or the one strategy that was made, under the communication that was asked for."""


def strategy(communication: str | None = None) -> Any:
    """Returns the `tf.distribute` strategy for this job's tasks and GPUs.

    Call it before any other use of TensorFlow: workers cannot be connected afterwards. Later calls
    return the same strategy.

    `communication` defaults to $TFCONTAINER_COMMUNICATION, or else "auto". With that, workers that
    have whole GPUs use NCCL if it passes a rehearsal. "nccl" uses it untried, and "ring" never.
    """
    wanted = (communication or os.environ.get("TFCONTAINER_COMMUNICATION") or "auto").lower()
    if wanted not in _COMMUNICATIONS:
        name = "communication" if communication else "TFCONTAINER_COMMUNICATION"
        raise ValueError(f"{name} cannot be {wanted!r}. Choose from {', '.join(_COMMUNICATIONS)}.")
    if not _STRATEGIES:
        _STRATEGIES[wanted] = _new_strategy(wanted)
    ((earlier, existing),) = _STRATEGIES.items()
    if communication and wanted != earlier:
        raise ValueError(f"the strategy has been made already, with communication={earlier!r}.")
    return existing


def _new_strategy(communication: str) -> Any:
    import tensorflow as tf

    from tfcontainer.node.collectives import rehearsal

    gpus = tf.config.experimental.get_visible_devices("GPU")
    if _worker_count() <= 1:
        if len(gpus) <= 1:
            return tf.distribute.get_strategy()
        if communication == "ring":
            return tf.distribute.MirroredStrategy(None, tf.distribute.ReductionToOneDevice())
        return tf.distribute.MirroredStrategy()  # it uses NCCL by default
    if not rehearsal.has_nccl_strategy(tf):  # before TensorFlow 2.4
        older = tf.distribute.experimental
        name = "NCCL" if gpus and communication == "nccl" else "AUTO"
        return older.MultiWorkerMirroredStrategy(older.CollectiveCommunication[name])
    if gpus and communication == "nccl":
        return rehearsal.nccl_strategy(tf)
    if gpus and communication == "auto" and rehearsal.nccl_works(tf):
        return rehearsal.nccl_strategy(tf)
    return tf.distribute.MultiWorkerMirroredStrategy()


def is_chief() -> bool:
    """Whether this is the task that should write results: the first, or the only one."""
    config = _tf_config()
    if "task" in config:
        first = "chief" if "chief" in config.get("cluster", {}) else "worker"
        return (
            config["task"].get("type", first) == first and int(config["task"].get("index", 0)) == 0
        )
    return next((os.environ[name] for name in _RANKS if name in os.environ), "0") == "0"


def stop_requested() -> bool:
    """Whether a job with --requeue is near its time limit.

    Workers vote, so that all stop at the same step. Each must therefore call this equally often.
    """
    return _any_worker(os.path.exists(os.environ.get("TFCONTAINER_STOP_FILE", "")))


def requeue_callback(folder: str | os.PathLike[str]) -> Any:
    """Returns a Keras callback that saves each epoch in `folder`, and resumes from there.

    Near the time limit, it ends the program with REQUEUE_STATUS. When training finishes, its backup
    is deleted.
    """
    import tensorflow as tf

    callbacks = tf.keras.callbacks
    if not hasattr(callbacks, "BackupAndRestore"):
        callbacks = callbacks.experimental  # before TensorFlow 2.8
    base = callbacks.BackupAndRestore
    # Keras deletes this whole folder at the end, and resumes from whatever is in it. So each
    # command line, element of an array and call has its own.
    run = repr([sys.argv, os.environ.get("SLURM_ARRAY_TASK_ID"), next(_CALLBACK_NUMBERS)])
    backup = os.path.join(folder, f"backup-{hashlib.sha256(run.encode()).hexdigest()[:8]}")
    if os.path.isdir(backup):
        print(f"Resuming from {backup}.", flush=True)
    # A second copy survives a kill in the middle of saving.
    can_keep_two = "double_checkpoint" in inspect.signature(base.__init__).parameters
    options = {"double_checkpoint": True} if can_keep_two else {}
    return type("RequeueCallback", (_StopNearTimeLimit, base), {})(backup, **options)


class _StopNearTimeLimit:
    """A mixin for Keras's BackupAndRestore, which saves and exits when a stop is requested.

    It calls sys.exit, because setting `stop_training` would make Keras delete the backup.
    """

    _epoch = 0
    _asked_at: float | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._keras().on_epoch_begin(epoch, logs)
        self._epoch = epoch
        # Exit here, not in on_epoch_end, so that the other callbacks see the last epoch's end.
        if self._asked_at is not None:
            self._exit()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._keras().on_train_batch_end(batch, logs)
        if self._asked_at is None and stop_requested():
            self._asked_at = time.monotonic()
        if self._asked_at is None:
            return
        # An epoch's end is the only place to resume from exactly, so it is worth a wait.
        longest_wait = float(os.environ.get("TFCONTAINER_STOP_MARGIN", "0")) / 2
        if _any_worker(time.monotonic() - self._asked_at > longest_wait):
            # Save as if the previous epoch had just ended, so that this one is repeated. Keras 2
            # records the number in on_epoch_begin, and Keras 3 in on_epoch_end.
            self._keras().on_epoch_begin(self._epoch - 1)
            self._keras().on_epoch_end(self._epoch - 1)
            self._exit()

    def _implements_train_batch_hooks(self) -> bool:
        return True  # Keras 2 asks, and its BackupAndRestore would say no

    def _keras(self) -> Any:
        """Returns Keras's callback, which comes after this class and is not imported here."""
        return super()

    def _exit(self) -> None:
        print(f"\nTime is nearly up. Saved, to resume at epoch {self._epoch + 1}.", flush=True)
        sys.exit(REQUEUE_STATUS)


def _tf_config() -> dict[str, Any]:
    return dict(json.loads(os.environ.get("TF_CONFIG") or "{}"))


def _worker_count() -> int:
    return sum(map(len, _tf_config().get("cluster", {}).values()))


def _any_worker(vote: bool) -> bool:
    """Whether any worker votes yes. Every worker must call this."""
    if _worker_count() <= 1 or "TFCONTAINER_STOP_FILE" not in os.environ:
        return vote
    import tensorflow as tf

    return bool(_vote_counter()(tf.constant(float(vote))) > 0)


@functools.lru_cache(maxsize=None)
def _vote_counter() -> Any:
    """Returns a tf.function that adds up one number from each worker."""
    import tensorflow as tf

    def count(vote: Any) -> Any:
        return strategy().reduce("SUM", strategy().run(tf.identity, args=(vote,)), axis=None)

    return tf.function(count, autograph=False)
