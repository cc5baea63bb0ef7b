"""Takes one locale out of glibc's locale-archive, which holds every one and is too large to ship.

The layout is that of glibc's locale/locarchive.h.
"""

import io
import posixpath
import struct
from typing import IO

from tfcontainer.packages.destination import Destination

LOCALE = "en_US.utf8"
_MAGIC = 0xDE020109
_CHUNK = 1 << 20
# In the order of their numbers. Number 6 is LC_ALL, which has no file.
_CATEGORIES = (
    *("LC_CTYPE", "LC_NUMERIC", "LC_TIME", "LC_COLLATE", "LC_MONETARY"),
    *("LC_MESSAGES/SYS_LC_MESSAGES", None, "LC_PAPER", "LC_NAME", "LC_ADDRESS"),
    *("LC_TELEPHONE", "LC_MEASUREMENT", "LC_IDENTIFICATION"),
)
_HEADER = struct.Struct("<14I")
_NAME = struct.Struct("<3I")  # its hash, where it is, and where its record is
_RECORD = struct.Struct(f"<4x{2 * len(_CATEGORIES)}I")  # each category's offset and size


class KeepingOneLocale:
    """Passes the sysroot on to a `Destination`, with one locale in place of the archive of all."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def add_file(self, path: str, stream: IO[bytes], *, executable: bool) -> tuple[str, int]:
        folder, name = posixpath.split(path)
        if name != "locale-archive":
            return self._destination.add_file(path, stream, executable=executable)
        for category, data in _extract(stream, LOCALE).items():
            place = f"{folder}/{LOCALE}/{category}"
            self._destination.add_file(place, io.BytesIO(data), executable=False)
        return "", 0

    def add_link(self, path: str, target: str) -> None:
        self._destination.add_link(path, target)

    def add_copy(self, path: str, original: str) -> None:
        self._destination.add_copy(path, original)


def _extract(archive: IO[bytes], name: str) -> dict[str, bytes]:
    """The files of the folder /usr/lib/locale/NAME. It never seeks, so a tar stream will do."""
    tables = archive.read(_HEADER.size)
    magic, _, names_at, _, name_slots, *_, checksums_at, _, _ = _HEADER.unpack(tables)
    if magic != _MAGIC:
        raise ValueError("this is not a locale archive")
    tables += archive.read(checksums_at - _HEADER.size)
    names = _NAME.iter_unpack(tables[names_at : names_at + name_slots * _NAME.size])
    wanted = name.encode() + b"\0"
    record_at = next((record for _, at, record in names if tables.startswith(wanted, at)), None)
    if record_at is None:
        raise ValueError(f"the locale archive has no {name}")
    record = _RECORD.unpack_from(tables, record_at)
    places = zip(record[::2], record[1::2], _CATEGORIES, strict=True)
    files, position = {}, len(tables)
    for offset, size, category in sorted(place for place in places if place[2]):
        for skipped in range(position, offset, _CHUNK):
            archive.read(min(_CHUNK, offset - skipped))
        files[str(category)] = archive.read(size)
        position = offset + size
    return files
