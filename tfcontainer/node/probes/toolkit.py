"""Looks for libdevice and ptxas where XLA will."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import Iterator

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node import ptxas
from tfcontainer.node.facts import Build, Toolkit
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes.libraries import cuda_roots

_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
_DATA_DIR = re.compile(r"""--xla_gpu_cuda_data_dir=(?:"([^"]*)"|'([^']*)'|(\S*))""")


def probe(build: Build) -> Iterator[Step | Toolkit]:
    yield Step("running ptxas")
    named = data_dir(os.environ.get("XLA_FLAGS", ""))
    chosen = [Path(named)] if named else []
    places = ["cuda_sdk_lib", build.toolkit, "/usr/local/cuda", "/opt/cuda"]
    fallbacks = [Path(place) for place in places if place]
    if build.loader and numbers(build.version) >= (2, 15):
        fallbacks.append(Path(build.loader).parent.parent / "nvidia" / "cuda_nvcc")

    in_data_dir, on_path = [root / "bin" for root in chosen], map(Path, os.get_exec_path())
    if ptxas.prefers_data_dir(build.version):
        folders = [*in_data_dir, *on_path]
    else:
        folders = [*on_path, *in_data_dir]
    toolkit = _ptxas_that_xla_takes([*folders, *(root / "bin" for root in fallbacks)], build)
    toolkit.data_dir = named

    candidates = [root / _LIBDEVICE for root in [*chosen, *fallbacks, Path()]]
    candidates.append(Path("libdevice.10.bc"))  # XLA's last resort
    toolkit.libdevice = next((str(path) for path in candidates if os.path.isfile(path)), None)
    for root in cuda_roots(build):
        if os.path.isfile(root / _LIBDEVICE):
            toolkit.nearby[str(root)] = _version(str(root / "bin/ptxas"))[0]
    yield toolkit


def _ptxas_that_xla_takes(folders: list[Path], build: Build) -> Toolkit:
    """Describes the first ptxas in these folders that XLA accepts, or else the first of all.

    XLA passes over one that does not run. From TensorFlow 2.17 it also passes over one that it
    refuses, where 2.16 stops.
    """
    passes_over_refused = numbers(build.version) >= (2, 17)
    passed_over = []
    for folder in folders:
        if not os.path.isfile(folder / "ptxas"):
            continue
        found = describe_ptxas(os.path.abspath(folder / "ptxas"))
        version = found.ptxas_version
        if version and not (passes_over_refused and ptxas.is_refused(version, build.version)):
            return found
        passed_over.append(found)
    return passed_over[0] if passed_over else Toolkit()


def describe_ptxas(path: str) -> Toolkit:
    """Runs a ptxas, to learn its version and which GPUs it compiles for."""
    toolkit = Toolkit(ptxas=path)
    toolkit.ptxas_version, toolkit.ptxas_error = _version(path)
    if toolkit.ptxas_version:
        usage = subprocess.check_output([path, "--help"], text=True)
        toolkit.ptxas_capabilities = sorted(set(map(int, re.findall(r"'sm_(\d+)'", usage))))
    return toolkit


def _version(path: str) -> tuple[str | None, str | None]:
    """Runs a ptxas, and returns its version and None, or None and the error."""
    try:
        answer = subprocess.check_output([path, "--version"], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        return None, str(error)
    version = re.search(r"V(\d+\.\d+\.\d+)", answer)
    return (version[1], None) if version else (None, f"{path} prints no version.")


def data_dir(xla_flags: str) -> str | None:
    """Returns the CUDA folder that XLA takes from its flags: the last one named."""
    matches = _DATA_DIR.findall(xla_flags)
    return "".join(matches[-1]) if matches else None
