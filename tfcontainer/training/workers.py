"""Small exchanges among the workers that train one model. Each worker must make every call."""

from __future__ import annotations

import functools
import pickle
from typing import Any, Sequence

import numpy as np
import tensorflow as tf


@functools.lru_cache(maxsize=None)
def workers_of(strategy: Any) -> Workers:
    return Workers(strategy)


class Workers:
    """The processes of a strategy. Where there is only this one, TensorFlow is not used."""

    def __init__(self, strategy: Any) -> None:
        self.count, self.rank = 1, 0
        if strategy.num_replicas_in_sync > 1:
            self._own_replicas = len(strategy.extended.worker_devices)
            self.count = strategy.num_replicas_in_sync // self._own_replicas
        if self.count > 1:
            self.rank = strategy.extended._id_in_cluster

        def add_up(numbers: Any) -> Any:
            return strategy.reduce("SUM", strategy.run(tf.identity, args=(numbers,)), axis=None)

        self._add_up = tf.function(add_up, autograph=False)

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def table(self, row: Sequence[float]) -> Sequence[Sequence[float]]:
        """Returns every worker's row of numbers, the chief's first."""
        if self.count == 1:
            return [row]
        rows = np.zeros((self.count, len(row)))
        rows[self.rank] = row
        return list(self._sum(rows).tolist())

    def any(self, vote: bool) -> bool:
        return any(row[0] for row in self.table([vote]))

    def wait_for_all(self) -> None:
        self.table([0])

    def exchange(self, value: Any) -> list[Any]:
        """Returns every worker's value, the chief's first."""
        if self.count == 1:
            return [value]
        pickled = pickle.dumps(value)
        words = np.frombuffer(pickled + bytes(-len(pickled) % 4), np.uint32)
        ends = np.cumsum([int(row[0]) for row in self.table([len(words)])])
        # Each size of buffer costs a trace, so only powers of two are used.
        buffer = np.zeros(max(1024, 1 << int(ends[-1]).bit_length()))
        buffer[ends[self.rank] - len(words) : ends[self.rank]] = words
        parts = np.split(self._sum(buffer).astype(np.uint32), ends)[:-1]
        return [pickle.loads(part.tobytes()) for part in parts]

    def from_chief(self, value: Any) -> Any:
        return self.exchange(value if self.is_chief else None)[0]

    def _sum(self, numbers: Any) -> Any:
        """Sums in float64, which NCCL and the ring both take, and which holds 32 bits exactly."""
        try:
            return self._add_up(tf.constant(numbers, tf.float64)).numpy() / self._own_replicas
        except tf.errors.OpError as error:
            raise RuntimeError(
                "another worker has ended, or is at another place in the program. Every worker "
                "must make the same calls of fit, evaluate and predict: do not put them under "
                "is_chief()."
            ) from error
