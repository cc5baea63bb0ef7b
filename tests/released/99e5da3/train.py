import numpy as np
import tensorflow as tf

from tfcontainer import training

model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
model.compile("adam", "mse")
x = np.random.rand(16, 2)
model.fit(x, x.sum(1), epochs=3, verbose=2, callbacks=[training.requeue_callback("checkpoints")])
