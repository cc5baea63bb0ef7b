"""The backups of releases 85d2f33 and 99e5da3, which Keras's BackupAndRestore wrote."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfcontainer.training.messages import fail, not_restored, say

_MOST_CALLBACKS = 1000
_KERAS2_INDEX = ("chief/checkpoint", "checkpoint")


def is_backup(folder: Path) -> bool:
    return _is_of_keras3(folder) or any((folder / name).exists() for name in _KERAS2_INDEX)


def callback_number(backup: Path) -> int:
    """Returns which of its program's calls of requeue_callback wrote a backup, or else 0."""
    for number in range(_MOST_CALLBACKS):
        run = repr([sys.argv, os.environ.get("SLURM_ARRAY_TASK_ID"), number])
        if backup.name == f"backup-{hashlib.sha256(run.encode()).hexdigest()[:8]}":
            return number
    return 0


def restore(backup: Path, model: Any) -> None:
    """Has Keras load the weights and the optimizer, and start `fit` at the epoch after them."""
    is_keras3 = hasattr(model, "_initial_epoch")
    if is_keras3 != _is_of_keras3(backup):
        fail(
            f"{backup} is a backup of Keras {2 if is_keras3 else 3}, which this Keras cannot read.",
            "run the program with the image and TF_USE_LEGACY_KERAS that it had then.",
        )
    callbacks = tf.keras.callbacks
    if not hasattr(callbacks, "BackupAndRestore"):
        callbacks = callbacks.experimental  # before TensorFlow 2.8
    reader = callbacks.BackupAndRestore(str(backup))
    reader.set_model(model)
    try:
        reader.on_train_begin()
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        fail(f"cannot load {backup} into this model: {reason}", "name this model's own backup.")
    say(f"Resuming from {backup}.")
    not_restored(
        "the history, the order of the data, and what callbacks knew, such as the best value so "
        "far. An earlier release wrote this backup, and did not keep them."
    )


def forget(model: Any) -> None:
    """Keras would start the model's next fit at the same epoch."""
    for name in {"_initial_epoch", "_training_state"} & set(vars(model)):
        setattr(model, name, None)


def _is_of_keras3(folder: Path) -> bool:
    return (folder / "latest.weights.h5").exists()
