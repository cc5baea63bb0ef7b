"""Describes the TensorFlow that a Python would import, and the packages that can clash with it.

It reads their files, since importing TensorFlow is slow.
"""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import site
import sysconfig
from collections import defaultdict
from pathlib import Path
from typing import Iterator

from tfcontainer.node.facts import AddOn, Build, Package, SharedFile
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes import cuda_versions
from tfcontainer.node.probes.files import read_text

# By module: the names that its distribution may have.
_DISTRIBUTIONS = {
    "tensorflow": r"tensorflow|tensorflow_[cg]pu|tf_nightly(?:_[cg]pu)?",
    "numpy": "numpy",
    "google.protobuf": "protobuf",
    "keras": "keras",
    "tf_keras": "tf_keras",
}
_REQUIRES = re.compile(r"^Requires-Dist: tensorflow([ (<>=!~][^;\n]*)(?:;(.*))?$", re.MULTILINE)
_LIBRARY = re.compile(r"^(nvidia/[^,\n]+\.so[.\d]*),", re.MULTILINE)


def probe() -> Iterator[Step | Build]:
    yield Step("looking for TensorFlow")
    build = Build(python=platform.python_version())
    build.packages = [package for package in map(_find, _DISTRIBUTIONS) if package]
    if build.packages and build.packages[0].name == "tensorflow":
        _describe(build, build.packages[0])
    yield build


def _describe(build: Build, tensorflow: Package) -> None:
    """Fills in `build` from TensorFlow's files."""
    build.path, build.version = tensorflow.path, tensorflow.version
    folder = Path(tensorflow.path)
    dist_info = _dist_info(folder.parent, "tensorflow")
    metadata = read_text(dist_info / "METADATA") if dist_info else ""
    for package in build.packages:
        wanted = re.search(rf"^Requires-Dist: {package.name}([ (<>=!~][^;\n]*)$", metadata, re.M)
        package.wanted = wanted[1].strip(" ()") if wanted else ""
    build.add_ons = _add_ons(folder.parent)
    build.shared_files = _shared_files(folder.parent)
    # TensorFlow 1.15 to 2.1 keep their files in a second package.
    folder = next(folder.parent.glob("tensorflow_core"), folder)
    info = read_text(folder / "python/platform/build_info.py")
    build.has_cuda = bool(re.search(r"is_cuda_build\W+True", info))
    if build.has_cuda:
        build.loader = next(map(str, sorted(folder.glob("libtensorflow_framework.so*"))), None)
        cuda_versions.read(folder, build)


def _find(module: str) -> Package | None:
    """Returns the package that importing `module` would load, without importing it."""
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    if not spec or not spec.origin:
        return None
    folder = Path(os.path.abspath(spec.origin)).parent
    site_packages = folder.parents[module.count(".")]
    dist_info = _dist_info(site_packages, module)
    package = Package(module.rpartition(".")[2], str(folder))
    package.version = _name_and_version(dist_info)[1] if dist_info else None
    own_copy = Path(sysconfig.get_paths()["purelib"], *module.split("."))
    if own_copy.is_dir() and not own_copy.samefile(folder):
        pythonpath = map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(":"))
        if str(site_packages) in pythonpath:
            package.hides_own_copy_through = "PYTHONPATH"
        elif str(site_packages) == site.getusersitepackages():
            package.hides_own_copy_through = "~/.local"
    return package


def _dist_info(site_packages: Path, module: str) -> Path | None:
    """Returns the .dist-info folder of the distribution that provides `module`."""
    pattern = re.compile(rf"(?:{_DISTRIBUTIONS[module]})-\d.*\.dist-info", re.IGNORECASE)
    folders = sorted(site_packages.glob("*-info"))
    return next((folder for folder in folders if pattern.fullmatch(folder.name)), None)


def _add_ons(site_packages: Path) -> list[AddOn]:
    """Returns the packages that require certain TensorFlows, such as tensorflow-text.

    A requirement that belongs to an extra does not count.
    """
    packages = []
    named = [*site_packages.glob("tensorflow_*.dist-info"), *site_packages.glob("tf_*.dist-info")]
    for dist_info in sorted(named):
        requirements = _REQUIRES.findall(read_text(dist_info / "METADATA"))
        wants = [wanted.strip(" ()") for wanted, marker in requirements if "extra" not in marker]
        if wants:
            packages.append(AddOn(*_name_and_version(dist_info), wants))
    return packages


def _shared_files(site_packages: Path) -> list[SharedFile]:
    """Returns one shared file for each set of NVIDIA's wheels that overwrite each other."""
    owners = defaultdict(list)
    for dist_info in sorted(site_packages.glob("nvidia_*.dist-info")):
        for path in _LIBRARY.findall(read_text(dist_info / "RECORD")):
            owners[path].append("==".join(_name_and_version(dist_info)))
    examples: dict[tuple[str, ...], SharedFile] = {}
    for path, wheels in sorted(owners.items()):
        if len({wheel.partition("==")[0] for wheel in wheels}) > 1:
            examples.setdefault(tuple(wheels), SharedFile(str(site_packages / path), wheels))
    return list(examples.values())


def _name_and_version(dist_info: Path) -> tuple[str, str]:
    name, _, version = dist_info.stem.partition("-")
    return name.replace("_", "-"), version
