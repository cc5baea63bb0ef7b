"""Writes ld.so.cache, so that libraries load whatever becomes of LD_LIBRARY_PATH."""

import os
import posixpath
from pathlib import Path

from tfcontainer.host import paths, process
from tfcontainer.image.formats import apptainer_image
from tfcontainer.image.formats.table import Entry
from tfcontainer.image.layout import elf
from tfcontainer.image.layout.tree import IN_PREFIX, OWN, Tree

_FOLDERS = (f"{IN_PREFIX}cuda/lib64", f"{IN_PREFIX}lib")
_SETTINGS = "etc/ld.so.conf.d/zz-tfcontainer.conf"


def add_settings(tree: Tree) -> None:
    tree.add(_SETTINGS, Entry.of("".join(f"/{folder}\n" for folder in _FOLDERS).encode()))
    if not tree.has("etc/ld.so.conf"):
        tree.add("etc/ld.so.conf", Entry.of((paths.IMAGES / "rootfs/etc/ld.so.conf").read_bytes()))


def index(tree: Tree, ldconfig: Entry, *, base: Path | None, work: Path) -> None:
    """Runs ldconfig on stubs for the libraries: among the base's files, or in an empty tree."""
    work.mkdir()
    root = base or work / "root"
    system = [] if base else ["usr/lib64"]
    for path in [_SETTINGS, "etc/ld.so.conf"]:
        if not os.path.lexists(root / path):
            _place(root / path, tree.files[path].read())
    for folder in [*system, *_FOLDERS]:
        for path in tree.glob(f"{folder}/l*.so*"):
            _place_stub(tree, path, root)
    if not base:
        (root / "lib64").symlink_to("usr/lib64")

    apptainer_image.write_file(work / "ldconfig", ldconfig)
    # -X: make no links. -i: keep no side cache.
    process.run([work / "ldconfig", "-X", "-i", "-r", root]).require(
        "cannot index the image's libraries.", fix="build on a CPU of level x86-64-v2 or later."
    )
    tree.add("etc/ld.so.cache", Entry.of((root / "etc/ld.so.cache").read_bytes(), owner=OWN))


def _place_stub(tree: Tree, path: str, root: Path) -> None:
    real = tree.follow(path)
    library = tree.files.get(real)
    # A link out of our folders leads to a file of the base's, which must stay as it is.
    if not (library and library.is_file) or isinstance(library.data, Path):
        return
    if not (root / real).exists():
        name = elf.soname(library)
        if name is None:
            return
        _place(root / real, elf.stub(name))
    if real != path:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(posixpath.relpath(f"/{real}", f"/{posixpath.dirname(path)}"))


def _place(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
