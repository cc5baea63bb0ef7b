"""Packs a folder of data into one squashfs, in which a program sees what it saw in the folder.

Training reads files in a random order, so each file has blocks of its own, and none shares a
fragment. The pack is gzip, which every kernel and runtime reads.
"""

import functools
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from tfcontainer.host import gitignore, parallel, paths, progress
from tfcontainer.host.errors import Error, UsageError, writing_to
from tfcontainer.image.formats import blocks, squashfs
from tfcontainer.image.formats.blocks import BATCH_SIZE, Batch, Compression, Place
from tfcontainer.image.formats.squashfs import Inode
from tfcontainer.runtime import packs

T = TypeVar("T")
R = TypeVar("R")

_GZIP: Compression = "gzip"
_SMALLEST_COMPRESSED = 2048  # a smaller file gains too little to pay for the time
_COMPRESSED_ALREADY = re.compile(
    rb"""\xff\xd8\xff | \x89PNG | GIF8 | RIFF....WEBP | ....(ftyp|jP\ \ )  # pictures, MP4
    | fLaC | OggS | ID3 | \x1a\x45\xdf\xa3                               # sound, Matroska
    | \x1f\x8b\x08 | \x28\xb5\x2f\xfd | \xfd7zXZ | BZh[1-9]1AY | PK\x03\x04....\x08\x00""",
    re.VERBOSE | re.DOTALL,
)
_THREADS, _CALLS_IN_A_GROUP, _SLOW_CALL_SECONDS = 16, 128, 0.0003
_BYTES_AS_SLOW_AS_A_FILE = 10_000  # for the progress bar
_LATEST_TIME = 2**32 - 1
_NOT_REPLACED = "choose another --output, or add --force to replace it."


@dataclass(frozen=True)
class Packed:
    files: int
    size: int
    """Of the files, in bytes."""
    links_out: int
    """The symlinks that lead out of the folder."""


class _File(NamedTuple):
    folder: bytes
    """With a slash at its end."""
    name: bytes
    inode: Inode
    size: int
    changed: int


def default_output(folder: Path) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return Path(f"{named}{packs.SUFFIX}")


