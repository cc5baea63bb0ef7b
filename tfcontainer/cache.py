"""The cache as a whole: who may use it, what it holds, and emptying it."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfcontainer import paths, process, progress

PARTS = {
    "Apptainer": ("apptainer-*",),  # first, as it shares its files with the downloads
    "downloads": ("conda", "uv", "repodata"),
    "packed stacks": ("stacks", "receipts"),
    "temporary files": ("tmp",),
}
"""The folder `locks` is no part: it is tiny, and the same versions could not be had again."""


@contextmanager
def exclusively() -> Iterator[None]:
    """One build at a time. A second usually wants the same stack, and then finds it packed."""
    with (paths.cache_folder("tmp").parent / "lock").open("a") as file:
        if not paths.try_lock(file):
            progress.note(f"Waiting for another build that uses {paths.cache()}.")
            while not paths.try_lock(file):
                time.sleep(0.5)
        for folder in (paths.cache_folder("tmp"), paths.cache_folder("stacks")):
            paths.sweep(folder)
        yield


def sizes() -> dict[str, int]:
    """Bytes on disk, by part. A file with several names counts once."""
    seen: set[int] = set()

    def size(path: str) -> int:
        status = os.lstat(path)
        is_new = status.st_ino not in seen
        seen.add(status.st_ino)
        return status.st_blocks * 512 * is_new

    return {
        part: sum(
            size(os.path.join(parent, name))
            for folder in _folders(part)
            for parent, _, names in os.walk(folder)
            for name in names
        )
        for part in PARTS
    }


def clean(parts: Iterable[str]) -> None:
    with exclusively():
        for part in parts:
            for folder in _folders(part):
                paths.remove(folder)


def forget_downloads(owners: Iterable[str]) -> None:
    """Each is `conda:NAME` or `pypi:NAME`."""
    import uv

    for source, _, name in (owner.partition(":") for owner in owners):
        if source == "pypi":
            where = f"--cache-dir={paths.cache_folder('uv')}"
            process.run([uv.find_uv_bin(), "cache", "clean", where, name])
            continue
        for path in paths.cache_folder("conda").glob(f"{name}-*"):
            if path.name.rsplit("-", 2)[0] == name and path.is_dir():
                paths.remove(path)


def _folders(part: str) -> list[Path]:
    return [folder for pattern in PARTS[part] for folder in paths.cache().glob(pattern)]
