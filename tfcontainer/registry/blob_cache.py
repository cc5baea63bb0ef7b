"""Downloads blobs into the cache, so that a later pull can resume an interrupted one.

A blob's file is named by its digest, and locked while a pull uses it. Bytes are written at their
own offsets, so two pulls do each other no harm even where the file system has no locks.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tfcontainer.host import cache, paths, progress
from tfcontainer.host.errors import FULL_DISK_FIX, Error, is_disk_full
from tfcontainer.registry import failures, ranges
from tfcontainer.registry.client import BLOCK_BYTES, Client
from tfcontainer.registry.manifest import Descriptor, digest_of_file
from tfcontainer.registry.retry import with_retries

MAX_AGE_DAYS = 14


@dataclass(frozen=True)
class Piece:
    """Bytes of a blob that this machine has already."""

    offset: int
    end: int
    read: Callable[[], bytes | None]
    """Gives None if they have gone since."""


def download(
    client: Client,
    blob: Descriptor,
    destination: Path,
    report: Callable[[int], None],
    *,
    link: bool = False,
    pieces: Sequence[Piece] = (),
) -> None:
    """Puts a blob at `destination`, with its digest checked. It stays cached until `remove`.

    `link` allows a hard link, for a destination that is private and never changed. `pieces`
    are in order, and are copied instead of downloaded.
    """
    with _reporting_full_disk(paths.cache()), _locked(_path(blob)) as file:
        _download_and_verify(client, blob, file, report, pieces)
        if link:
            with suppress(OSError):
                os.link(_path(blob), destination)
                if os.path.samestat(destination.stat(), os.fstat(file.fileno())):
                    return
                destination.unlink()
        # From the open file, since another pull may have deleted its name.
        file.seek(0)
        with _reporting_full_disk(destination.parent.parent), destination.open("wb") as copy:
            shutil.copyfileobj(file, copy, BLOCK_BYTES)


def cached_bytes(blobs: Iterable[Descriptor]) -> int:
    """Returns how much of these blobs is in the cache already."""
    total = 0
    for blob in blobs:
        with suppress(FileNotFoundError):
            total += min(_path(blob).stat().st_size, blob.size)
    return total


def remove(blobs: Iterable[Descriptor]) -> None:
    """Deletes these blobs from the cache, and those of pulls that were given up long ago."""
    cache.forget_pulled(map(_path, blobs))
    for path in cache.pulls().iterdir():
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > MAX_AGE_DAYS * 24 * 3600:
                cache.forget_pulled([path])


def _path(blob: Descriptor) -> Path:
    return cache.pulls() / blob.hex


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Opens the file, once no other pull has it locked."""
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        if not paths.try_lock(file):
            progress.note("Waiting for another pull, which is downloading the same data.")
            while not paths.try_lock(file):
                time.sleep(0.2)
        yield file


def _download_and_verify(
    client: Client,
    blob: Descriptor,
    file: BinaryIO,
    report: Callable[[int], None],
    pieces: Sequence[Piece],
) -> None:
    """Fills the file from its end on. If its digest is then wrong, downloads it all once more."""

    def fetch_until(stop: int) -> None:
        with_retries(
            lambda: _fetch(client, blob, file, stop, report), bytes_done=lambda: _size(file)
        )

    for is_last in (False, True):
        for piece in () if is_last else pieces:
            fetch_until(piece.offset)
            if _size(file) < piece.end and (data := piece.read()):
                file.seek(piece.offset)
                _append(file, data, blob, report)
        fetch_until(blob.size)
        if (digest := digest_of_file(file)) == blob.digest:
            return
        file.truncate(0)
        if not is_last:
            progress.note("The download does not match its digest. Starting it again.")
    raise Error(
        f"{client.reference} arrived damaged, twice.",
        evidence=f"Asked for {blob.digest}\nGot       {digest}",
        fix="push it again under a new name, or tell those who run the registry or the proxy.",
    )


def _fetch(
    client: Client, blob: Descriptor, file: BinaryIO, stop: int, report: Callable[[int], None]
) -> None:
    """Tries once to download what the file lacks before `stop`. It keeps all that it is sent.

    It asks the registry again each time, since a link to its blob store soon expires.
    """
    if (downloaded := _size(file)) >= stop:
        return
    with ranges.request(client, blob, downloaded, stop) as (response, start):
        host = failures.host_of(response.url)
        if start is None or start > downloaded:
            file.truncate(0)
            raise failures.connection_lost(
                host, "The server cannot go on from where the download stopped."
            )
        if downloaded and not start:
            progress.note(f"{host} cannot resume a download, so it starts again.")
        file.seek(start)
        for block in client.blocks(response):
            _append(file, block, blob, report)
            if file.tell() > blob.size:  # the digest will not match
                break
    if file.tell() < stop:
        raise failures.connection_lost(host, f"It ended after {file.tell()} of {blob.size} bytes.")


def _append(file: BinaryIO, block: bytes, blob: Descriptor, report: Callable[[int], None]) -> None:
    file.write(block)
    file.flush()
    report(min(file.tell(), blob.size))


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


@contextmanager
def _reporting_full_disk(folder: Path) -> Iterator[None]:
    """Turns a full disk or quota into an Error that names the folder."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        summary = f"the disk or quota of {folder} is full."
        raise Error(summary, evidence=str(error.strerror), fix=FULL_DISK_FIX) from error