def pack(folder: Path, output: Path, *, force: bool = False) -> Packed:
    """Writes the folder as it was at one moment, or nothing. The output gets its name last."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.", fix="name the folder that has the data.")
    folder, output = Path(os.path.realpath(folder)), Path(os.path.realpath(output))
    _require_replaceable(output, folder, force=force)
    old = packs.note(output) if not force else None
    with (
        writing_to(output),
        paths.scratch(output.parent, output.name) as scratch,
        ThreadPoolExecutor(_THREADS) as pool,
    ):
        with progress.step("Listing the files") as report:
            try:
                tree = _Tree(folder, pool, report)
            except FileNotFoundError as error:
                raise _changed(error.filename) from None
        if old and len(tree.files) < old.files / 2:
            raise UsageError(
                f"{output} has {old.files:,} file(s), and {folder} now has {len(tree.files):,}. "
                "The pack may be the only copy of the rest.",
                fix=_NOT_REPLACED,
            )
        packed = Packed(len(tree.files), sum(file.size for file in tree.files), tree.links_out)
        new = scratch / "new"
        with progress.step("Packing") as report, new.open("wb", BATCH_SIZE) as out:
            _write(tree, out, pool, report)
        _require_replaceable(output, folder, force=force)  # hours may have passed
        new.chmod(_mode(tree, output))
        new.replace(output)
    gitignore.add(output.parent, [gitignore.literal(output.name)])
    return packed


def _require_replaceable(output: Path, folder: Path, *, force: bool) -> None:
    """A pack may be the only copy of its files, once their folder is deleted."""
    elsewhere = "choose another place with --output FILE."
    if output.is_relative_to(folder):
        raise UsageError(f"the pack {output} would be inside {folder}.", fix=elsewhere)
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK | os.X_OK)):
        raise UsageError(f"{output.parent} is not a folder that you can write in.", fix=elsewhere)
    if output.exists() and not output.is_file():
        raise UsageError(f"{output} exists, and is not a file.", fix=elsewhere)
    if force or not output.exists():
        return
    old = packs.note(output)
    if not old:
        problem = f"{output} exists, and tfcontainer did not pack it."
    elif old.folder != str(folder):
        problem = f"{output} is the pack of another folder, {old.folder}."
    else:
        return
    raise UsageError(problem, fix=_NOT_REPLACED)


def _mode(tree: "_Tree", output: Path) -> int:
    """Lets others read the pack only if everyone could read all that is in it."""
    mode = 0o644 & ~paths.umask()
    if output.exists():
        mode &= output.stat().st_mode | 0o600
    guards = [parent for parent in tree.folder.parents if parent not in output.parents]
    is_reachable = all(parent.stat().st_mode & 0o011 == 0o011 for parent in guards)
    return mode if tree.is_public and is_reachable else mode & 0o600


class _Tree:
    """All of a folder but its files' contents."""

    def __init__(self, folder: Path, pool: ThreadPoolExecutor, report: progress.Report) -> None:
        self.folder, self._top = folder, os.fsencode(folder) + b"/"
        self.files: list[_File] = []
        self.more_links: Counter[Inode] = Counter()
        self.links_out, self.escaping_link = 0, ""
        self.is_public, self.latest_change = True, 0
        self.folder_times: dict[bytes, int] = {}
        self._hard_linked: dict[int, Inode] = {}
        self._unlisted: list[tuple[bytes, dict[bytes, Inode]]] = []
        self._user = os.getuid()
        self.root = self._inode(self._top, b"", os.stat(folder))
        done = 0
        while self._unlisted:
            level, self._unlisted = self._unlisted, []
            listings = list(_each(os.listdir, (path for path, _ in level), pool))
            total = done + sum(map(len, listings))
            for (path, children), names in zip(level, listings, strict=True):
                names.sort()
                statuses = _each(os.lstat, (path + name for name in names), pool)
                for name, status in zip(names, statuses, strict=True):
                    children[name] = self._inode(path, name, status)
                    done += 1
                    if done % 1000 == 0:
                        report(done, total)
        self._hard_linked.clear()

    def _inode(self, folder: bytes, name: bytes, status: os.stat_result) -> Inode:
        mode, changed = status.st_mode, status.st_ctime_ns
        self.latest_change = max(self.latest_change, changed)
        inode = Inode(mode, min(max(status.st_mtime_ns // 10**9, 0), _LATEST_TIME))
        if stat.S_ISREG(mode):
            self._check_access(folder, name, status, os.R_OK)
            if status.st_nlink > 1:
                first = self._hard_linked.setdefault(status.st_dev << 64 | status.st_ino, inode)
                if first is not inode:
                    self.more_links[first] += 1
                    return first
            self.files.append(_File(folder, name, inode, status.st_size, changed))
        elif stat.S_ISDIR(mode):
            self._check_access(folder, name, status, os.R_OK | os.X_OK)
            path, inode.children = os.path.join(folder, name, b""), {}
            self.folder_times[path] = changed
            self._unlisted.append((path, inode.children))
        elif stat.S_ISLNK(mode):
            target = os.readlink(folder + name)
            inode.body = squashfs.link_body(target)
            if not (os.path.normpath(os.path.join(folder, target)) + b"/").startswith(self._top):
                self.links_out += 1
                if not os.path.isabs(target):
                    self.escaping_link = os.fsdecode(folder + name)
        else:
            inode.body = squashfs.special_body(status)
        return inode

    def _check_access(self, folder: bytes, name: bytes, status: os.stat_result, need: int) -> None:
        """Notes whether everyone may read the path. If this user may not, fails before packing."""
        for_everyone = need << 6 | need << 3 | need
        if status.st_mode & for_everyone == for_everyone:
            return
        self.is_public = False
        is_own = status.st_uid == self._user and (status.st_mode >> 6) & need == need
        if not is_own and not os.access(folder + name, need):
            raise Error(
                f"you cannot read {os.fsdecode(folder + name)}, so nothing was packed.",
                fix="have it made readable or moved away, or pack a folder below this one.",
            )


def _write(tree: _Tree, out: IO[bytes], pool: ThreadPoolExecutor, report: progress.Report) -> None:
    note = packs.Note(str(tree.folder), len(tree.files), tree.latest_change, tree.escaping_link)
    end = out.write(note.head())
    done, total = 0, sum(file.size + _BYTES_AS_SLOW_AS_A_FILE for file in tree.files)
    next_report = 0
    for file, batches in zip(tree.files, _each(_blocks, tree.files, pool), strict=True):
        start, sizes = end, []
        for batch in batches:
            end += out.write(batch.stored)
            sizes += batch.sizes
            done += min(file.size, BATCH_SIZE)
            if done >= next_report:
                report(done, total)
                next_report = done + BATCH_SIZE
        done += _BYTES_AS_SLOW_AS_A_FILE
        links = 1 + tree.more_links.get(file.inode, 0)
        file.inode.body = squashfs.file_body(Place(start, sizes), file.size, links)
    tree.files.clear()
    times = tree.folder_times
    for folder, status in zip(times, _each(os.stat, times, pool), strict=True):
        if status.st_ctime_ns != times[folder]:
            raise _changed(folder)

    # A kernel's mount heeds owners, and this user may have read the files through an ACL.
    owner = os.getuid(), tree.folder.stat().st_gid
    superblock, after = squashfs.tables(tree.root, end, _GZIP, owner=owner)
    out.writelines(after)
    out.seek(0)
    out.write(superblock)
    out.flush()
    os.fdatasync(out)  # on NFS, a full quota shows only now


def _blocks(file: _File) -> Iterable[Batch]:
    """Returns a file's blocks. A small file is read at once, and a large one as they are taken."""
    if file.size <= BATCH_SIZE:
        return [_encoder(data)(data, _GZIP) for data in _chunks(file)]
    return _blocks_of_large(file)


def _blocks_of_large(file: _File) -> Iterator[Batch]:
    chunks = _chunks(file)
    first = next(chunks)
    encode = functools.partial(_encoder(first), compression=_GZIP)
    yield from parallel.ahead(encode, chain([first], chunks))


def _encoder(start: bytes) -> Callable[..., Batch]:
    """Chooses by the start of a file whether to compress it."""
    if len(start) < _SMALLEST_COMPRESSED or _COMPRESSED_ALREADY.match(start):
        return blocks.store
    return blocks.compress


def _chunks(file: _File) -> Iterator[bytes]:
    """Yields a file's contents in whole batches. Fails if it is no longer as it was listed."""
    path = file.folder + file.name
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        raise _changed(path) from None
    try:
        for start in range(0, file.size, BATCH_SIZE):
            data, wanted = b"", min(BATCH_SIZE, file.size - start)
            while len(data) < wanted:
                more = os.read(descriptor, wanted - len(data))
                if not more:
                    raise _changed(path)
                data += more
            yield data
        status = os.fstat(descriptor)
    except OSError as error:
        error.filename = os.fsdecode(path)
        raise
    finally:
        os.close(descriptor)
    if (status.st_ctime_ns, status.st_size) != (file.changed, file.size):
        raise _changed(path)


def _changed(path: bytes) -> Error:
    return Error(
        f"{os.fsdecode(path)} changed while it was being packed, so no pack was written.",
        fix="pack the folder once nothing writes to it.",
    )


def _each(function: Callable[[T], R], items: Iterable[T], pool: ThreadPoolExecutor) -> Iterator[R]:
    """Yields the function's result for each item, in order.

    Threads hide a network file system's delays, but slow down calls that do not wait. So the first
    call of each group is timed, and chooses for the rest.
    """
    remaining = iter(items)
    while group := list(islice(remaining, _CALLS_IN_A_GROUP)):
        started = time.perf_counter()
        first = function(group[0])
        is_slow = time.perf_counter() - started > _SLOW_CALL_SECONDS
        yield first
        yield from pool.map(function, group[1:]) if is_slow else map(function, group[1:])
