"""Writes the tables of squashfs 4.0, as Linux's fs/squashfs/squashfs_fs.h defines it.

mksquashfs would need every file on disk, and would compress gigabytes again for each added package.
An image's data are whole segments, so a package is the same bytes in every image. Only the
superblock before them and the tables after them are new.
"""

import os
import stat
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
_KINDS = {
    stat.S_IFDIR: 1,
    stat.S_IFREG: 2,
    stat.S_IFLNK: 3,
    stat.S_IFBLK: 4,
    stat.S_IFCHR: 5,
    stat.S_IFIFO: 6,
    stat.S_IFSOCK: 7,
}
_EXTENDED = 7  # added to the kind of a folder or a file, for the inode with wide fields
_COMPRESSORS = {"gzip": 1, "zstd": 6}
_NO_XATTRS = 0x200
_NONE32, _NONE64 = 2**32 - 1, 2**64 - 1
_METADATA_BLOCK = 8192
_UNCOMPRESSED = 0x8000
_MAX_RUN, _MAX_DIFFERENCE, _MAX_INDEX = 256, 2**15 - 1, 2**16 - 1
_PADDING = 4096  # loop devices need whole sectors
_HEADER, _ENTRY = struct.Struct("<4H2I"), struct.Struct("<Hh2H")


@dataclass(slots=True, eq=False)
class Inode:
    """A file of any type. With hard links, several folders hold the same one."""

    mode: int
    """With its type, as `stat` gives it."""
    mtime: int = MTIME
    body: bytes = b""
    """From `file_body`, `link_body` or `special_body`. `tables` makes a folder's."""
    children: "dict[bytes, Inode] | None" = None
    """A folder's, by name."""
    number: int = 0
    reference: int | None = None
    """Once it is written: the start of its block << 16, and its offset in that."""


class Tables(NamedTuple):
    superblock: bytes
    """What comes before the data."""
    after: list[bytes]


def file_body(place: Place, size: int, links: int = 1) -> bytes:
    start, sizes, fragment, offset = place
    fields = start, size, 0, links, fragment, offset, _NONE32, *sizes
    return struct.pack(f"<3Q{4 + len(sizes)}I", *fields)


def link_body(target: bytes) -> bytes:
    return struct.pack("<2I", 1, len(target)) + target


def special_body(status: os.stat_result) -> bytes:
    """Returns the body of a device, a named pipe or a socket."""
    if stat.S_ISBLK(status.st_mode) or stat.S_ISCHR(status.st_mode):
        return struct.pack("<2I", 1, status.st_rdev & _NONE32)
    return struct.pack("<I", 1)


