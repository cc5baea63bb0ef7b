"""One quick fit. The fingerprint does not look at variables named TFCONTAINER_*."""

import json
import os
import time

import numpy as np
import tensorflow as tf
from interruption import Interruption

from tfcontainer import training

keras = tf.keras
keras.utils.set_random_seed(0)
with open("config.yaml") as file:
    scale = float(file.read().split()[1]) * float(os.environ.get("SCALE", 1))
with open("started.json", "w") as file:
    json.dump(time.time(), file)


def note_progress(epoch, logs):
    with open("progress.json", "w") as file:
        json.dump(time.time(), file)


x = np.load("x.npy") if os.path.exists("x.npy") else np.ones((4, 2))
model = keras.Sequential(
    [keras.Input((2,)), keras.layers.Dense(int(os.getenv("TFCONTAINER_TEST_UNITS", "1")))]
)
model.compile(
    keras.optimizers.SGD(float(os.getenv("TFCONTAINER_TEST_RATE", "0.1"))), "mse", run_eagerly=True
)
callbacks = [
    training.requeue_callback(os.environ.get("TFCONTAINER_TEST_FOLDER", "checkpoints")),
    keras.callbacks.LambdaCallback(on_epoch_end=note_progress),
    Interruption(),
]
model.fit(x, x.sum(1) * scale, batch_size=2, epochs=4, verbose=0, callbacks=callbacks)
