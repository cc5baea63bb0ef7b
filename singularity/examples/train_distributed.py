"""Trains one model on all the GPUs or nodes of a job, and survives its time limit.

tfcontainer submit --nodes 2 --gpus-per-node 2 --requeue tf.sif -- python train_distributed.py
"""

import hashlib

import numpy as np
import tensorflow as tf

from tfcontainer import training

keras = tf.keras
strategy = training.strategy()  # before any other use of TensorFlow
keras.utils.set_random_seed(0)

# Is a point inside the unit circle? Each worker has all the data, and takes its part of each batch.
points = np.random.uniform(-1.25, 1.25, size=(4096, 2)).astype("float32")
inside = (np.linalg.norm(points, axis=1, keepdims=True) < 1).astype("float32")

with strategy.scope():
    model = keras.Sequential(
        [keras.Input((2,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")]
    )
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])


def report(epoch, logs):
    print(f"epoch {epoch + 1}: loss {logs['loss']:.4f}", flush=True)


callbacks = [
    training.requeue_callback("checkpoints"),
    keras.callbacks.LambdaCallback(on_epoch_end=report),
]
model.fit(points, inside, batch_size=128, epochs=8, callbacks=callbacks, verbose=0)

_, accuracy = model.evaluate(points, inside, batch_size=1024, verbose=0)  # on every worker
digest = hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()[:12]
print(f"{strategy.num_replicas_in_sync} replica(s), accuracy {accuracy:.3f}, weights {digest}")
if training.is_chief():
    model.save_weights("model.weights.h5")
