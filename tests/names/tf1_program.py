"""A TensorFlow 1 program, as people wrote them. It prints its losses and weights as JSON.

tf1_program.json has what it prints on TensorFlow 1.15.
"""

import json
import os
import tempfile

import numpy as np
import tensorflow as tf
import tensorflow.keras.backend as K
from tensorflow import keras
from tensorflow.python.ops import rnn_cell_impl  # noqa: F401

tf.app.flags.DEFINE_integer("steps", 8, "")
FLAGS = tf.app.flags.FLAGS
random = np.random.RandomState(0)


def given_weights(session, variables):
    for variable in sorted(variables, key=lambda each: each.name):
        shape = [dimension.value for dimension in variable.shape]
        variable.load(random.normal(0, 0.3, shape), session)


def train_graph():
    x = tf.placeholder(tf.float32, [None, 6, 3])
    y = tf.placeholder(tf.int64, [None])
    with tf.variable_scope("net"):
        hidden = tf.layers.conv1d(x, 4, 3, padding="same", activation=tf.nn.relu)
        hidden = tf.layers.batch_normalization(hidden, training=True)
        outputs, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(5), hidden, dtype=tf.float32)
        hidden = tf.nn.dropout(outputs[:, -1], keep_prob=0.8, seed=3)
        logits = tf.layers.dense(hidden, 2) + tf.get_variable("offset", [2])
    loss = tf.losses.sparse_softmax_cross_entropy(y, logits)
    step = tf.train.get_or_create_global_step()
    rate = tf.train.exponential_decay(0.05, step, 4, 0.5)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train = tf.train.MomentumOptimizer(rate, 0.9).minimize(loss, step)
    feed = {x: random.normal(size=(16, 6, 3)), y: np.arange(16) % 2}
    saver, path = tf.train.Saver(), os.path.join(tempfile.mkdtemp(), "model")
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        given_weights(session, tf.trainable_variables())
        losses = [float(session.run([loss, train], feed)[0]) for _ in range(FLAGS.steps)]
        saver.save(session, path)
    with tf.Session() as session:
        saver.restore(session, path)
        variables = [each for each in tf.global_variables() if "Momentum" not in each.name]
        weights = {each.name: session.run(each).ravel().tolist() for each in variables}
    return {"losses": losses, **weights}


def train_keras():
    K.set_session(tf.Session())
    model = keras.Sequential([keras.layers.Dense(1, input_shape=(3,), activation="sigmoid")])
    model.compile(keras.optimizers.Adam(lr=0.1, decay=0.1), "mse", metrics=["accuracy"])
    model.set_weights([random.normal(size=each.shape) for each in model.get_weights()])
    inputs, labels = random.normal(size=(16, 3)), np.arange(16) % 2
    history = model.fit(inputs, labels, epochs=4, shuffle=False, verbose=0).history
    return {f"keras {name}": [float(each) for each in history[name]] for name in ("loss", "acc")}


def main(_):
    tf.set_random_seed(1)
    numbers = train_graph()
    tf.reset_default_graph()
    print(json.dumps({**numbers, **train_keras()}))


if __name__ == "__main__":
    tf.app.run()
