"""The cache as a whole: who may use it, what it holds, and emptying it."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfcontainer import paths, process, progress

PARTS = {
    "Apptainer": ("apptainer-*",),  # first, as it shares its files with the downloads
    "downloads": ("conda", "uv", "repodata"),
    "packed stacks": ("stacks", "receipts"),
    "unfinished pulls": ("pulls-*",),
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
        try:
            status = os.lstat(path)
        except FileNotFoundError:  # a build or a pull is at work
            return 0
        if status.st_ino in seen:
            return 0
        seen.add(status.st_ino)
        return status.st_blocks * 512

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
    """Empties these parts, but for what a pull is using. Builds are waited for."""
    with exclusively():
        temporary = list(paths.cache_folder("tmp").iterdir())
        in_use = [folder for folder in temporary if paths.may_be_in_use(folder)]
        for folder in in_use:
            progress.note(f"Leaving {folder}, which a pull may be using.")
        for part in parts:
            if part == "temporary files":
                for path in set(temporary).difference(in_use):
                    _remove(path)
            elif part == "unfinished pulls":
                for folder in _folders(part):
                    forget_pulled(folder.glob("*"))
            elif part == "Apptainer" and in_use:
                progress.note("Leaving Apptainer, which a pull may be using.")
            else:
                for folder in _folders(part):
                    paths.remove(folder)


def pulls() -> Path:
    """The folder of this user's unfinished pulls. It is private, even in a shared cache."""
    folder = paths.cache_folder(f"pulls-{os.getuid()}")
    folder.chmod(0o700)  # fails if another user made it
    return folder


def forget_pulled(files: Iterable[Path]) -> None:
    """Deletes files of unfinished pulls, but for those that a pull has locked."""
    for path in files:
        with suppress(OSError), path.open("r+b") as file:
            if paths.try_lock(file):
                path.unlink()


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


def _remove(path: Path) -> None:
    """As much of a file or a folder as can be. In a shared cache it may be another user's."""
    if path.is_dir() and not path.is_symlink():
        paths.remove(path)
    else:
        with suppress(OSError):
            path.unlink()


def _folders(part: str) -> list[Path]:
    return [folder for pattern in PARTS[part] for folder in paths.cache().glob(pattern)]
