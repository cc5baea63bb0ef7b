"""Finds the SHA-256 of files that an index lists only with another hash, such as MD5."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import cast

from packaging import pylock

from tfcontainer.host import paths
from tfcontainer.host.errors import Error
from tfcontainer.packages import addresses, http, links
from tfcontainer.packages.user_requirements import UserRequirements

_found: dict[tuple[str, str], str] = {}
"""By a file's URL and its listed hash. A search for a stack meets the same files many times."""


def complete(entries: Iterable[pylock.Package], requirements: UserRequirements) -> None:
    """Adds a SHA-256 to the hashes of each file that uv found without one."""
    for entry in entries:
        for file in filter(None, [*(entry.wheels or ()), entry.sdist]):
            if file.url and "sha256" not in file.hashes:
                with closing(links.client_for(requirements)) as client:
                    hashes = cast(dict[str, str], file.hashes)
                    hashes["sha256"] = sha256(file.url, file.hashes, client)


def sha256(url: str, listed: Mapping[str, str], client: http.Client) -> str:
    """Downloads the file, checks it against a hash that is listed, and returns its SHA-256."""
    algorithm, expected = min(listed.items())
    if (url, expected) not in _found:
        with paths.temporary("downloads") as work:
            file = addresses.local_path(url)
            if not file:
                file = work / "download"
                with file.open("w+b") as stream:
                    client.download(url, stream)
            if _hash(file, algorithm) != expected.lower():
                raise Error(
                    f"{addresses.shown(url)} lacks the {algorithm} hash that its index lists.",
                    fix="tell the administrators of the index or the mirror.",
                )
            _found[url, expected] = paths.sha256(file)
    return _found[url, expected]


def _hash(file: Path, algorithm: str) -> str:
    hashed = hashlib.new(algorithm, usedforsecurity=False)
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            hashed.update(chunk)
    return hashed.hexdigest()
