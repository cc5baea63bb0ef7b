"""Records in the image which GPUs its libraries have code for, to spare `check` the reading."""

import functools
import io
import json
import re
from dataclasses import asdict
from posixpath import basename, dirname

from tfcontainer.host import paths
from tfcontainer.image.formats.table import Entry
from tfcontainer.image.layout.cuda import TOOLKIT
from tfcontainer.image.layout.tree import IN_PREFIX, OWN, Tree
from tfcontainer.image.recipe import digest_of_files
from tfcontainer.image.store import SegmentStore
from tfcontainer.node import fatbin, fit
from tfcontainer.node.probes import gpu_code

_PAGE = 1 << 17
_READER = [paths.PACKAGE / "node" / name for name in ("fatbin.py", "fit.py", "probes/gpu_code.py")]


def record(tree: Tree, store: SegmentStore) -> None:
    """Adds the record. It is cached as a segment of its own, so a rebuild reads no library."""
    libraries = _libraries(tree)
    contents = {path: tree.files[path].value for path in libraries.values()}
    name = store.name("gpu-code", contents, digest_of_files(_READER))
    files = store.find(name, OWN)
    if files is None:
        with store.writing(name, OWN, public=False) as segment:
            data = io.BytesIO(_measure(tree, libraries).encode())
            segment.add_file(gpu_code.RECORD_FILE, data, executable=False)
        files = segment.files
    text = files[gpu_code.RECORD_FILE].read()
    tree.add(IN_PREFIX + gpu_code.RECORD_FILE, Entry.of(text, owner=OWN))


def _libraries(tree: Tree) -> dict[str, str]:
    """The files that `check` will ask about, by the library's name."""
    files = {}
    for loader in tree.glob(f"{tree.site_packages}/tensorflow*/libtensorflow_framework.so*"):
        for name in reversed(gpu_code.TENSORFLOWS_FILES):
            if tree.has(path := f"{dirname(loader)}/{name}"):
                files[fit.TENSORFLOW] = tree.follow(path)
    for title, pattern in gpu_code.NVIDIAS_FILES.items():
        for link in tree.glob(f"{TOOLKIT}/lib64/*"):
            if re.match(pattern, basename(link)):
                files[title] = tree.follow(link)
    return {title: path for title, path in files.items() if path in tree.files}


def _measure(tree: Tree, libraries: dict[str, str]) -> str:
    rows, capabilities = [], list(fit.CAPABILITIES)
    for title, path in libraries.items():
        code = gpu_code.read(title, f"/{path}", _reader(tree.files[path]), capabilities)
        rows.append(asdict(code))
        if title == fit.TENSORFLOW:
            # To prove that a library has no code for a GPU, all its headers must be read.
            capabilities = [
                each for each in capabilities if fit.of_library(code, each) != fit.Fit.CANNOT_WORK
            ]
    return json.dumps(rows, indent=2)


def _reader(library: Entry) -> fatbin.Read:
    """Returns a reader that keeps its last pages, since each read decompresses a whole block."""
    page = functools.lru_cache(maxsize=2)(lambda number: library.read(number * _PAGE, _PAGE))

    def read(offset: int, size: int) -> bytes:
        number, start = divmod(offset, _PAGE)
        if start + size > _PAGE:
            return library.read(offset, size)
        return page(number)[start : start + size]

    return read
