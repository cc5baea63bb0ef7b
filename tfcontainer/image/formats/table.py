"""An image's files as a table, from which every format is written and the digest is taken."""

import hashlib
import io
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Literal, NamedTuple

from tfcontainer.host.paths import sha256
from tfcontainer.image.formats.blocks import BlockReader, Place
from tfcontainer.packages.lock import digest as digest_of

MTIME = 1_577_836_800
"""The time of every file: the start of 2020. Zip files cannot hold one before 1980."""

Kind = Literal["file", "program", "link", "folder", "shared"]
"""A shared folder is one like /tmp."""

# Others must be able to run the image, whatever the builder's umask.
_MODES = {"file": 0o644, "program": 0o755, "link": 0o777, "folder": 0o755, "shared": 0o1777}
_CHUNK = 1 << 20


class Packed(NamedTuple):
    """A file's data in a segment."""

    segment: BlockReader
    place: Place


class Entry(NamedTuple):
    kind: Kind
    value: str = ""
    """A file's SHA-256, or a link's target."""
    size: int = 0
    data: Packed | Path | bytes = b""
    owner: str = ""
    """The package that it came with, as `conda:NAME` or `pypi:NAME`."""

    @classmethod
    def of(cls, data: bytes, *, kind: Kind = "file", owner: str = "") -> "Entry":
        return cls(kind, hashlib.sha256(data).hexdigest(), len(data), data, owner)

    @property
    def mode(self) -> int:
        return _MODES[self.kind]

    @property
    def is_file(self) -> bool:
        return self.kind in ("file", "program")

    @property
    def is_folder(self) -> bool:
        return self.kind in ("folder", "shared")

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        return b"".join(self.chunks(offset, size))

    def chunks(self, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        """Yields the file's contents, or `size` bytes of them from `offset`, a little at a time."""
        left = max(self.size - offset, 0)
        left = left if size is None else min(size, left)
        if isinstance(self.data, Packed):
            yield from self.data.segment.chunks(self.data.place, offset, left)
            return
        with unpacked(self.data) as file:
            file.seek(offset)
            while chunk := file.read(min(left, _CHUNK)):
                left -= len(chunk)
                yield chunk


FileTable = dict[str, Entry]
"""By path, with no leading slash. A folder is listed only if it is empty or shared."""


def unpacked(data: Path | bytes) -> IO[bytes]:
    """Opens data that are in no segment."""
    return io.BytesIO(data) if isinstance(data, bytes) else data.open("rb")


def scan(root: Path) -> FileTable:
    """Returns the table of a folder on the host."""
    return {path: _entry(root / path, status) for path, status in sorted(_walk(str(root), ""))}


def digest(files: Mapping[str, Entry]) -> str:
    """Returns a digest of every file's path, mode and contents."""
    return "sha256:" + digest_of(sorted((path, e.kind, e.value) for path, e in files.items()))


def with_folders(files: Mapping[str, Entry]) -> FileTable:
    """Adds every folder, each before what it holds. A folder displaces a file of its name."""
    result = dict(files)
    parents = {path.rpartition("/")[0] for path in files}
    while parents := parents - {""}:
        for path in parents:
            if path not in result or not result[path].is_folder:
                result[path] = Entry("folder")
        parents = {path.rpartition("/")[0] for path in parents}
    return {path: result[path] for path in sorted(result)}


def _walk(folder: str, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as listing:
        children = list(listing)
    if prefix and (not children or os.stat(folder).st_mode & stat.S_ISVTX):
        yield prefix.rstrip("/"), os.stat(folder)
    for child in children:
        if child.is_dir(follow_symlinks=False):
            yield from _walk(child.path, f"{prefix}{child.name}/")
        elif child.is_symlink() or child.is_file():
            yield prefix + child.name, child.stat(follow_symlinks=False)


def _entry(path: Path, status: os.stat_result) -> Entry:
    if stat.S_ISLNK(status.st_mode):
        return Entry("link", os.readlink(path))
    if stat.S_ISDIR(status.st_mode):
        return Entry("shared" if status.st_mode & stat.S_ISVTX else "folder")
    kind: Kind = "program" if status.st_mode & stat.S_IXUSR else "file"
    return Entry(kind, sha256(path), status.st_size, path)
