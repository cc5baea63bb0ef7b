"""Loads each CUDA library by name. TensorFlow does too, but does not say which one failed."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import struct
import sys
from pathlib import Path
from typing import BinaryIO, Iterator, NamedTuple

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node.facts import Build, Library
from tfcontainer.node.isolation import Step
from tfcontainer.node.probes.files import read_bytes

# cuDNN loads its parts at the first convolution, long after TensorFlow has listed the GPU.
_CUDNN_PARTS = {
    "8": "ops_infer ops_train cnn_infer cnn_train adv_infer adv_train",
    "9": "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled",
}
_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDNN_HOME", "CUDNN_ROOT", "CONDA_PREFIX")
_LIBRARY_FOLDERS = ("lib64", "lib", "targets/*/lib", "extras/CUPTI/lib64")

_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_RPATH, _DT_RUNPATH = 5, 15, 29
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


class _Dependency(NamedTuple):
    name: str
    asked_by: str | None = None
    """The library that loads it, unless TensorFlow does."""
    required: bool = True
    """Whether TensorFlow needs it in order to use a GPU."""


class _LinkMap(ctypes.Structure):
    """The first fields of glibc's struct link_map."""

    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def probe(build: Build) -> Iterator[Step | list[Library]]:
    libraries: dict[str, Library] = {}
    for name, asked_by, required in _libraries_to_load(build):
        yield Step(f"loading {name}")
        loader = libraries[asked_by].path if asked_by else build.loader
        if asked_by and not loader:
            continue  # the library that asks for it did not load, and is reported already
        handle, library = _load_for(name, loader)
        library.required = required
        if handle and name.startswith("libcudnn.so"):
            library.version = _cudnn_version(handle)
        not_found = re.match(r"(\S+): cannot open shared object file", library.error or "")
        if not_found:
            library.missing = not_found[1]
            library.nearby = _copies_of(not_found[1], build)
        libraries[name] = library
        yield list(libraries.values())


def load(name: str) -> tuple[ctypes.CDLL | None, Library]:
    """Loads a library by name or by path, and tells where it came from."""
    library = Library(os.path.basename(name))
    try:
        handle = ctypes.CDLL(name)
    except OSError as error:
        library.error = str(error)
        return None, library
    link_map = ctypes.POINTER(_LinkMap)()
    rtld_di_linkmap = 2
    dlinfo = ctypes.CDLL("libdl.so.2").dlinfo
    dlinfo(ctypes.c_void_p(handle._handle), rtld_di_linkmap, ctypes.byref(link_map))
    library.path = os.path.realpath(os.fsdecode(link_map.contents.path))
    return handle, library


def _load_for(name: str, loader: str | None) -> tuple[ctypes.CDLL | None, Library]:
    """Loads the file that the library at the path `loader` would get if it asked for `name`."""
    with contextlib.suppress(OSError):
        # What an earlier library brought with it is found by name, wherever it is.
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
        return load(name)
    for path in candidates(name, loader):
        handle, library = load(path)
        if "wrong ELF class" not in (library.error or ""):
            return handle, library
    return None, Library(name, error=f"{name}: cannot open shared object file: not on the path")


def _libraries_to_load(build: Build) -> Iterator[_Dependency]:
    """Yields the libraries that this build loads, each after the one that asks for it."""
    versions = build.library_versions
    optional = ["cupti", "curand"] if numbers(build.version) >= (2, 13) else ["cupti"]
    for short_name, version in versions.items():
        name = f"lib{short_name}.so.{version}"
        yield _Dependency(name, required=short_name not in optional)
        if short_name == "cublas" and numbers(version) >= (11,):
            yield _Dependency(f"libcublasLt.so.{version}", asked_by=name)
        if short_name == "cudnn":
            for part in _CUDNN_PARTS.get(version, "").split():
                yield _Dependency(f"libcudnn_{part}.so.{version}", asked_by=name)
    if versions.get("cudart") == "12":
        yield _Dependency("libnvrtc.so.12", required=False)
        yield _Dependency("libnccl.so.2", required=False)


