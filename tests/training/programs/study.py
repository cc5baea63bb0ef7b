"""Several fits, with all kinds of data and of callbacks. Writes what it finds to out/results."""

import hashlib
import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from interruption import Interruption

from tfcontainer import training

strategy = training.strategy()
keras = tf.keras
random.seed(0)
np.random.seed(0)
tf.random.set_seed(0)
layers = [keras.layers.BatchNormalization()]
if hasattr(keras, "random"):
    layers.append(keras.layers.Dropout(0.3))
elif hasattr(getattr(keras.backend, "experimental", None), "enable_tf_random_generator"):
    keras.backend.experimental.enable_tf_random_generator()
    layers.append(keras.layers.Dropout(0.3))
os.makedirs("out", exist_ok=True)
x = np.random.rand(22, 3).astype("float32")
y = x.sum(1, keepdims=True)
results = []


class Jitter(keras.callbacks.Callback):
    """Keeps a list, and draws on NumPy's generator."""

    def __init__(self, drawn):
        super().__init__()
        self.drawn = drawn

    def on_epoch_end(self, epoch, logs=None):
        self.drawn.append(np.random.rand())


class Shuffled(keras.utils.Sequence):
    def __init__(self):
        super().__init__()
        self.order = np.arange(20)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = self.order[5 * index : 5 * index + 5]
        return x[rows], y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def note(model, history):
    weights = b"".join(each.tobytes() for each in model.get_weights())
    results.append([hashlib.sha256(weights).hexdigest(), history.epoch, str(history.history)])


saver = training.requeue_callback("checkpoints")
best = keras.callbacks.ModelCheckpoint(
    "out/best.weights.h5", save_best_only=True, save_weights_only=True
)
rows = keras.callbacks.CSVLogger("out/rows.csv")
with strategy.scope():
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(4), *layers, keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])

# Validation gets worse as it learns, so the rate falls and it stops early.
drawn = []
callbacks = [
    saver,
    best,
    keras.callbacks.CSVLogger("out/appended.csv", append=True),
    keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
    keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True),
    rows,
    Jitter(drawn),
    Interruption(),
]
options = {"verbose": 0, "callbacks": callbacks}
note(model, model.fit(x, y, batch_size=8, epochs=30, validation_data=(x, -3 * y), **options))
results.append([drawn, Path("out/rows.csv").read_text() if training.is_chief() else ""])

# More fits validate on one shuffled dataset, and write over the first's files.
dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(22).batch(6)
# It has its own shuffle. If it shared the validation's, its prefetching would race for the seeds.
endless = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(22).batch(6).repeat()
for data, steps in [(dataset, None), (endless, 3), (Shuffled(), None)][: int(sys.argv[1])]:
    callbacks = [
        Interruption(),
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        rows,
        keras.callbacks.CSVLogger("out/appended.csv", append=True),
        keras.callbacks.ModelCheckpoint(best.filepath, save_best_only=True, save_weights_only=True),
        saver,
    ]
    options = {"verbose": 0, "callbacks": callbacks, "steps_per_epoch": steps, "shuffle": False}
    history = model.fit(data, epochs=3, validation_data=dataset, **options)
    model.load_weights(best.filepath)
    note(model, history)

if training.is_chief():
    results += [Path(f"out/{name}.csv").read_text() for name in ("rows", "appended")]
    with open("out/results", "w") as file:
        json.dump([*results, np.random.rand(), random.random()], file, indent=1)
