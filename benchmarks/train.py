"""Prints how many training steps a second a small network makes on the CPU."""

import time

import tensorflow as tf

STEPS, BATCH = 400, 256

tf.keras.utils.set_random_seed(0)
layers = [tf.keras.layers.Dense(width, "relu") for width in (512, 512)]
model = tf.keras.Sequential([tf.keras.Input((256,)), *layers, tf.keras.layers.Dense(10)])
model.compile("adam", "mse")
batch = tf.random.uniform((BATCH, 256)), tf.random.uniform((BATCH, 10))
batches = tf.data.Dataset.from_tensors(batch).repeat()
model.fit(batches, steps_per_epoch=50, verbose=0)
start = time.perf_counter()
model.fit(batches, steps_per_epoch=STEPS, verbose=0)
print(STEPS / (time.perf_counter() - start))
