"""Trains and saves a very small Keras model.

TensorFlow can import and compute with a NumPy or a Keras on which `fit` still dies.
"""

from typing import Any


def fit(keras: Any) -> None:
    """Raises an exception unless a model of this Keras, such as `tf.keras`, learns."""
    import numpy as np

    model = _model(keras)
    model.compile("sgd", "mse")
    losses = model.fit(np.eye(2), np.ones((2, 1)), epochs=2).history["loss"]
    if not losses[1] < losses[0]:
        raise ArithmeticError(f"the loss does not fall: {losses}")


def save(keras: Any) -> None:
    """Saves a model's weights in the working folder."""
    # Keras 3 takes only this ending. In Keras 2 it means a format that needs eager execution.
    is_keras_3 = hasattr(keras, "ops")
    _model(keras).save_weights("small.weights.h5" if is_keras_3 else "small.h5")


def _model(keras: Any) -> Any:
    inputs = keras.layers.Input(shape=(2,))
    return keras.models.Model(inputs, keras.layers.Dense(1, kernel_initializer="zeros")(inputs))
