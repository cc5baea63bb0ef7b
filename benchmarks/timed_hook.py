"""Prints what the watcher takes of the time to import Keras, and of a `fit`. Run it watched.

Two runs differ by more than 1% by chance, so this times the hook itself. Each epoch of the fit is
one small step, which is the worst case. The processor time of the watcher's own processes counts.
"""

import os
import sys
import time
import timeit
from pathlib import Path
from types import SimpleNamespace
from typing import Any

EPOCHS, SETTLING_SECONDS = 1000, 15

importer: Any = sys.__loader__
per_import = timeit.timeit(lambda: importer.find_spec("absent"), number=10_000) / 10_000
start = time.perf_counter()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

keras = tf.keras
print(per_import * len(sys.modules) / (time.perf_counter() - start))


def watchers_seconds() -> float:
    parent = os.getppid()
    siblings = set(Path(f"/proc/{parent}/task/{parent}/children").read_text().split())
    files = [Path(f"/proc/{pid}/schedstat") for pid in siblings - {str(os.getpid())}]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


hooked, in_hook = keras.callbacks.History.on_epoch_end, 0.0
# Keras 2's own method is slow on a real model, so the hook is timed on a plain History.
plain = SimpleNamespace(epoch=[], history={}, model=SimpleNamespace(), params={"epochs": EPOCHS})


def timed(history: Any, epoch: int, logs: Any) -> None:
    global in_hook
    hooked.__wrapped__(history, epoch, logs)
    start = time.thread_time()
    hooked(plain, epoch, logs)
    in_hook += time.thread_time() - start


model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("adam", "mse", metrics=["mae"])
x = np.ones((8, 4), "float32")
model.fit(x, x[:, 0], verbose=0)  # the first is slower
keras.callbacks.History.on_epoch_end = timed
# Once, after ten seconds, the watcher imports the judge. That is no cost of an epoch.
time.sleep(max(start + SETTLING_SECONDS - time.perf_counter(), 0))
before, start = watchers_seconds(), time.perf_counter()
model.fit(x, x[:, 0], epochs=EPOCHS, verbose=0)
print((in_hook + watchers_seconds() - before) / (time.perf_counter() - start))
