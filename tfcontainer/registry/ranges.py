"""Reads parts of a blob, by Range requests."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol

import requests

from tfcontainer.host.errors import Error
from tfcontainer.registry import failures
from tfcontainer.registry.client import Client
from tfcontainer.registry.retry import FEW_TRIES, TemporaryError, with_retries

_MOST_BYTES = 16 << 20
"""Of a blob that is read in place. An image's description is far smaller."""


class Blob(Protocol):
    @property
    def digest(self) -> str: ...
    @property
    def size(self) -> int: ...


class NoRangesError(Error):
    """What is wanted of a blob cannot be had without its download."""


@contextmanager
def request(
    client: Client, blob: Blob, start: int, stop: int
) -> Iterator[tuple[requests.Response, int | None]]:
    """Asks for a range. Yields the response, and where in the blob its body really starts.

    That is 0 if the server ignores ranges, and None if it refuses this one.
    """
    headers = {"Accept-Encoding": "identity"}
    if stop < blob.size:
        headers["Range"] = f"bytes={start}-{stop - 1}"
    elif start:
        headers["Range"] = f"bytes={start}-"
    with client.request(
        "GET", f"blobs/{blob.digest}", headers=headers, stream=True, expect=(200, 206, 416)
    ) as response:
        yield response, _body_offset(response, blob)


def _body_offset(response: requests.Response, blob: Blob) -> int | None:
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


def open_blob(client: Client, blob: Blob, *, read_ahead: int = 1 << 18) -> BinaryIO:
    """Returns a file that downloads only what is read of it, which no digest can check."""
    return io.BufferedReader(_RemoteFile(client, blob), read_ahead)


class _RemoteFile(io.RawIOBase):
    def __init__(self, client: Client, blob: Blob) -> None:
        self._client, self._blob = client, blob
        self._position = self._downloaded = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._blob.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._blob.size)
        if start >= stop:
            return 0
        buffer[: stop - start] = with_retries(lambda: self._fetch(start, stop))
        self._position = stop
        return stop - start

    def _fetch(self, start: int, stop: int) -> bytes:
        with request(self._client, self._blob, start, stop) as (response, offset):
            host = failures.host_of(response.url)
            if offset is None or offset > start or self._downloaded + stop - offset > _MOST_BYTES:
                raise NoRangesError(
                    f"{self._client.reference.name} cannot be read without its download.",
                    evidence=f"{host} does not give parts of a file, or the parts are too large.",
                    fix="pull it first.",
                )
            data = bytearray()
            for block in self._client.blocks(response):
                data += block
                if offset + len(data) >= stop:
                    self._downloaded += stop - offset
                    return bytes(data[start - offset : stop - offset])
        raise failures.connection_lost(host, f"It ended at byte {offset + len(data)} of {stop}.")
