"""Asks NVIDIA's driver about each GPU, through the two libraries that TensorFlow uses."""

from __future__ import annotations

import contextlib
import ctypes
from ctypes import byref
from typing import Iterator

from tfcontainer.node.facts import Driver, Gpu, Nvml, Status
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes.libraries import load

# Values of CUdevice_attribute and CUcomputemode, from cuda.h.
_COMPUTE_MODE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR, _VIRTUAL_MEMORY = 20, 75, 76, 102
_EXCLUSIVE_PROCESS = 3


class _CallFailed(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class _Cuda:
    """Calls the functions of libcuda.so.1 by name, and raises _CallFailed if one fails."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def call(self, function: str, *arguments: object) -> None:
        code = getattr(self._library, function)(*arguments)
        if code:
            name = ctypes.c_char_p()
            self._library.cuGetErrorName(code, byref(name))
            raise _CallFailed(Status(function, code, (name.value or b"unknown").decode()))

    def integer(self, function: str, *arguments: object) -> int:
        """Calls a function that answers through its first argument."""
        answer = ctypes.c_int()
        self.call(function, byref(answer), *arguments)
        return answer.value


def describe() -> Driver:
    """Lists the GPUs in this process, and opens none, since other tasks may be using them."""
    drivers = [each for each in probe(open_gpus=False) if isinstance(each, Driver)]
    return drivers[-1]


def probe(*, open_gpus: bool = True) -> Iterator[Step | Driver]:
    yield Step("loading libcuda.so.1")
    handle, library = load("libcuda.so.1")
    driver = Driver(library)
    yield driver
    if not handle:
        return
    cuda = _Cuda(handle)
    yield Step("initialising the driver")
    try:
        version = cuda.integer("cuDriverGetVersion")
        driver.cuda = f"{version // 1000}.{version % 1000 // 10}"
        cuda.call("cuInit", 0)
        count = cuda.integer("cuDeviceGetCount")
    except _CallFailed as failed:
        driver.error, count = failed.status, 0
    yield driver
    for index in range(count):
        yield Step(f"opening GPU {index}")
        driver.gpus.append(_examine(cuda, index, open_gpu=open_gpus))
        yield driver


def probe_nvml() -> Iterator[Step | Nvml]:
    yield Step("initialising NVML")
    handle, library = load("libnvidia-ml.so.1")
    nvml = Nvml(library)
    if handle:
        code = handle.nvmlInit_v2()
        version = ctypes.create_string_buffer(80)
        if code:
            handle.nvmlErrorString.restype = ctypes.c_char_p
            nvml.error = Status("nvmlInit_v2", code, handle.nvmlErrorString(code).decode())
        elif handle.nvmlSystemGetDriverVersion(version, len(version)) == 0:
            nvml.driver_version = version.value.decode()
    yield nvml


def _examine(cuda: _Cuda, index: int, *, open_gpu: bool) -> Gpu:
    """Describes one GPU, and may open it to see that it can be used."""
    gpu = Gpu(index)
    name, context = ctypes.create_string_buffer(256), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        device = cuda.integer("cuDeviceGet", index)
        cuda.call("cuDeviceGetName", name, len(name), device)
        cuda.call("cuDeviceTotalMem_v2", byref(total), device)
        mode, major, minor = (
            cuda.integer("cuDeviceGetAttribute", attribute, device)
            for attribute in (_COMPUTE_MODE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        gpu.name, gpu.memory_mib = name.value.decode(errors="replace"), total.value >> 20
        gpu.capability, gpu.exclusive = 10 * major + minor, mode == _EXCLUSIVE_PROCESS
        with contextlib.suppress(_CallFailed):  # drivers before CUDA 10.2 refuse the question
            answer = cuda.integer("cuDeviceGetAttribute", _VIRTUAL_MEMORY, device)
            gpu.has_virtual_memory = bool(answer)
        if not open_gpu:
            return gpu
        # A GPU that is busy or faulty is still listed. Only a context shows that it can be used.
        cuda.call("cuDevicePrimaryCtxRetain", byref(context), device)
        cuda.call("cuCtxSetCurrent", context)
        cuda.call("cuMemGetInfo_v2", byref(free), byref(total))
        gpu.free_mib = free.value >> 20
        cuda.call("cuDevicePrimaryCtxRelease_v2", device)
    except _CallFailed as failed:
        gpu.error = failed.status
    return gpu
