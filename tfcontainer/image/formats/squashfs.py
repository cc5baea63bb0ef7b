"""Writes a table of files as squashfs 4.0, as Linux's fs/squashfs/squashfs_fs.h defines it.

mksquashfs would need every file on disk, and would compress gigabytes again for each added package.
Here the data are whole segments, so a package is the same bytes in every image. Only the superblock
before them and the tables after them are new. Everything belongs to root.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tfcontainer.image.formats.blocks import (
    BLOCK_SIZES,
    NO_FRAGMENT,
    Block,
    BlockReader,
    Compression,
    Place,
)
from tfcontainer.image.formats.segment import Segment
from tfcontainer.image.formats.table import MTIME, Entry, FileTable, Packed, with_folders

_SUPERBLOCK_SIZE = 96
_FOLDER, _FILE, _LINK = 1, 2, 3
_EXTENDED = 7  # added to a type, for the inode with wide fields
_COMPRESSORS = {"gzip": 1, "zstd": 6}
_NO_XATTRS = 0x200
_NONE32, _NONE64 = 2**32 - 1, 2**64 - 1
_METADATA_BLOCK = 8192
_UNCOMPRESSED = 0x8000
_MAX_RUN = 256
_PADDING = 4096  # loop devices need whole sectors


class _Table:
    """A stream of metadata, in blocks. It is small and read at every lookup, so not compressed."""

    def __init__(self) -> None:
        self._pending, self._written = bytearray(), bytearray()
        self.starts: list[int] = []

    @property
    def position(self) -> tuple[int, int]:
        """The start of the current block, and the offset in it."""
        return len(self._written), len(self._pending)

    def add(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) >= _METADATA_BLOCK:
            self._flush()

    def finish(self) -> bytes:
        if self._pending:
            self._flush()
        return bytes(self._written)

    def _flush(self) -> None:
        block = bytes(self._pending[:_METADATA_BLOCK])
        del self._pending[:_METADATA_BLOCK]
        self.starts.append(len(self._written))
        self._written += struct.pack("<H", len(block) | _UNCOMPRESSED) + block


class _Inode(NamedTuple):
    name: bytes
    kind: int
    number: int
    block: int
    offset: int


class _Tree:
    def __init__(self, files: FileTable, place_of: Callable[[Entry], Place]) -> None:
        self._entries, self._place_of = with_folders(files), place_of
        self._children: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self._entries, key=os.fsencode):
            self._children[path.rpartition("/")[0]].append(path)
        # A folder's listing holds its inodes' numbers as small differences, so they run together.
        paths = ["", *(path for children in self._children.values() for path in children)]
        self.numbers = {path: number for number, path in enumerate(paths, 1)}
        self.inodes, self.folders = _Table(), _Table()

    def add(self, path: str, parent: int) -> _Inode:
        """Writes an inode, after those of all that it holds."""
        entry, number = self._entries.get(path, Entry("folder")), self.numbers[path]
        if entry.is_folder:
            kind, body = _FOLDER, self._folder(path, parent)
        elif entry.is_file:
            start, sizes, fragment, offset = self._place_of(entry)
            fields = start, entry.size, 0, 1, fragment, offset, _NONE32, *sizes
            kind, body = _FILE, struct.pack(f"<3Q{4 + len(sizes)}I", *fields)
        else:
            target = os.fsencode(entry.value)
            kind, body = _LINK, struct.pack("<2I", 1, len(target)) + target
        inode = _Inode(os.fsencode(path.rpartition("/")[2]), kind, number, *self.inodes.position)
        written = kind if kind == _LINK else kind + _EXTENDED
        self.inodes.add(struct.pack("<4H2I", written, entry.mode, 0, 0, MTIME, number) + body)
        return inode

    def _folder(self, path: str, parent: int) -> bytes:
        children = [self.add(child, self.numbers[path]) for child in self._children[path]]
        block, offset = self.folders.position
        listing = b"".join(map(_listing, _runs(children)))
        self.folders.add(listing)
        links = 2 + sum(child.kind == _FOLDER for child in children)
        # The size counts . and .., which are not stored.
        return struct.pack("<4I2HI", links, len(listing) + 3, block, parent, 0, offset, _NONE32)


def _runs(inodes: list[_Inode]) -> Iterator[list[_Inode]]:
    """Groups the inodes that can share a header in a listing."""
    run: list[_Inode] = []
    for inode in inodes:
        if run and (inode.block != run[0].block or len(run) == _MAX_RUN):
            yield run
            run = []
        run.append(inode)
    if run:
        yield run


def _listing(run: list[_Inode]) -> bytes:
    first = run[0]
    return struct.pack("<3I", len(run) - 1, first.block, first.number) + b"".join(
        struct.pack("<Hh2H", i.offset, i.number - first.number, i.kind, len(i.name) - 1) + i.name
        for i in run
    )


class _Data:
    """Where the segments' blocks are, once the segments follow one another and the superblock."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.end = _SUPERBLOCK_SIZE
        self.fragments: list[Block] = []
        self._firsts: dict[BlockReader, tuple[int, int]] = {}
        for segment in segments:
            self._firsts[segment.blocks] = self.end, len(self.fragments)
            self.fragments += [Block(self.end + at, size) for at, size in segment.blocks.fragments]
            self.end += segment.size

    def place_of(self, entry: Entry) -> Place:
        assert isinstance(entry.data, Packed)
        place, (first_byte, first_fragment) = entry.data.place, self._firsts[entry.data.segment]
        if place.fragment == NO_FRAGMENT:
            return place._replace(start=first_byte + place.start)
        return place._replace(fragment=first_fragment + place.fragment)


def around(
    segments: Sequence[Segment], files: FileTable, compression: Compression
) -> tuple[bytes, bytes]:
    """Returns the bytes before and after the segments, which must hold the data of all `files`."""
    data, tables, block_size = _Data(segments), bytearray(), BLOCK_SIZES[compression]

    def append(table: bytes) -> int:
        start = data.end + len(tables)
        tables.extend(table)
        return start

    def append_lookup(rows: bytes) -> int:
        table = _Table()
        table.add(rows)
        start = append(table.finish())
        return append(b"".join(struct.pack("<Q", start + block) for block in table.starts))

    tree = _Tree(files, data.place_of)
    root = tree.add("", parent=len(tree.numbers) + 1)
    inodes, folders = append(tree.inodes.finish()), append(tree.folders.finish())
    fragments = append_lookup(b"".join(struct.pack("<QI4x", *row) for row in data.fragments))
    owners = append_lookup(struct.pack("<I", 0))
    size = append(b"")
    append(bytes(-size % _PADDING))
    root_inode = root.block << 16 | root.offset
    superblock = struct.pack(
        "<4s4I6H8Q",
        *(b"hsqs", len(tree.numbers), MTIME, block_size, len(data.fragments)),
        *(_COMPRESSORS[compression], block_size.bit_length() - 1, _NO_XATTRS, 1, 4, 0),
        *(root_inode, size, owners, _NONE64, inodes, folders, fragments, _NONE64),
    )
    assert len(superblock) == _SUPERBLOCK_SIZE
    return superblock, bytes(tables)
