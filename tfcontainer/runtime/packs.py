"""What a pack says of the folder that it was made from, and whether that has changed since.

A pack is a plain squashfs. Its note lies between the superblock and the data, which mounts skip.
"""

import json
import os
import struct
import time
from collections import deque
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfcontainer.host.errors import Error
from tfcontainer.node.record.files import from_json

SUFFIX = ".sqfs"
_SUPERBLOCK = struct.Struct("<4s36xQ48x")  # the magic number, and the size in bytes
_MARK = b"tfcontainer pack\n"
_LONGEST_NOTE = 1 << 16
_SECONDS_TO_COMPARE, _ALWAYS_COMPARED = 1.0, 300
_FIRST_ENTRIES = 2000


@dataclass(frozen=True)
class Note:
    folder: str
    """With no symlink in it."""
    files: int
    latest_change: int
    """The latest ctime in the folder, in nanoseconds. So only the file server's clock counts."""
    escaping_link: str = ""
    """A relative symlink that leads out of the folder, if there is one."""

    def head(self) -> bytes:
        """Returns all that comes before the data, with room for the superblock."""
        head = bytes(_SUPERBLOCK.size) + _MARK + json.dumps(asdict(self)).encode() + b"\n"
        return head + bytes(-len(head) % 4096)


class Comparison(NamedTuple):
    changed: str | None
    """A path that has changed."""
    paths_compared: int
    is_complete: bool


def note(pack: Path) -> Note | None:
    """Returns None for a file that tfcontainer did not pack."""
    if not pack.is_file():
        return None
    with pack.open("rb") as file:
        file.seek(_SUPERBLOCK.size)
        if file.read(len(_MARK)) == _MARK:
            with suppress(ValueError):
                return from_json(Note, file.readline(_LONGEST_NOTE))
    return None


def require_whole(pack: Path) -> None:
    """Refuses what is no squashfs, or only the start of one."""
    magic, size = b"", 0
    if pack.is_file():
        with pack.open("rb") as file:
            magic, size = _SUPERBLOCK.unpack(file.read(_SUPERBLOCK.size).ljust(_SUPERBLOCK.size))
    if magic != b"hsqs":
        raise Error(
            f"{pack} is not a pack, or any other squashfs.",
            fix="give --data the file that 'tfcontainer pack FOLDER' makes.",
        )
    if pack.stat().st_size < size:
        raise Error(
            f"{pack} is cut short: it has {pack.stat().st_size:,} of its {size:,} bytes.",
            fix="copy it again, or pack its folder again.",
        )


def compare(note: Note) -> Comparison:
    """Looks for a change in the folder, for about a second at most.

    Adding, removing or renaming a file changes its folder's time. So the upper folders come first,
    and at first only the start of each. A folder that is gone or empty was given up for the pack.
    """
    deadline, count = time.monotonic() + _SECONDS_TO_COMPARE, 0
    try:
        with os.scandir(note.folder) as entries:
            is_empty = next(entries, None) is None
        if not is_empty and os.stat(note.folder).st_ctime_ns > note.latest_change:
            return Comparison(note.folder, 1, is_complete=False)
    except OSError:
        return Comparison(None, 0, is_complete=True)
    waiting: deque[tuple[str, int, int | None]] = deque([(note.folder, 0, _FIRST_ENTRIES)])
    rests: deque[tuple[str, int, int | None]] = deque()
    while waiting or rests:
        folder, start, stop = (waiting or rests).popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, start, stop):
                if entry.stat(follow_symlinks=False).st_ctime_ns > note.latest_change:
                    return Comparison(entry.path, count, is_complete=False)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append((entry.path, 0, _FIRST_ENTRIES))
                count += 1
                if count > _ALWAYS_COMPARED and time.monotonic() > deadline:
                    return Comparison(None, count, is_complete=False)
            if next(entries, None):
                rests.append((folder, _FIRST_ENTRIES, None))
    return Comparison(None, count, is_complete=True)
