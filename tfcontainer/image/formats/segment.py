"""A segment is one package, packed: its compressed blocks, then its file table, then a trailer.

Its offsets count from its own start, so a SIF holds each segment whole, as the cache has it.
"""

import functools
import hashlib
import json
import os
import struct
from collections.abc import Iterator
from typing import IO, Any

import zstandard
from isal import isal_zlib

from tfcontainer.host import parallel
from tfcontainer.image.formats.blocks import Block, BlockReader, BlockWriter, Compression, Place
from tfcontainer.image.formats.table import Entry, FileTable, Packed
from tfcontainer.runtime import parts

_TRAILER = struct.Struct("<QI")  # where the table starts, and the CRC-32 of all before the trailer
_CHUNK = 1 << 20


class DamagedError(Exception):
    """The file is not as it was written."""


class Segment:
    """A segment that lies at `base` in a file. The file must stay open while it is used."""

    def __init__(self, file: IO[bytes], base: int, size: int, *, name: str, owner: str) -> None:
        self.size, self.name, self.owner = size, name, owner
        self.is_temporary = False
        """Whether the file has no name, so that closing it frees its space."""
        start, end, self.checksum = _trailer(file, base, size)
        table: dict[str, Any] = json.loads(
            zstandard.decompress(os.pread(file.fileno(), end - start, start))
        )
        fragments = [Block(*row) for row in table["fragments"]]
        self.blocks = BlockReader(file, base, table["compression"], fragments)
        self.files: FileTable = {
            path: Entry(kind, value, length, Packed(self.blocks, Place(*place)), owner)
            for path, (kind, value, length, place) in table["files"].items()
        }

    def chunks(self, size: int = _CHUNK) -> Iterator[bytes]:
        """Yields all its bytes."""
        return parallel.ahead(lambda start: self._read(start, size), range(0, self.size, size))

    @functools.cached_property
    def digests(self) -> list[str]:
        """The SHA-256 of each of the parts that it is in an image."""

        def digest(start: int) -> str:
            return hashlib.sha256(self._read(start, parts.MAX_SIZE)).hexdigest()

        return list(parallel.ahead(digest, range(0, self.size, parts.MAX_SIZE)))

    def _read(self, start: int, most: int) -> bytes:
        return self.blocks.raw(start, min(most, self.size - start))


class SegmentWriter:
    """A `Destination` that packs what it is given into an empty file."""

    def __init__(self, file: IO[bytes], compression: Compression) -> None:
        self._file, self._blocks = file, BlockWriter(file, compression)
        self._rows: dict[str, tuple[str, str, int, Place]] = {}
        self.files: FileTable = {}
        """What it holds, once it is finished."""

    def add_file(self, path: str, stream: IO[bytes], *, executable: bool) -> tuple[str, int]:
        sha256, size, place = self._blocks.add(path, stream)
        self._rows[path] = "program" if executable else "file", sha256, size, place
        return sha256, size

    def add_link(self, path: str, target: str) -> None:
        self._rows[path] = "link", target, 0, Place()

    def add_copy(self, path: str, original: str) -> None:
        self._rows[path] = self._rows[original]

    def finish(self, owner: str = "", name: str = "") -> Segment:
        blocks = self._blocks
        blocks.flush()
        index = {"compression": blocks.compression, "fragments": blocks.fragments}
        table = zstandard.compress(json.dumps({**index, "files": self._rows}).encode())
        self._file.write(table + _TRAILER.pack(blocks.end, isal_zlib.crc32(table, blocks.checksum)))
        self._file.flush()
        finished = Segment(self._file, 0, self._file.tell(), name=name, owner=owner)
        self.files = finished.files
        return finished


def check(file: IO[bytes], base: int, size: int) -> None:
    """Reads the whole segment at `base`, and raises DamagedError unless it is intact."""
    _, end, expected = _trailer(file, base, size)
    checksum, buffer = 0, memoryview(bytearray(_CHUNK))
    for start in range(base, end, _CHUNK):
        parallel.check_stopped()
        length = os.preadv(file.fileno(), [buffer[: end - start]], start)
        checksum = isal_zlib.crc32(buffer[:length], checksum)
    if checksum != expected:
        raise DamagedError


def _trailer(file: IO[bytes], base: int, size: int) -> tuple[int, int, int]:
    """Returns where in the file the table starts and ends, and the checksum."""
    end = base + size - _TRAILER.size
    if end <= base:
        raise DamagedError
    offset, checksum = _TRAILER.unpack(os.pread(file.fileno(), _TRAILER.size, end))
    start = base + offset
    # The checksum does not cover the trailer, so see that the table starts where that says.
    if start >= end or os.pread(file.fileno(), 4, start) != zstandard.FRAME_HEADER:
        raise DamagedError
    return start, end, checksum
