"""Downloads blobs into the cache, so that a later pull can resume an interrupted one.

A blob's file is named by its digest, and locked while a pull uses it. Bytes are written at their
own offsets, so two pulls do each other no harm even where the file system has no locks.
"""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import requests

from tfcontainer.host import cache, paths, progress
from tfcontainer.host.errors import FULL_DISK_FIX, Error, is_disk_full
from tfcontainer.registry import failures
from tfcontainer.registry.client import BLOCK_BYTES, Client
from tfcontainer.registry.manifest import Descriptor, digest_of_file
from tfcontainer.registry.retry import FEW_TRIES, TemporaryError, with_retries

MAX_AGE_DAYS = 14


def download(
    client: Client,
    blob: Descriptor,
    destination: Path,
    report: Callable[[int], None],
    *,
    link: bool = False,
) -> None:
    """Puts a blob at `destination`, with its digest checked. It stays cached until `remove`.

    `link` allows a hard link, for a destination that is private and never changed.
    """
    with _reporting_full_disk(paths.cache()), _locked(_path(blob)) as file:
        _download_and_verify(client, blob, file, report)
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
    client: Client, blob: Descriptor, file: BinaryIO, report: Callable[[int], None]
) -> None:
    """Downloads what the file lacks. If its digest is then wrong, downloads it all once more."""
    for is_last in (False, True):
        with_retries(
            lambda: _fetch_rest(client, blob, file, report), bytes_done=lambda: _size(file)
        )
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


def _fetch_rest(
    client: Client, blob: Descriptor, file: BinaryIO, report: Callable[[int], None]
) -> None:
    """Tries once to download what the file lacks.

    It asks the registry again each time, since a link to its blob store soon expires.
    """
    if (downloaded := _size(file)) >= blob.size:
        return
    headers = {"Accept-Encoding": "identity"}
    if downloaded:
        headers["Range"] = f"bytes={downloaded}-"
    with client.request(
        "GET", f"blobs/{blob.digest}", headers=headers, stream=True, expect=(200, 206, 416)
    ) as response:
        host, start = failures.host_of(response.url), _body_offset(response, blob)
        if start is None or start > downloaded:
            file.truncate(0)
            raise failures.connection_lost(
                host, "The server cannot go on from where the download stopped."
            )
        if downloaded and not start:
            progress.note(f"{host} cannot resume a download, so it starts again.")
        file.seek(start)
        for block in client.blocks(response):
            file.write(block)
            file.flush()
            report(min(file.tell(), blob.size))
            if file.tell() > blob.size:  # the digest will not match
                break
    if file.tell() < blob.size:
        raise failures.connection_lost(host, f"It ended after {file.tell()} of {blob.size} bytes.")


def _body_offset(response: requests.Response, blob: Descriptor) -> int | None:
    """Returns where in the blob the response's body starts, or None if the range is refused."""
    if response.status_code != 200:
        span = re.match(r"bytes (\d{1,18})-", response.headers.get("Content-Range", ""))
        return int(span[1]) if span else None
    if (length := response.headers.get("Content-Length", str(blob.size))) != str(blob.size):
        # This may be a proxy's error page, which must not overwrite what has been downloaded.
        raise TemporaryError(
            f"{failures.host_of(response.url)} sends something other than the image's data.",
            evidence=f"It has {length!r} bytes, where the manifest says {blob.size}.",
            fix="tell those who run the registry or the proxy.",
            tries=FEW_TRIES,
        )
    return 0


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
