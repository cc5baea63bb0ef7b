"""Device and machine queries for your own programs. TensorFlow is imported only when needed.

from tfcontainer.env import assert_gpu_available

assert_gpu_available()
"""

from __future__ import annotations

import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from typing import Iterable

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.node.facts import Request
from tfcontainer.node.gather import gather
from tfcontainer.node.probes import host
from tfcontainer.node.probes.files import read_text
from tfcontainer.node.rules import diagnose

__all__ = [
    "GpuUnavailableError",
    "assert_gpu_available",
    "count_available_gpus",
    "count_available_xla",
    "get_gce_info",
    "list_available_gpus",
    "on_gce",
]

_PRODUCT_NAME = "/sys/class/dmi/id/product_name"
_METADATA_HOST = "metadata.google.internal"
_METADATA_TIMEOUT_SECONDS = 3.0


class GpuUnavailableError(AssertionError, RuntimeError):
    """TensorFlow has no usable GPU. `cause` is the id of the reason, as `check` gives it."""

    cause = Cause.UNKNOWN


def list_available_gpus() -> list[str]:
    """Lists the GPUs that TensorFlow will use, like ["GPU:0"], without taking their memory."""
    return [f"GPU:{index}" for index in range(count_available_gpus())]


def count_available_gpus() -> int:
    """Counts the GPUs that TensorFlow will use, without taking their memory."""
    import tensorflow as tf

    return len(tf.config.experimental.get_visible_devices("GPU"))


def count_available_xla() -> int:
    """Counts the XLA_CPU and XLA_GPU devices.

    From 2.4, TensorFlow has none unless TF_XLA_FLAGS asks for them.
    """
    import tensorflow as tf

    devices = tf.config.experimental.list_physical_devices()
    return sum(device.device_type in ("XLA_CPU", "XLA_GPU") for device in devices)


def assert_gpu_available() -> None:
    """Raises GpuUnavailableError, naming the cause and the fix, if TensorFlow lists no GPU."""
    if count_available_gpus():
        return
    request = Request(quick=True, python=sys.executable)
    errors = [f for f in diagnose(gather(request, host.probe())) if f.severity == "error"]
    reasons = "\n".join(map(str, errors)) or (
        "A quick check of the node finds no fault. Did this program hide the GPUs, or import "
        "TensorFlow before it changed the environment?"
    )
    error = GpuUnavailableError(f"TensorFlow has no GPU.\n{reasons}")
    if errors:
        error.cause = errors[0].cause
    raise error


def on_gce() -> bool:
    """Whether this is a Google Compute Engine machine. The network is not used to find out."""
    if os.environ.get("GCE_METADATA_HOST"):
        return True
    return read_text(_PRODUCT_NAME).strip() in ("Google", "Google Compute Engine")


def get_gce_info(parameters: Iterable[str] = ("name", "machine-type")) -> dict[str, str]:
    """Returns the Compute Engine instance's metadata, like {"gce-name": "vm-1"}.

    On any other machine each value is "local". Raises OSError if the metadata server does not
    answer, or does not know a parameter.
    """
    names = [parameters] if isinstance(parameters, str) else parameters
    return {f"gce-{name}": _fetch_metadata(name) if on_gce() else "local" for name in names}


def _fetch_metadata(name: str) -> str:
    server = os.environ.get("GCE_METADATA_HOST") or _METADATA_HOST
    url = f"http://{server}/computeMetadata/v1/instance/{urllib.parse.quote(name)}"
    request = urllib.request.Request(url, headers={"Metadata-Flavor": "Google"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=_METADATA_TIMEOUT_SECONDS) as response:
            return str(response.read().decode("utf-8", "replace"))
    except OSError as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise OSError(f"cannot read {name!r} from the metadata server {server}: {error}") from error
