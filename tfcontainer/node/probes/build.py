"""Describes the TensorFlow that a Python would import, without the slow import."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import site
import sysconfig
from pathlib import Path
from typing import Iterator

from tfcontainer.node.facts import Build, Package
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes import needs, neighbours
from tfcontainer.node.probes.files import text

# By module: the names that its distribution may have.
_DISTRIBUTIONS = {
    "tensorflow": r"tensorflow|tensorflow_[cg]pu|tf_nightly(?:_[cg]pu)?",
    "numpy": "numpy",
    "google.protobuf": "protobuf",
    "keras": "keras",
    "tf_keras": "tf_keras",
}


def probe() -> Iterator[Step | Build]:
    yield Step("looking for TensorFlow")
    build = Build(python=platform.python_version())
    build.packages = [package for package in map(_find, _DISTRIBUTIONS) if package]
    if build.packages and build.packages[0].name == "tensorflow":
        _describe(build, build.packages[0])
    yield build


def _describe(build: Build, tensorflow: Package) -> None:
    build.path, build.version = tensorflow.path, tensorflow.version
    folder = Path(tensorflow.path)
    record = _record(folder.parent, "tensorflow")
    metadata = text(record / "METADATA") if record else ""
    for package in build.packages:
        wanted = re.search(rf"^Requires-Dist: {package.name}([ (<>=!~][^;\n]*)$", metadata, re.M)
        package.wanted = wanted[1].strip(" ()") if wanted else ""
    build.add_ons = neighbours.add_ons(folder.parent)
    build.shared_files = neighbours.shared_files(folder.parent)
    # TensorFlow 1.15 to 2.1 keep their files in a second package.
    folder = next(folder.parent.glob("tensorflow_core"), folder)
    info = text(folder / "python/platform/build_info.py")
    build.has_cuda = bool(re.search(r"is_cuda_build\W+True", info))
    if build.has_cuda:
        build.loader = next(map(str, sorted(folder.glob("libtensorflow_framework.so*"))), None)
        needs.read(folder, build)


def _find(module: str) -> Package | None:
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    if not spec or not spec.origin:
        return None
    folder = Path(os.path.abspath(spec.origin)).parent
    home = folder.parents[module.count(".")]
    record = _record(home, module)
    package = Package(module.rpartition(".")[2], str(folder))
    package.version = record.name.split("-")[1].replace(".dist", "") if record else None
    own = Path(sysconfig.get_paths()["purelib"], *module.split("."))
    if own.is_dir() and not own.samefile(folder):
        pythonpath = map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(":"))
        if str(home) in pythonpath:
            package.hides_own_copy_through = "PYTHONPATH"
        elif str(home) == site.getusersitepackages():
            package.hides_own_copy_through = "~/.local"
    return package


def _record(home: Path, module: str) -> Path | None:
    pattern = re.compile(rf"(?:{_DISTRIBUTIONS[module]})-\d.*\.dist-info", re.IGNORECASE)
    return next(
        (path for path in sorted(home.glob("*-info")) if pattern.fullmatch(path.name)), None
    )
