"""Prints the time that requeue_callback adds to a `fit` of MNIST's size, as a share of that fit.

Two fits differ by more than 2% by chance. So this takes the processor time that a fit's own thread
spends outside Keras's steps, with the callback and without, and adds the waits for the disk.
"""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfcontainer import training

keras = tf.keras
keras.utils.set_random_seed(0)
images, digits = np.random.rand(60000, 784).astype("float32"), np.random.randint(10, size=60000)
dataset = tf.data.Dataset.from_tensor_slices((images, digits)).batch(64)


class Timed:
    """A function, and the seconds that its calls have taken."""

    def __init__(self, function: Callable[[Any], Any], clock: Callable[[], float]) -> None:
        self.function, self.clock, self.seconds = function, clock, 0.0

    def __call__(self, argument: Any) -> Any:
        start = self.clock()
        result = self.function(argument)
        self.seconds += self.clock() - start
        return result


def fit(epochs: int, *callbacks: Any) -> tuple[float, float]:
    """Returns the seconds in all, and this thread's outside the steps."""
    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((784,)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.make_train_function()
    model.train_function = steps = Timed(model.train_function, time.thread_time)
    wall, processor, thread = time.perf_counter(), time.process_time(), time.thread_time()
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=list(callbacks))
    # On a busy machine, the clock on the wall would flatter the callback.
    seconds = min(time.perf_counter() - wall, time.process_time() - processor)
    return seconds, time.thread_time() - thread - steps.seconds


fit(1)  # the first is slower
plain, outside = fit(5)
os.fsync = disk = Timed(os.fsync, time.perf_counter)  # type: ignore[assignment]
_, outside_with_callback = fit(5, training.requeue_callback("checkpoints"))
print((outside_with_callback - outside + disk.seconds) / plain)
