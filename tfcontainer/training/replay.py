"""Brings a `fit` back to its place in the data, by running Keras's own loop without training.

Shuffles, generators and random augmentations keep their state where it cannot be saved. So the
epochs that are done are read again, which leaves each as an unbroken run had it. That takes
limited time: after it, whole epochs pass unread.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Callable

import tensorflow as tf

from tfcontainer.diagnosis import allocation
from tfcontainer.training.messages import fail, listed, not_restored

_VARIABLE = "TFCONTAINER_REPLAY_SECONDS"
_MOST_SECONDS = 600
# Roughly what Keras's loop takes, with nothing read.
_EMPTY_EPOCH_SECONDS, _EMPTY_STEP_SECONDS = 0.02, 0.00005
_STATEFUL_RANDOM_OPS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")


@dataclass
class Position:
    """How far a fit has come. A step is one call of the model's `train_function`."""

    first_epoch: int
    steps: list[int] = field(default_factory=list)
    """How many each whole epoch had."""
    steps_into_epoch: int = 0
    is_finished: bool = False
    was_stopped: bool = False
    """A callback ended it early."""

    @property
    def next_epoch(self) -> int:
        """The first that is not whole, counted from 0."""
        return self.first_epoch + len(self.steps)

    @property
    def has_begun(self) -> bool:
        return bool(self.steps or self.steps_into_epoch)

    def end_epoch(self) -> None:
        self.steps.append(self.steps_into_epoch)
        self.steps_into_epoch = 0


def allowed_seconds() -> float:
    """Returns how long this job may spend on reading data again."""
    if os.environ.get(_VARIABLE):
        try:
            return float(os.environ[_VARIABLE])
        except ValueError:
            fail(f"{_VARIABLE} is {os.environ[_VARIABLE]!r}.", "set it to a number of seconds.")
    end = allocation.task(os.environ).end_time
    return min(_MOST_SECONDS, (end - time.time()) / 4) if end else _MOST_SECONDS


