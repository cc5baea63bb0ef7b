"""Tries, on a real Keras, each change of behaviour of tfcontainer/resolve/behaviours.py.

A trial returns True if code that is written in that way does what its author meant. Like probe.py,
this runs under each stack's Python.
"""

import contextlib
import importlib
import os
import tempfile

import numpy as np

TRIALS = []


def trial(function):
    TRIALS.append(function)
    return function


def failures(keras, tf):
    """Returns each trial's name with None if it passes, and otherwise with what went wrong."""
    results = {}
    for function in TRIALS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                results[function.__name__] = None if function(keras, tf) else "a wrong result"
            except Exception as error:
                results[function.__name__] = f"{type(error).__name__}: {error}"[:300]
            os.chdir("/")
    return results


def optimizer(keras, **keywords):
    with contextlib.suppress(AttributeError):
        return keras.optimizers.SGD(**keywords)
    # The package keras has its optimizers only here, from 2.5 to 2.8.
    return importlib.import_module("keras.optimizer_v2.gradient_descent").SGD(**keywords)


def small_model(keras):
    inputs = keras.layers.Input(shape=(2,))
    return keras.models.Model(inputs, keras.layers.Dense(1)(inputs))


def fitted(keras, **keywords):
    model = small_model(keras)
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy"])
    return model.fit(np.eye(2), np.ones(2), verbose=0, **keywords)


@trial
def lr(keras, tf):
    config = optimizer(keras, lr=0.25).get_config()
    return config.get("learning_rate", config.get("lr")) == 0.25


@trial
def learning_rate(keras, tf):
    config = optimizer(keras, learning_rate=0.25).get_config()
    return config.get("learning_rate", config.get("lr")) == 0.25


@trial
def decay(keras, tf):
    return optimizer(keras, decay=0.25).get_config().get("decay") == 0.25


@trial
def weight_decay(keras, tf):
    return optimizer(keras, weight_decay=0.25).get_config().get("weight_decay") == 0.25


@trial
def legacy_optimizer(keras, tf):
    return keras.optimizers.legacy.SGD() is not None


@trial
def optimizer_lr(keras, tf):
    return optimizer(keras).lr is not None


@trial
def model_at_any_path(keras, tf):
    small_model(keras).save("model")
    return keras.models.load_model("model").count_params() == 3


@trial
def weights_at_any_path(keras, tf):
    model = small_model(keras)
    model.save_weights("weights.h5")
    model.load_weights("weights.h5")
    return True


@trial
def checkpoint_at_any_path(keras, tf):
    return keras.callbacks.ModelCheckpoint("best.hdf5") is not None


@trial
def checkpoint_of_weights_at_any_path(keras, tf):
    return keras.callbacks.ModelCheckpoint("best.h5", save_weights_only=True) is not None


@trial
def function_on_input(keras, tf):
    inputs = keras.layers.Input(shape=(2,))
    total = tf.reduce_sum(keras.layers.Dense(4)(inputs), axis=1)
    return keras.models.Model(inputs, total).count_params() == 12


@trial
def add_metric(keras, tf):
    model = small_model(keras)
    model.add_metric(model.output * 2, name="double", aggregation="mean")
    return True


@trial
def number_as_shape(keras, tf):
    return len(keras.layers.Input(shape=3).shape) == 2


@trial
def batch_input_shape(keras, tf):
    return keras.layers.Dense(1, batch_input_shape=(4, 2)) is not None


@trial
def name_before_shape(keras, tf):
    layer = keras.layers.Layer()
    return layer.add_weight("kernel", shape=(2,), initializer="zeros") is not None


@trial
def keras1_layers(keras, tf):
    keras.layers.Dense(output_dim=2, init="uniform")
    return keras.layers.Conv2D(4, 3, 3, border_mode="same").padding == "same"


@trial
def keras1_model(keras, tf):
    model = small_model(keras)
    return keras.models.Model(input=model.input, output=model.output).count_params() == 3


@trial
def nb_epoch(keras, tf):
    return len(fitted(keras, nb_epoch=2).history["loss"]) == 2


@trial
def accuracy_as_acc(keras, tf):
    return "acc" in fitted(keras).history


@trial
def dimension_value(keras, tf):
    return tf.TensorShape([3])[0].value == 3


@trial
def eager(keras, tf):
    return tf.constant(3).numpy() == 3
