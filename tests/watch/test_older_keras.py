"""The hook finds Keras wherever an older TensorFlow keeps it."""

import pytest

from tests.support.commands import tfcontainer

pytestmark = pytest.mark.stacks

PROGRAM = """
import numpy as np, tensorflow as tf
model = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(4,))])
model.compile("sgd", "mse")
model.fit(np.full((8, 4), np.nan, "float32"), np.ones(8), epochs=2, verbose=0)
"""


@pytest.mark.parametrize("stack", ["1.15-cpu", "2.10-cpu", "2.15-cpu"])
def test_a_silent_fit_that_diverges(runtime, scratch, stack):
    tfcontainer("build", f"--stack={stack}", cwd=scratch, timeout=1800)
    command = ["run", "--check=off", "tf.sif", "--", "python", "-c", PROGRAM]
    printed = tfcontainer(*command, cwd=scratch).stderr
    assert "error: The loss became NaN in epoch 1, and did not recover. [loss-nan]" in printed
