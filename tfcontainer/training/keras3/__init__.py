"""Makes Keras 3 train on several workers as it does in one process.

Keras's own steps fail there, and would differ from one process if they ran: they weigh the parts
of an uneven batch alike, clip each part's gradient, and normalise each part by itself. So a model
that is made under `training.strategy()` gets these in their place. Other models are left alone.

    batches   every worker has each whole batch, and it is the same one
    steps     each replica computes on its share of the batch
    shares    losses, gradients, normalisation and dropout allow for the other shares
    files     workers do not write into each other's files
"""

from __future__ import annotations

from typing import Any

import keras

from tfcontainer.training.keras3.patching import Function, is_made_under, replaces


def adapt(strategy: Any) -> None:
    try:
        from tfcontainer.training.keras3 import files, shares, steps

        shares.adapt()
        steps.adapt(strategy)
        files.adapt(strategy)
    except (ImportError, AttributeError):  # this Keras lacks a part that is replaced
        _refuse(strategy)


def _refuse(strategy: Any) -> None:
    """A program's own training loop still works."""

    def refuse(original: Function, model: Any, *arguments: Any, **options: Any) -> Any:
        if is_made_under(strategy, model):
            raise ValueError(
                f"Keras {keras.__version__} cannot train on several workers. Build the image with "
                "the stack's own Keras, or use Keras 2: --env TF_USE_LEGACY_KERAS=1."
            )
        return original(model, *arguments, **options)

    for name in ("fit", "evaluate", "predict"):
        replaces(keras.Model, name)(refuse)
