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

from tfcontainer.training.keras3 import files, shares, steps


def adapt(strategy: Any) -> None:
    shares.adapt()
    steps.adapt(strategy)
    files.adapt(strategy)
