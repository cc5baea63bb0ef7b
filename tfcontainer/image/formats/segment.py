"""A segment is one package, packed: its compressed blocks, then its file table, then a trailer.

Its offsets count from its own start, so an image is made of segments by copying their blocks.
"""

import json
import os
import struct
from typing import IO, Any

import zstandard
from isal import isal_zlib

from tfcontainer.host import parallel
from tfcontainer.image.formats.blocks import Block, BlockReader, BlockWriter, Compression, Place
from tfcontainer.image.formats.table import Entry, FileTable, Packed

_TRAILER = struct.Struct("<QI")  # where the table starts, and the CRC-32 of all before the trailer
_CHUNK = 1 << 20


class DamagedError(Exception):
    """The file is not as it was written."""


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

    def finish(self, owner: str = "", *, is_temporary: bool = False) -> None:
        blocks = self._blocks
        blocks.flush()
        index = {"compression": blocks.compression, "fragments": blocks.fragments}
        table = zstandard.compress(json.dumps({**index, "files": self._rows}).encode())
        self._file.write(table + _TRAILER.pack(blocks.end, isal_zlib.crc32(table, blocks.checksum)))
        self._file.flush()
        self.files = read(self._file, owner, is_temporary=is_temporary)


def check(file: IO[bytes]) -> None:
    """Reads the whole segment, and raises DamagedError unless it is intact."""
    _, end, expected = _trailer(file)
    checksum, buffer = 0, memoryview(bytearray(_CHUNK))
    for start in range(0, end, _CHUNK):
        parallel.check_stopped()
        size = os.preadv(file.fileno(), [buffer[: end - start]], start)
        checksum = isal_zlib.crc32(buffer[:size], checksum)
    if checksum != expected:
        raise DamagedError


def read(file: IO[bytes], owner: str = "", *, is_temporary: bool = False) -> FileTable:
    """Returns the segment's files. The file must stay open while they are read."""
    start, end, _ = _trailer(file)
    table: dict[str, Any] = json.loads(
        zstandard.decompress(os.pread(file.fileno(), end - start, start))
    )
    reader = BlockReader(file, table["compression"], [Block(*row) for row in table["fragments"]])
    reader.is_temporary = is_temporary
    return {
        path: Entry(kind, value, size, Packed(reader, Place(*place)), owner)
        for path, (kind, value, size, place) in table["files"].items()
    }


def _trailer(file: IO[bytes]) -> tuple[int, int, int]:
    """Returns the table's start and end, and the checksum."""
    end = os.fstat(file.fileno()).st_size - _TRAILER.size
    if end <= 0:
        raise DamagedError
    start, checksum = _TRAILER.unpack(os.pread(file.fileno(), _TRAILER.size, end))
    # The checksum does not cover the trailer, so see that the table starts where that says.
    if start >= end or os.pread(file.fileno(), 4, start) != zstandard.FRAME_HEADER:
        raise DamagedError
    return start, end, checksum