class Replay:
    """Stands in for a model's steps, until `end`. The caller follows Keras's loop and its hooks."""

    def __init__(self, model: Any, target: Position, logs: Any, seconds: float) -> None:
        self.target = target
        self._model, self._logs = model, logs
        self._seconds, self._began = seconds, time.monotonic()
        self._is_reading = True
        self._is_built = False
        self._epoch = self._step = 0
        self._epoch_began, self._epoch_seconds = self._began, [0.0]
        self._train_function = model.train_function
        self._replaced: dict[str, Any] = {}
        self._start_at(self._first_epoch())
        if isinstance(model.train_function, Switch):
            self._train_function = model.train_function.function
            model.train_function.function = self._train
        else:
            self._replace("train_function", self._train)
        self._replace("test_function", self._test)
        self._replace("evaluate", self._evaluate(model.evaluate))

    def end(self) -> None:
        if isinstance(self._model.train_function, Switch):
            self._model.train_function.function = self._train_function
        for name, value in self._replaced.items():
            del vars(self._model)[name]
            vars(self._model).update(value)

    def begin_epoch(self, epoch: int) -> None:
        self._epoch, self._step = epoch, 0
        now = time.monotonic()
        self._epoch_seconds.append(now - self._epoch_began)
        self._epoch_began = now

    def end_step(self) -> bool:
        """Returns whether this was the step at which the fit stopped in mid-epoch."""
        self._step += 1
        return self._is_in_last_part and self._step >= self.target.steps_into_epoch

    def is_last_epoch(self) -> bool:
        return self._epoch >= self.target.next_epoch - (not self.target.steps_into_epoch)

    def is_too_slow(self) -> bool:
        """Whether the time is used up, or will be. The first epoch may have filled a cache."""
        remaining = max(self.target.next_epoch - self._epoch - 1, 0)
        to_come = remaining * self._epoch_seconds[-1] if len(self._epoch_seconds) > 3 else 0
        return time.monotonic() - self._began + to_come > self._seconds

    def stop_reading(self) -> None:
        if self._is_reading and not self._is_in_last_part:
            self._is_reading = False
            self._say_unread()

    @property
    def _is_in_last_part(self) -> bool:
        """Whether this is the epoch that was cut short. It is read, however long that takes."""
        return self._epoch >= self.target.next_epoch

    def _first_epoch(self) -> int:
        """Leaves out the epochs that there is no time even to pass."""
        epoch, seconds = self.target.next_epoch, 0.0
        for steps in reversed(self.target.steps):
            seconds += _EMPTY_EPOCH_SECONDS + steps * _EMPTY_STEP_SECONDS
            if seconds > self._seconds and epoch < self.target.next_epoch:
                self._say_unread()
                break
            epoch -= 1
        return epoch

    def _start_at(self, epoch: int) -> None:
        if hasattr(self._model, "_initial_epoch"):
            self._replace("_initial_epoch", epoch)
        else:  # Keras 2 asks the first until 2.9, and then the second
            self._replace("_maybe_load_initial_epoch_from_ckpt", lambda *_: epoch)
            self._replace("_maybe_load_initial_counters_from_ckpt", lambda *_: (epoch, 0))

    def _say_unread(self) -> None:
        not_restored(
            "the place in the data, which takes too long to read again. Its order may differ from "
            f"an unbroken run's. {_VARIABLE} allows more time."
        )

    def _replace(self, name: str, value: Any) -> None:
        attributes = vars(self._model)
        self._replaced[name] = {name: attributes[name]} if name in attributes else {}
        attributes[name] = value

    def _train(self, iterator: Any) -> Any:
        if not self._is_built:
            # Only a real step is sure to make every variable. Restoring them undoes it.
            known = _function_names()
            self._train_function(iterator)
            self._is_built = True
            _name_stateful_random_ops(_function_names() - known)
        elif self._is_reading or self._is_in_last_part:
            self._read(iterator)
        elif self._step >= self.target.steps[self._epoch - self.target.first_epoch]:
            raise StopIteration  # as data of unknown length did here
        return self._logs

    def _test(self, iterator: Any) -> Any:
        self._read(iterator)
        return {}

    def _evaluate(self, evaluate: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **options: evaluate(*args, **options) if self._is_reading else {}

    def _read(self, iterator: Any) -> None:
        """Takes the batches of one step."""
        variable = getattr(self._model, "_steps_per_execution", None)  # Keras 2's
        if variable is None:
            batches = getattr(self._model, "steps_per_execution", None) or 1
        else:
            batches = variable.numpy()
        next(iterator)
        with suppress(StopIteration):
            for _ in range(int(batches) - 1):
                next(iterator)


class Switch:
    """Calls a function that can be changed later.

    TensorFlow 2.3 takes the model's `train_function` before it calls `on_train_begin`.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, iterator: Any) -> Any:
        return self.function(iterator)

    @classmethod
    def install_if_needed(cls, model: Any) -> None:
        is_needed = tf.__version__.startswith("2.3.") and model.optimizer is not None
        if is_needed and not isinstance(model.train_function, cls):
            model.train_function = cls(model.make_train_function())


def _function_names() -> set[str]:
    from tensorflow.python.eager import context

    return set(getattr(context.context(), "list_function_names", set)())  # from 2.4


def _name_stateful_random_ops(functions: set[str]) -> None:
    """Such an op counts its calls inside TensorFlow's kernel, where nothing can set the count."""
    from tensorflow.python.eager import context

    layers = []
    for function in sorted(functions):
        if function.startswith("__inference_") and "initialize" not in function:
            for node in context.context().get_function_def(function).node_def:
                if node.op.startswith(_STATEFUL_RANDOM_OPS):
                    layers.append(node.name.rpartition("/")[0] or node.name)
    if layers:
        not_restored(
            f"the random numbers of {listed(layers)}, which start over. In Keras 2, first call "
            "keras.backend.experimental.enable_tf_random_generator(). In your own layers, use "
            "keras.random or a tf.random.Generator."
        )
