"""Installs the packages' file tables over one another, and settles the paths that several have."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.host.wording import first_few
from tfcontainer.image.formats.table import Entry, FileTable
from tfcontainer.image.layout.tree import IN_PREFIX, follow
from tfcontainer.packages import core
from tfcontainer.packages.destination import PYTHON_HEADERS, for_python

_PATHS_SHOWN = 3


def join(packages: Iterable[FileTable], python: str, added: Collection[str]) -> FileTable:
    """Returns all packages' files under the prefix. Where two have one path, the later wins.

    `added` are the owners that the user added. Their overlaps are named in a note.
    """
    files: FileTable = {}
    overlaps: dict[tuple[str, str], list[str]] = defaultdict(list)
    for package in packages:
        for path, entry in _placed(package, files, python).items():
            earlier = files.setdefault(path, entry)
            # What is there already keeps its owner, so that its Docker layer does not change.
            if (earlier.kind, earlier.value) == (entry.kind, entry.value):
                continue
            winner, loser = entry, earlier
            if _links_to_newer_library(earlier, entry):
                winner, loser = earlier, entry
            files[path] = winner
            is_users = earlier.owner in added or entry.owner in added
            if is_users and earlier.value != entry.value and "/__pycache__/" not in path:
                _require_harmless(path, earlier.owner, entry.owner)
                overlaps[winner.owner, loser.owner].append(f"/{path}")
    for (used, hidden), paths in overlaps.items():
        progress.note(
            f"{used} and {hidden} both have {first_few(sorted(paths), _PATHS_SHOWN)}. "
            f"The image has the file(s) of {used}."
        )
    return files


def _placed(package: FileTable, installed: FileTable, python: str) -> FileTable:
    """Returns a package's files by their paths in the image, through links to folders."""
    folders: dict[str, str] = {}
    placed = {}
    has_headers = any(path.startswith(PYTHON_HEADERS) for path in package)
    for path, entry in package.items():
        if has_headers and path.endswith(".dist-info/RECORD"):
            headers = for_python(PYTHON_HEADERS, python)
            record = entry.read().replace(PYTHON_HEADERS.encode(), headers.encode())
            entry = Entry.of(record, owner=entry.owner)
        folder, name = posixpath.split(IN_PREFIX + for_python(path, python))
        if folder not in folders:
            real = follow(installed, folder)
            folders[folder] = real if f"{real}/".startswith(IN_PREFIX) else folder
        placed[f"{folders[folder]}/{name}"] = entry
    return placed


def _links_to_newer_library(first: Entry, second: Entry) -> bool:
    """Whether both link to one library, and the first to a newer release.

    conda would keep the second, and so break all that needs the first. ldconfig keeps the newer.
    """
    if first.kind != "link" or second.kind != "link":
        return False
    name, _, version = first.value.partition(".so.")
    other_name, _, other_version = second.value.partition(".so.")
    return name == other_name and numbers(version) > numbers(other_version)


def _require_harmless(path: str, first: str, second: str) -> None:
    """Fails if a user's package and TensorFlow or CUDA write one file. pip would let them."""
    is_protected = any(core.is_protected(owner.partition(":")[2]) for owner in (first, second))
    # Each of NVIDIA's wheels has an __init__.py, and TensorFlow has TensorBoard's command.
    is_shared = re.search(rf"/nvidia/(.*/)?__init__\.|^{IN_PREFIX}bin/", path)
    if is_protected and not is_shared:
        raise Error(
            f"{second} would replace /{path} of {first}.",
            fix="leave out one of them, or the package that needs it.",
        )
