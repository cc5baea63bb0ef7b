"""Prints the time that requeue_callback adds to a `fit` of MNIST's size, as a share of the rest.

Two fits differ by more than 2% by chance. So this takes the time that one fit spends outside
Keras's steps, with the callback and without, and divides the difference by the plain fit's time.
"""

import time
from typing import Any

import numpy as np
import tensorflow as tf

from tfcontainer import training

keras = tf.keras
keras.utils.set_random_seed(0)
images, digits = np.random.rand(60000, 784).astype("float32"), np.random.randint(10, size=60000)


def fit(*callbacks: Any) -> tuple[float, float]:
    """Returns the seconds in all, and those outside the steps."""
    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((784,)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.make_train_function()
    step, in_steps = model.train_function, 0.0

    def timed(iterator: Any) -> Any:
        nonlocal in_steps
        start = time.perf_counter()
        logs = step(iterator)
        in_steps += time.perf_counter() - start
        return logs

    model.train_function = timed
    start = time.perf_counter()
    model.fit(images, digits, batch_size=64, epochs=5, verbose=0, callbacks=list(callbacks))
    seconds = time.perf_counter() - start
    return seconds, seconds - in_steps


fit()  # the first is slower
plain, outside = fit()
_, outside_with_callback = fit(training.requeue_callback("checkpoints"))
print((outside_with_callback - outside) / plain)
