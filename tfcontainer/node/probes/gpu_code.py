"""Finds which GPUs TensorFlow and NVIDIA's libraries have code for. Our images record that."""

from __future__ import annotations

import json
import os
import re
import sys
from itertools import chain, islice
from pathlib import Path
from typing import Collection, Iterator

from tfcontainer.node import fatbin, fit
from tfcontainer.node.facts import Build, GpuCode, Library
from tfcontainer.node.fit import Fit
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes.files import read_text

RECORD_FILE = "etc/tfcontainer/gpu-code.json"

# For each library, the file that has kernels for every GPU that it supports. Files such as
# libcublasLt have more for some GPUs only, and cuFFT's kernels cannot be read.
NVIDIAS_FILES = {
    "cuBLAS": r"libcublas\.so\.",
    "cuDNN": r"libcudnn(_ops(_infer)?\.so\.|\.so\.7)",
    "cuSOLVER": r"libcusolver\.so\.",
    "cuSPARSE": r"libcusparse\.so\.",
    "NCCL": r"libnccl\.so\.",
}
TENSORFLOWS_FILES = (
    "libtensorflow_cc.so.2",
    "python/_pywrap_tensorflow_internal.so",
    "libtensorflow.so",
)
"""The first of these beside libtensorflow_framework has the kernels."""
# TensorFlow compiles every file for the same targets, so its first few are enough.
_ENOUGH_FATBINS = 16


def libraries(build: Build, loaded: list[Library]) -> dict[str, str]:
    """Returns the real paths of the files to read, by the library's name."""
    folder = Path(build.loader or "").parent
    own = [folder / name for name in TENSORFLOWS_FILES if os.path.isfile(folder / name)]
    paths = {fit.TENSORFLOW: os.path.realpath(own[0])} if own and build.loader else {}
    for title, pattern in NVIDIAS_FILES.items():
        for library in loaded:
            if library.path and re.match(pattern, library.name):
                paths[title] = library.path
    return paths


def on_record(paths: Collection[str]) -> list[GpuCode]:
    """Returns what the image's build recorded about these files."""
    rows = json.loads(read_text(Path(sys.base_prefix, RECORD_FILE)) or "[]")
    return [GpuCode(**row) for row in rows if row["path"] in paths]


def probe(paths: dict[str, str], capabilities: list[int]) -> Iterator[Step | list[GpuCode]]:
    codes = []
    for title, path in paths.items():
        yield Step(f"reading {path}")
        with open(path, "rb", buffering=0) as file:
            codes.append(read(title, path, _reader(file.fileno()), capabilities))
        yield codes


def read(title: str, path: str, data: fatbin.Read, capabilities: Collection[int]) -> GpuCode:
    """Returns which GPUs a library has code for. `title` is its name, such as cuDNN.

    It reads no more headers than it takes to tell whether there is code for these capabilities.
    """
    code, targets = GpuCode(title, path), set()
    try:
        sections = fatbin.sections(data)
        fatbins = fatbin.walk(data, sections.get(".nv_fatbin", range(0)))
        if title == fit.TENSORFLOW:
            targets = set(chain.from_iterable(islice(fatbins, _ENOUGH_FATBINS)))
            code.elementwise = _elementwise(data, sections.get(".rodata", range(0)), targets)
            code.is_complete = bool(targets)
        else:
            for fatbin_targets in fatbins:
                targets.update(fatbin_targets)
                if all(fit.of_targets(targets, each) is Fit.HAS_CODE for each in capabilities):
                    break
            else:
                code.is_complete = bool(targets)
    except fatbin.MalformedError:
        pass  # what was read before the fault still holds
    code.targets = sorted(targets, key=lambda target: (fit.capability_of(target), target))
    return code


def _elementwise(data: fatbin.Read, section: range, targets: set[str]) -> list[str]:
    """Returns the targets of TensorFlow's element-wise kernels, if a sample finds one."""
    sample = fatbin.sample(data, section)
    # A kernel for other GPUs than the rest is a special one, and not an element-wise one.
    is_general = set(map(fit.capability_of, sample)) == set(map(fit.capability_of, targets))
    return sample if is_general else []


def _reader(descriptor: int) -> fatbin.Read:
    return lambda offset, size: os.pread(descriptor, size, offset)
