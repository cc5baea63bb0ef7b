"""Reads which CUDA a TensorFlow build needs from its own files, with a table as the fallback."""

from __future__ import annotations

import re
from pathlib import Path

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node.facts import Build
from tfcontainer.node.probes.files import read_text

_LIBRARIES = ("cudart", "cublas", "cufft", "cusolver", "cusparse", "curand", "cupti")
_OLD_CONFIG = "include/external/local_config_cuda/cuda/cuda/cuda_config.h"

# From this official release on: its CUDA and cuDNN.
_RELEASES = {
    (1, 13): ("10.0", "7"),
    (2, 1): ("10.1", "7"),
    (2, 4): ("11.0", "8"),
    (2, 5): ("11.2", "8"),
    (2, 12): ("11.8", "8"),
    (2, 15): ("12.2", "8"),
    (2, 18): ("12.5", "9"),
}
# From this CUDA on: the versions in the names of _LIBRARIES. {0} is CUDA's own version.
_SONAMES = {
    (9, 0): "{0} {0} {0} {0} {0} {0} {0}",
    (10, 1): "{0} 10 10 10 10 10 {0}",
    (11, 0): "11.0 11 10 10 11 10 {0}",
    (11, 1): "11.0 11 10 11 11 10 {0}",
    (12, 0): "12 12 11 11 12 10 12",
    (13, 0): "13 13 12 12 12 10 13",
}


def read(folder: Path, build: Build) -> None:
    """Fills in `build` from the folder that holds its libraries."""
    _read_build_info(read_text(folder / "python/platform/build_info.py"), build)
    for include in (folder / "include", folder.parent / "include"):
        _read_headers(include / "third_party/gpus", build)
    if not build.capabilities:  # before 2.3, only this header lists them
        listed = _macros(folder / _OLD_CONFIG).get("TF_CUDA_CAPABILITIES", "")
        build.capabilities = sorted(map(int, re.findall(r"\d+", listed.replace(".", ""))))
    if not build.cuda:
        earlier = [row for start, row in _RELEASES.items() if start <= numbers(build.version)]
        build.needs_from_table = True
        build.cuda, build.cudnn = earlier[-1] if earlier else (None, None)
    names = [row for start, row in _SONAMES.items() if start <= numbers(build.cuda)]
    if build.cuda and names and not build.library_versions:
        versions = names[-1].format(".".join(build.cuda.split(".")[:2])).split()
        build.library_versions = dict(zip(_LIBRARIES, versions))
    if build.cudnn:
        build.library_versions.setdefault("cudnn", build.cudnn.split(".")[0])
    # Unless told otherwise, a build keeps PTX for its newest capability.
    build.ptx = build.ptx or build.capabilities[-1:]


def _read_build_info(source: str, build: Build) -> None:
    def version(name: str) -> str | None:
        match = re.search(rf"\b{name}_version(?:_number)?\W+(\d[\d.]*)", source)
        return match[1] if match else None

    build.cuda, build.cudnn = version("cuda"), version("cudnn")
    if build.cuda == "10":  # as 1.15 to 2.2 have it, whether they load 10.0 or 10.1
        build.cuda = "10.1" if numbers(build.version) >= (2, 1) else "10.0"
    targets = re.findall(r"'(sm|compute)_(\d+)", source)
    build.capabilities = sorted({int(number) for _, number in targets})
    build.ptx = sorted({int(number) for kind, number in targets if kind == "compute"})


def _read_headers(gpus: Path, build: Build) -> None:
    config = _macros(gpus / "cuda/cuda_config.h")
    if "." in config.get("TF_CUDA_VERSION", ""):
        build.cuda = config["TF_CUDA_VERSION"]
    build.toolkit = config.get("TF_CUDA_TOOLKIT_PATH") or build.toolkit
    if not build.capabilities:
        build.capabilities = sorted(numbers(config.get("TF_CUDA_COMPUTE_CAPABILITIES")))
    versions = {name: config.get(f"TF_{name.upper()}_VERSION", "") for name in _LIBRARIES}
    if all(versions.values()):
        build.library_versions = versions
    cudnn = _macros(gpus / "cudnn/include/cudnn_version.h")
    if "CUDNN_MAJOR" in cudnn:
        build.cudnn = "{CUDNN_MAJOR}.{CUDNN_MINOR}.{CUDNN_PATCHLEVEL}".format(**cudnn)
    build.cudnn = build.cudnn or config.get("TF_CUDNN_VERSION")


def _macros(header: Path) -> dict[str, str]:
    """Returns a C header's #define lines, or nothing if it is not there."""
    pairs = re.findall(r"^#define[ \t]+(\w+)[ \t]+(.+)$", read_text(header), re.MULTILINE)
    return {name: value.strip().strip('"') for name, value in pairs}
