"""As much of TensorFlow's API as `check --cpu` calls, computed by NumPy. Runs on Python 3.7."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided


class Tensor(np.ndarray):
    backing_device = "/device:CPU:0"

    def numpy(self):
        return np.asarray(self)


def constant(value):
    return np.asarray(value).view(Tensor)


def reduce_sum(tensor):
    return constant(tensor.numpy().sum())


def function(python_function, **options):
    return python_function


def device(name):
    return nullcontext()


def _windows(images, size):
    """Indexed by image, row, column, channel, and then the row and column within the window."""
    count, height, width, channels = images.shape
    shape = (count, height - size + 1, width - size + 1, channels, size, size)
    return as_strided(images, shape, images.strides + images.strides[1:3])


def _conv2d(images, kernel, strides=1, padding="VALID"):
    return constant(np.einsum("nhwiyx,yxio->nhwo", _windows(images, len(kernel)), kernel))


class GradientTape(nullcontext):
    """Knows the gradients of one convolution."""

    def __enter__(self):
        return self

    def watch(self, tensors):
        pass

    def gradient(self, output, inputs, output_gradients):
        images, kernel = inputs
        margin = (len(kernel) - 1,) * 2
        padded = np.pad(output_gradients, [(0, 0), margin, margin, (0, 0)])
        by_images = _conv2d(padded, kernel[::-1, ::-1].swapaxes(2, 3))
        by_kernel = np.einsum("nhwiyx,nhwo->yxio", _windows(images, len(kernel)), output_gradients)
        return by_images, constant(by_kernel)


def _devices(kind="CPU"):
    return ["CPU:0"] if kind == "CPU" else []


matmul, sin = np.matmul, np.sin
math = SimpleNamespace(log=np.log)
nn = SimpleNamespace(conv2d=_conv2d)
compat = SimpleNamespace(v1=SimpleNamespace(enable_eager_execution=lambda: None))
config = SimpleNamespace(
    set_soft_device_placement=lambda enabled: None,
    experimental=SimpleNamespace(list_physical_devices=_devices, list_logical_devices=_devices),
)
