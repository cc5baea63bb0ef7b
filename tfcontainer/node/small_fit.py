"""Trains a very small Keras model on the CPU.

TensorFlow can import and compute with a NumPy or a Keras on which `fit` still dies.
"""

import importlib
import sys


def fit(library: str = "tensorflow") -> None:
    """Raises an exception unless the model learns. `library` is "tensorflow", or a Keras."""
    import numpy as np

    module = importlib.import_module(library)
    keras = module.keras if library == "tensorflow" else module
    inputs = keras.layers.Input(shape=(2,))
    model = keras.models.Model(inputs, keras.layers.Dense(1, kernel_initializer="zeros")(inputs))
    model.compile("sgd", "mse")
    losses = model.fit(np.eye(2), np.ones((2, 1)), epochs=2).history["loss"]
    if not losses[1] < losses[0]:
        raise ArithmeticError(f"the loss does not fall: {losses}")


if __name__ == "__main__":
    fit(*sys.argv[1:])