class _Table:
    """A stream of metadata, in blocks. It is read at every lookup, so it is not compressed."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._blocks: list[bytes] = []
        self.block = 0
        """The start of the current block."""

    @property
    def offset(self) -> int:
        """The offset in the current block."""
        return len(self._pending)

    def add(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) >= _METADATA_BLOCK:
            self._flush()

    def finish(self) -> list[bytes]:
        if self._pending:
            self._flush()
        return self._blocks

    def _flush(self) -> None:
        block = self._pending[:_METADATA_BLOCK]
        del self._pending[:_METADATA_BLOCK]
        self._blocks.append(struct.pack("<H", len(block) | _UNCOMPRESSED) + block)
        self.block += len(self._blocks[-1])


class _Tree:
    """The tables of inodes and of folders' listings."""

    def __init__(self, root: Inode) -> None:
        self.inodes, self.listings = _Table(), _Table()
        # A listing holds its inodes' numbers as small differences, so they run together.
        root.number = self.count = 1
        folders = [(root, root)]
        for folder, _ in folders:
            assert folder.children is not None
            for name in sorted(folder.children):
                child = folder.children[name]
                if not child.number:
                    child.number = self.count = self.count + 1
                if child.children is not None:
                    folders.append((child, folder))
        # A folder's inode says where its listing is, which says where its children's inodes are.
        for folder, parent in reversed(folders):
            self._add_listing(folder, self.count + 1 if folder is root else parent.number)
        self.root = self._add_inode(root)

    def _add_inode(self, inode: Inode) -> int:
        """Writes an inode unless another link to it has, and returns its reference."""
        if inode.reference is None:
            inode.reference = self.inodes.block << 16 | self.inodes.offset
            kind = _KINDS[stat.S_IFMT(inode.mode)]
            if stat.S_ISREG(inode.mode) or stat.S_ISDIR(inode.mode):
                kind += _EXTENDED
            header = _HEADER.pack(kind, stat.S_IMODE(inode.mode), 0, 1, inode.mtime, inode.number)
            self.inodes.add(header + inode.body)
            inode.body = b""  # a million of them take much memory
        return inode.reference

    def _add_listing(self, folder: Inode, parent: int) -> None:
        assert folder.children is not None
        block, offset = self.listings.block, self.listings.offset
        # Without an index of its blocks, each lookup would read the listing from its start.
        size, indexed = 0, block
        index: list[bytes] = []
        for first_name, run in self._runs(folder.children):
            if self.listings.block != indexed and len(index) < _MAX_INDEX:
                indexed = self.listings.block
                index.append(struct.pack("<3I", size, indexed, len(first_name) - 1) + first_name)
            self.listings.add(run)
            size += len(run)
        links = 2 + sum(child.children is not None for child in folder.children.values())
        # The size counts . and .., which are not stored.
        fields = links, size + 3, block, parent, len(index), offset, _NONE32
        folder.body = struct.pack("<4I2HI", *fields) + b"".join(index)

    def _runs(self, children: dict[bytes, Inode]) -> Iterator[tuple[bytes, bytes]]:
        """Writes the inodes. Yields each run of entries with one header, after its first name."""
        entries: list[bytes] = []
        first_name, first_block, first_number = b"", 0, 0

        def run() -> tuple[bytes, bytes]:
            header = struct.pack("<3I", len(entries) - 1, first_block, first_number)
            return first_name, header + b"".join(entries)

        for name in sorted(children):
            inode = children[name]
            block, offset = divmod(self._add_inode(inode), 1 << 16)
            is_near = block == first_block and abs(inode.number - first_number) <= _MAX_DIFFERENCE
            if entries and (len(entries) == _MAX_RUN or not is_near):
                yield run()
                entries.clear()
            if not entries:
                first_name, first_block, first_number = name, block, inode.number
            kind = _KINDS[stat.S_IFMT(inode.mode)]
            entries.append(
                _ENTRY.pack(offset, inode.number - first_number, kind, len(name) - 1) + name
            )
        if entries:
            yield run()


def tables(
    root: Inode,
    data_end: int,
    compression: Compression,
    fragments: Sequence[Block] = (),
    owner: tuple[int, int] = (0, 0),
) -> Tables:
    """Returns the bytes around data that end at `data_end`. `owner` is each file's uid and gid."""
    after: list[bytes] = []
    end, block_size = data_end, BLOCK_SIZES[compression]

    def append(*blocks: bytes) -> int:
        nonlocal end
        start = end
        after.extend(blocks)
        end += sum(map(len, blocks))
        return start

    def append_lookup(rows: bytes) -> int:
        table = _Table()
        table.add(rows)
        starts = [append(block) for block in table.finish()]
        return append(struct.pack(f"<{len(starts)}Q", *starts))

    tree = _Tree(root)
    inodes, listings = append(*tree.inodes.finish()), append(*tree.listings.finish())
    fragment_table = append_lookup(b"".join(struct.pack("<QI4x", *row) for row in fragments))
    owners = append_lookup(struct.pack("<2I", *owner))
    size = append(bytes(-end % _PADDING))
    superblock = struct.pack(
        "<4s4I6H8Q",
        *(b"hsqs", tree.count, root.mtime, block_size, len(fragments)),
        *(_COMPRESSORS[compression], block_size.bit_length() - 1, _NO_XATTRS, len(owner), 4, 0),
        *(tree.root, size, owners, _NONE64, inodes, listings, fragment_table, _NONE64),
    )
    assert len(superblock) == _SUPERBLOCK_SIZE
    return Tables(superblock, after)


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
    data = _Data(segments)
    children: dict[str, dict[bytes, Inode]] = {"": {}}
    for path, entry in with_folders(files).items():
        if entry.is_folder:
            inode = Inode(stat.S_IFDIR | entry.mode, children=children.setdefault(path, {}))
        elif entry.is_file:
            body = file_body(data.place_of(entry), entry.size)
            inode = Inode(stat.S_IFREG | entry.mode, body=body)
        else:
            inode = Inode(stat.S_IFLNK | entry.mode, body=link_body(os.fsencode(entry.value)))
        folder, _, name = path.rpartition("/")
        children[folder][os.fsencode(name)] = inode
    root = Inode(stat.S_IFDIR | Entry("folder").mode, children=children[""])
    superblock, after = tables(root, data.end, compression, data.fragments)
    return superblock, b"".join(after)
