"""Imports TensorFlow and has it compute on each device."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Generator, Iterator, Mapping

from tfcontainer.node.facts import Computation, Run
from tfcontainer.node.isolation import Step
from tfcontainer.node.rules.results import is_right


def probe(device_type: str, memory_growth: bool, use_xla: bool) -> Iterator[Step | Run]:
    """Computes on each device of a type, "GPU" or "CPU", and times the GPUs that are right."""
    prepare(device_type, memory_growth)
    yield Step("importing TensorFlow")
    import tensorflow as tf

    from tfcontainer.node.probes import computations

    tf.compat.v1.enable_eager_execution()  # TensorFlow 1 starts without
    # Otherwise TensorFlow quietly moves to the CPU what it cannot place.
    tf.config.set_soft_device_placement(False)
    yield Step("listing TensorFlow's devices")
    count = len(tf.config.experimental.list_physical_devices(device_type))
    if count:
        # TensorFlow can hang if it is used after this has failed, so a failure ends the probe.
        yield Step("creating TensorFlow's devices")
        tf.config.experimental.list_logical_devices()
    cases = {name: case for name, case in computations.CASES.items() if use_xla or name != "xla"}
    run = yield from compute(
        [f"{device_type}:{n}" for n in range(count)], cases, computations.measure
    )
    if device_type == "GPU" and all(map(is_right, run.computations)):
        for device in run.devices:
            yield Step(f"timing {device}")
            with contextlib.suppress(tf.errors.OpError):  # as on a GPU with little memory free
                run.teraflops[device] = computations.teraflops(device)
            yield run


def prepare(device_type: str, memory_growth: bool) -> None:
    """Sets the variables that TensorFlow reads as it loads."""
    os.environ["NO_GCE_CHECK"] = "true"  # or TensorFlow may look for Google's metadata server
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "1"
    if memory_growth:
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if device_type == "CPU":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def compute(
    devices: list[str], cases: Mapping[str, Any], measure: Callable[[Any, str], float]
) -> Generator[Step | Run, None, Run]:
    """Runs each case on each device, and yields the results so far after each."""
    run = Run(devices)
    yield run
    for device in devices:
        for name, case in cases.items():
            yield Step(f"running {name} on {device}")
            computation = Computation(device, name)
            try:
                computation.deviation = measure(case, device)
            except Exception as error:
                computation.error = f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
            run.computations.append(computation)
            yield run
    return run
