"""The SIF file format, from github.com/apptainer/sif: a header, descriptors, and their objects.

It is read directly, because a login node often has no runtime until a module is loaded. It is
written directly, because `apptainer build` needs a user namespace and never gives the same bytes.
"""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

# The launch script, magic, version, architecture and id; when it was created and modified; the
# descriptors that are free, their count, offset and size; and the data's offset and size.
_HEADER = struct.Struct("<32s10s3s3s16s8q")
# An object's type, whether it is in use, its id, group and link; its offset, size, and size with
# padding; when it was created and modified; its name; a partition's format, role and architecture.
_DESCRIPTOR = struct.Struct("<i?3I5q16x128s2i3s373x")
_LAUNCH = b"#!/usr/bin/env run-singularity\n"
_MAGIC = b"SIF_MAGIC\0"
_FIRST_GROUP = 0xF0000001  # `verify` refuses an image that has an object in no group
_SQUASHFS, _PRIMARY = 1, 2
_ARCHES = {b"02\0": "x86_64", b"04\0": "aarch64", b"06\0": "ppc64le"}
_COMPRESSIONS = {1: "gzip", 2: "lzma", 3: "lzo", 4: "xz", 5: "lz4", 6: "zstd"}
# As Apptainer has them. Signatures and overlays take the free descriptors.
_TABLE_OFFSET, _DESCRIPTORS = 4096, 48
_MAX_DESCRIPTORS = 1 << 14

DATA_OFFSET = _TABLE_OFFSET + _DESCRIPTORS * _DESCRIPTOR.size
"""Where the first object of a new SIF starts."""
MAX_READ = 1 << 24
"""The size of the largest object that `Sif.read` takes into memory."""


class Kind(IntEnum):
    """The types of object that tfcontainer writes or looks for."""

    DEFINITION = 0x4001
    PARTITION = 0x4004
    SIGNATURE = 0x4005
    JSON = 0x4006
    GENERIC = 0x4007


@dataclass(frozen=True)
class DataObject:
    kind: int
    name: str
    offset: int
    size: int
    is_root: bool = False

    @property
    def is_partition(self) -> bool:
        return self.kind == Kind.PARTITION

    @property
    def end(self) -> int:
        return self.offset + self.size


def is_sif(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_HEADER.size)[32:].startswith(_MAGIC)


def arch_of(start: bytes) -> str | None:
    """Returns the architecture that a SIF is for, from its first bytes."""
    if len(start) < _HEADER.size:
        return None
    _, magic, _, arch, *_ = _HEADER.unpack_from(start)
    return _ARCHES.get(arch) if magic == _MAGIC else None


def head(objects: Sequence[DataObject], *, arch: str, image_id: bytes, time: int) -> bytes:
    """Returns a SIF's first `DATA_OFFSET` bytes. The objects are in the order of their offsets."""
    code = next(code for code, name in _ARCHES.items() if name == arch)
    table, end = b"", DATA_OFFSET
    for number, each in enumerate(objects, 1):
        partition = (_SQUASHFS, _PRIMARY, code) if each.is_root else (0, 0, b"")
        table += _DESCRIPTOR.pack(
            *(each.kind, True, number, _FIRST_GROUP, 0),
            *(each.offset, each.size, each.end - end, time, time),
            *(each.name.encode(), *partition),
        )
        end = each.end
    header = _HEADER.pack(
        *(_LAUNCH, _MAGIC, b"01", code, image_id, time, time),
        *(_DESCRIPTORS - len(objects), _DESCRIPTORS, _TABLE_OFFSET, DATA_OFFSET - _TABLE_OFFSET),
        *(DATA_OFFSET, end - DATA_OFFSET),
    )
    return (header.ljust(_TABLE_OFFSET, b"\0") + table).ljust(DATA_OFFSET, b"\0")


class Sif:
    """An open SIF, in any file that can seek. Raises ValueError if the file is damaged."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, file.seek(0, os.SEEK_END)
        header = _HEADER.unpack(self._read(0, _HEADER.size))
        _, magic, _, arch, image_id, _, _, _, count, table, *_ = header
        if magic != _MAGIC or count > _MAX_DESCRIPTORS:
            raise ValueError("its header is not that of a SIF")
        self.arch = _ARCHES.get(arch)
        self.id: bytes = image_id
        """Signing keeps it. In an image of tfcontainer's, it follows from the contents."""
        self.objects: list[DataObject] = []
        for row in _DESCRIPTOR.iter_unpack(self._read(table, count * _DESCRIPTOR.size)):
            kind, is_used, _, _, _, offset, size, _, _, _, name, _, role, _ = row
            if is_used:
                self._require_within(offset, size)
                is_root = kind == Kind.PARTITION and role == _PRIMARY
                name = os.fsdecode(name.rstrip(b"\0"))
                self.objects.append(DataObject(kind, name, offset, size, is_root))

    @property
    def root(self) -> DataObject:
        for each in self.objects:
            if each.is_root:
                return each
        raise ValueError("it has no root file system")

    @property
    def has_overlay(self) -> bool:
        return any(each.is_partition and not each.is_root for each in self.objects)

    @property
    def is_signed(self) -> bool:
        return any(each.kind == Kind.SIGNATURE for each in self.objects)

    @property
    def compression(self) -> str | None:
        """The compression of the root file system, if that is a squashfs."""
        roots = (each for each in self.objects if each.is_root and each.size >= 22)
        start = next((self._read(root.offset, 22) for root in roots), b"")
        return _COMPRESSIONS.get(start[20]) if start.startswith(b"hsqs") else None

    def read(self, name: str) -> bytes | None:
        """Returns the first object of that name, if there is one."""
        for each in self.objects:
            if each.name == name:
                if each.size > MAX_READ:
                    raise ValueError(f"its {name} has over {MAX_READ >> 20} MiB")
                return self._read(each.offset, each.size)
        return None

    def _read(self, offset: int, size: int) -> bytes:
        self._require_within(offset, size)
        self._file.seek(offset)
        data = self._file.read(size)
        if len(data) != size:
            raise ValueError("it was cut short while it was read")
        return data

    def _require_within(self, offset: int, size: int) -> None:
        if min(offset, size) < 0 or offset + size > self.size:
            end = offset + size
            raise ValueError(f"it ends at byte {self.size}, but its contents run to byte {end}")
