"""The SIF file format, from github.com/apptainer/sif: a header, descriptors, and their objects.

It is read directly, because a login node often has no runtime until a module is loaded.
"""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

# The magic, the architecture, the descriptors' count and offset, and the data's offset.
_HEADER = struct.Struct("<32x10s3x2s41xqq8xq8x")
# An object's type, whether it is in use, its offset, size and name, and a partition's role.
_DESCRIPTOR = struct.Struct("<i?12xqq40x128s4xi376x")
_MAGIC = b"SIF_MAGIC\0"
_PARTITION, _PRIMARY = 0x4004, 2
_ARCHES = {b"02": "x86_64", b"04": "aarch64", b"06": "ppc64le"}
_COMPRESSIONS = {1: "gzip", 2: "lzma", 3: "lzo", 4: "xz", 5: "lz4", 6: "zstd"}


@dataclass(frozen=True)
class Part:
    name: str
    offset: int
    size: int
    is_partition: bool
    is_root: bool
    described_at: int


def is_sif(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_HEADER.size)[32:].startswith(_MAGIC)


def arch_of(start: bytes) -> str | None:
    """Returns the architecture that a SIF is for, from its first bytes."""
    if len(start) < _HEADER.size:
        return None
    magic, arch, *_ = _HEADER.unpack_from(start)
    return _ARCHES.get(arch) if magic == _MAGIC else None


class Sif:
    """An open SIF. Raises ValueError or struct.error if the file is damaged."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, length = file, os.fstat(file.fileno()).st_size
        _, arch, count, table, self._data = _HEADER.unpack(self._read(0, _HEADER.size))
        self.arch = _ARCHES.get(arch)
        _require_within(length, table, count * _DESCRIPTOR.size)
        rows = _DESCRIPTOR.iter_unpack(self._read(table, count * _DESCRIPTOR.size))
        self.parts = []
        for number, (kind, used, offset, size, name, role) in enumerate(rows):
            if used:
                _require_within(length, offset, size)
                is_root = (kind, role) == (_PARTITION, _PRIMARY)
                place = table + number * _DESCRIPTOR.size
                name = os.fsdecode(name.rstrip(b"\0"))
                self.parts.append(Part(name, offset, size, kind == _PARTITION, is_root, place))

    @property
    def root(self) -> Part:
        for part in self.parts:
            if part.is_root:
                return part
        raise ValueError("it has no root file system")

    @property
    def compression(self) -> str | None:
        """The compression of the root file system, if that is a squashfs."""
        start = next((self._read(p.offset, 22) for p in self.parts if p.is_root), b"")
        return _COMPRESSIONS.get(start[20]) if start[:4] == b"hsqs" and len(start) == 22 else None

    def read(self, name: str) -> bytes | None:
        return next((self._read(p.offset, p.size) for p in self.parts if p.name == name), None)

    def move_root(self, offset: int, arch: str) -> None:
        """Makes all from `offset` to the file's end the root file system."""
        end, place = self._file.seek(0, os.SEEK_END), self.root.described_at
        code = next(code for code, name in _ARCHES.items() if name == arch)
        for at, value in (
            (45, code),  # the header's architecture
            (120, struct.pack("<q", end - self._data)),  # the size of all data
            (place + 17, struct.pack("<qqq", offset, end - offset, end - offset)),  # offset, sizes
            (place + 209, code),  # the partition's architecture
        ):
            self._file.seek(at)
            self._file.write(value)

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


def _require_within(length: int, offset: int, size: int) -> None:
    if min(offset, size) < 0 or offset + size > length:
        raise ValueError(f"it ends at byte {length}, but its contents run to byte {offset + size}")
