"""Writes a table of files as squashfs 4.0, as Linux's fs/squashfs/squashfs_fs.h defines it.

mksquashfs would need every file on disk, and would compress gigabytes again for each added package.
Here the data are copied from segments, and only the inodes, folders and superblock are new.
Everything belongs to root.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple

from tfcontainer.host import parallel
from tfcontainer.host.progress import Report
from tfcontainer.image.formats.blocks import (
    BLOCK_SIZES,
    NO_FRAGMENT,
    Block,
    BlockReader,
    BlockWriter,
    Compression,
    Place,
)
from tfcontainer.image.formats.table import MTIME, Entry, FileTable, Packed, unpacked, with_folders

_SUPERBLOCK_SIZE = 96
_FOLDER, _FILE, _LINK = 1, 2, 3
_EXTENDED = 7  # added to a type, for the inode with wide fields
_COMPRESSORS = {"gzip": 1, "zstd": 6}
_NO_XATTRS = 0x200
_NONE32, _NONE64 = 2**32 - 1, 2**64 - 1
_METADATA_BLOCK = 8192
_UNCOMPRESSED = 0x8000
_MAX_RUN = 256
_CHUNK = 1 << 21
_FLUSH_EVERY = 1 << 28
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
    def __init__(self, files: FileTable, places: dict[str, Place]) -> None:
        self._entries, self._places = with_folders(files), places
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
            start, sizes, fragment, offset = self._places[entry.value]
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


def write(out: BinaryIO, files: FileTable, compression: Compression, report: Report) -> None:
    """Writes the file system at the position of `out`."""
    base, block_size = out.tell(), BLOCK_SIZES[compression]
    out.seek(base + _SUPERBLOCK_SIZE)
    data = BlockWriter(out, compression, start=_SUPERBLOCK_SIZE)
    places = _write_data(out, data, files, report)

    def append(table: bytes) -> int:
        start = out.tell() - base
        out.write(table)
        return start

    def append_lookup(rows: bytes) -> int:
        table = _Table()
        table.add(rows)
        start = append(table.finish())
        return append(b"".join(struct.pack("<Q", start + block) for block in table.starts))

    tree = _Tree(files, places)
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
    out.seek(base)
    out.write(superblock)


def _write_data(
    out: BinaryIO, writer: BlockWriter, files: FileTable, report: Report
) -> dict[str, Place]:
    """Writes each distinct file once, if it can by copying a segment's compressed blocks.

    Returns the files' places, by SHA-256.
    """
    packed: dict[BlockReader, dict[str, Place]] = defaultdict(dict)
    places: dict[str, Place] = {}
    distinct = {files[p].value: p for p in sorted(files) if files[p].is_file}
    for sha256, path in distinct.items():
        data = files[path].data
        if isinstance(data, Packed):
            packed[data.segment][sha256] = data.place
        else:
            with unpacked(data) as stream:
                places[sha256] = writer.add(path, stream).place
    writer.flush()

    total = writer.end + sum(os.fstat(segment.file.fileno()).st_size for segment in packed)
    # Flush while copying, since mounting the image has to wait for the disk.
    with ThreadPoolExecutor(1) as flusher:
        flushes, flushed_at = [], 0
        for segment, wanted in packed.items():
            assert segment.compression == writer.compression
            for chunk in _blocks_to_copy(segment, wanted, writer, places):
                writer.copy(chunk)
                report(writer.end, total)
                if writer.end - flushed_at > _FLUSH_EVERY:
                    flushes.append(flusher.submit(os.fdatasync, out))
                    flushed_at = writer.end
            if segment.is_temporary:
                segment.file.close()
        for flush in flushes:
            flush.result()
    return places


def _blocks_to_copy(
    segment: BlockReader, wanted: dict[str, Place], writer: BlockWriter, places: dict[str, Place]
) -> Iterator[bytes]:
    """Notes where the wanted files will be, and returns the bytes to write next for that."""
    numbers = sorted({place.fragment for place in wanted.values()} - {NO_FRAGMENT})
    fragments = [segment.fragments[number] for number in numbers]
    lengths = {place.start: place.length for place in wanted.values() if place.sizes}
    lengths |= {fragment.start: fragment.length for fragment in fragments}

    new_starts, end = {}, writer.end
    runs: list[list[int]] = []
    for start, length in sorted(lengths.items()):
        new_starts[start], end = end, end + length
        if runs and runs[-1][1] == start:
            runs[-1][1] += length
        else:
            runs.append([start, start + length])

    new_numbers = {number: new for new, number in enumerate(numbers, len(writer.fragments))}
    writer.fragments += [Block(new_starts[start], size) for start, size in fragments]
    for sha256, place in wanted.items():
        if place.sizes:
            places[sha256] = place._replace(start=new_starts[place.start])
        else:
            places[sha256] = place._replace(fragment=new_numbers.get(place.fragment, NO_FRAGMENT))
    chunks = (
        (at, min(_CHUNK, stop - at)) for start, stop in runs for at in range(start, stop, _CHUNK)
    )
    return parallel.ahead(lambda chunk: segment.raw(*chunk), chunks)
