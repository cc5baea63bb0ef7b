"""Trains a model for each fold that has no file yet. One must learn +sum, and the other -sum."""

import os

import numpy as np
import tensorflow as tf
from interruption import Interruption

from tfcontainer import training

keras = tf.keras
x = np.ones((2, 2))
for sign in (1, -1):
    if os.path.exists(f"fold{sign}"):
        continue
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse", run_eagerly=True)
    dataset = tf.data.Dataset.from_tensors((x, sign * x.sum(1)))
    callbacks = [training.requeue_callback("checkpoints"), Interruption()]
    model.fit(dataset, epochs=3, shuffle=False, verbose=0, callbacks=callbacks)
    with open(f"fold{sign}", "w") as file:
        print(f"{abs(float(model(x)[0, 0])):.4f}", np.sign(model(x)[0, 0]), file=file)