def _cudnn_version(cudnn: ctypes.CDLL) -> str:
    cudnn.cudnnGetVersion.restype = ctypes.c_size_t
    number = cudnn.cudnnGetVersion()
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def cuda_roots(build: Build) -> list[Path]:
    """Returns the folders that may hold CUDA, whether or not TensorFlow looks there.

    NVIDIA's wheels come first, since they were chosen for this TensorFlow.
    """
    path = Path(build.path or "/")
    parents = [path.parent, path.parent.parent, *map(Path, sys.path)]
    wheels = [wheel for parent in parents for wheel in sorted(parent.glob("nvidia/*"))]
    named = [Path(os.environ[name]) for name in _VARIABLES if os.environ.get(name)]
    usual = [Path(sys.prefix), *sorted(Path("/usr/local").glob("cuda*")), Path("/opt/cuda")]
    return [root for root in dict.fromkeys(wheels + named + usual) if os.path.isdir(root)]


def _copies_of(name: str, build: Build) -> list[str]:
    """Finds every version of a library, such as libcudnn.so.8 and .so.9 for `libcudnn.so.9`."""
    pattern = name.partition(".so")[0] + ".so.*"
    folders = [
        folder
        for root in cuda_roots(build)
        for subfolder in _LIBRARY_FOLDERS
        for folder in root.glob(subfolder)
    ]
    folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    files = (file for folder in folders for file in sorted(folder.glob(pattern)))
    return list(dict.fromkeys(os.path.abspath(file) for file in files if os.path.isfile(file)))


def candidates(name: str, loader: str | None) -> list[str]:
    """Returns the files that `loader` could get for `name`, in the order of ld.so(8).

    Asking the dynamic linker from Python would apply Python's search path, and not TensorFlow's.
    """
    rpath, runpath = _search_paths(loader) if loader else ([], [])
    folders: list[str] = []
    if not runpath:  # a RUNPATH turns off both the library's RPATH and the program's
        program_rpath, _ = _search_paths(os.path.realpath(sys.executable))
        folders += rpath + program_rpath
    if os.environ.get("LD_LIBRARY_PATH"):
        folders += os.environ["LD_LIBRARY_PATH"].split(":")
    folders += runpath
    paths = [os.path.join(folder or ".", name) for folder in folders]
    paths += _in_ld_cache(name) + [os.path.join(folder, name) for folder in _SYSTEM_FOLDERS]
    return [path for path in paths if os.path.isfile(path)]


def _search_paths(binary: str) -> tuple[list[str], list[str]]:
    """Returns the folders in a 64-bit binary's RPATH, and those in its RUNPATH."""
    try:
        with open(binary, "rb") as file:
            strings = _dynamic_strings(file)
    except (OSError, struct.error, StopIteration, KeyError):
        return [], []
    origin = os.path.dirname(binary)

    def folders(tag: int) -> list[str]:
        entries = filter(None, strings.get(tag, "").split(":"))
        return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries]

    return folders(_DT_RPATH), folders(_DT_RUNPATH)


def _dynamic_strings(file: BinaryIO) -> dict[int, str]:
    """Returns the RPATH and RUNPATH entries of an ELF file's dynamic section, by their tags."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    magic, table, count = struct.unpack("<5s27xQ16xH", read(0, 58))
    if magic != b"\x7fELF\x02":
        return {}
    # Each segment's type, place in the file, place in memory, and size in the file.
    segments = list(struct.iter_unpack("<I4xQQ8xQ16x", read(table, 56 * count)))
    dynamic = next(read(offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC)
    tags = dict(struct.iter_unpack("<qQ", dynamic))
    strings = next(
        offset + tags[_DT_STRTAB] - address
        for kind, offset, address, size in segments
        if kind == _PT_LOAD and address <= tags[_DT_STRTAB] < address + size
    )
    return {
        tag: os.fsdecode(read(strings + tags[tag], 1 << 18).partition(b"\0")[0])
        for tag in (_DT_RPATH, _DT_RUNPATH)
        if tag in tags
    }


def _in_ld_cache(name: str) -> list[str]:
    cache = os.fsdecode(read_bytes("/etc/ld.so.cache"))
    return re.findall(rf"(?<=\0)/[^\0]*/{re.escape(name)}(?=\0)", cache)
