"""Prints how many training steps a second a small network makes on the CPU."""

import time

import tensorflow as tf

STEPS, BATCH = 400, 256

tf.keras.utils.set_random_seed(0)
layers = [tf.keras.layers.Dense(width, "relu") for width in (512, 512)]
model = tf.keras.Sequential([tf.keras.Input((256,)), *layers, tf.keras.layers.Dense(10)])
model.compile("adam", "mse")
batch = tf.random.uniform((BATCH, 256)), tf.random.uniform((BATCH, 10))

# Not fit(): with a tf.data input, its times snap to 5.11 s or 10.23 s whatever the speed.
step = tf.function(model.train_step)
for _ in range(50):
    step(batch)
start = time.perf_counter()
for _ in range(STEPS):
    step(batch)
print(STEPS / (time.perf_counter() - start))
