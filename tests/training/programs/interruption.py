"""Interrupts a program as $TFCONTAINER_TEST_PLAN says: HOW COUNT, or HOW COUNT HOOK.

That is at the COUNT-th call of a callback's hook, or of that hook, in this process.
"""

import os
import signal
import time
from pathlib import Path

import tensorflow as tf

how, count, *only = os.environ.get("TFCONTAINER_TEST_PLAN", "never 0").split()
calls = 0


def reach(hook):
    global calls
    calls += only in ([], [hook])
    if calls != int(count) or only not in ([], [hook]):
        return
    if how == "requeue":
        Path(os.environ["TFCONTAINER_STOP_FILE"]).touch()
    elif how == "wait":
        print("waiting", flush=True)
        while not os.path.exists(os.environ["TFCONTAINER_STOP_FILE"]):
            time.sleep(0.1)
    elif how == "crash":
        raise RuntimeError("planned")
    elif how == "exit":
        exit(3)
    elif how != "never":
        os.kill(os.getpid(), signal.Signals[f"SIG{how}"])


class Interruption(tf.keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        print("epoch", epoch + 1, flush=True)
        reach("epoch_begin")

    def on_train_batch_end(self, batch, logs=None):
        print("trained a batch", flush=True)
        reach("batch_end")

    def on_test_batch_end(self, batch, logs=None):
        reach("validation")

    def on_epoch_end(self, epoch, logs=None):
        reach("epoch_end")

    def on_train_end(self, logs=None):
        reach("train_end")
