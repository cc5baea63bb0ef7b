"""Reads a conda package, and gives its files the places and the prefix that conda would."""

import io
import json
import os
import re
import shlex
import tarfile
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from conda_package_streaming.package_streaming import stream_conda_component
from installer.scripts import Script
from packaging.utils import canonicalize_name

from tfcontainer.host import parallel
from tfcontainer.packages.destination import SITE_PACKAGES, Destination, inside_prefix

_METADATA = ("info/index.json", "info/paths.json", "info/link.json", "info/has_prefix")
_USUAL_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"
_DISTRIBUTION = r"site-packages/([^/-]+)-([^/-]+)\.dist-info/RECORD"
_NOARCH_FOLDERS = {"site-packages": SITE_PACKAGES, "python-scripts": "bin"}


class Placeholder(NamedTuple):
    """The prefix that a file was built for, and has in it."""

    text: str
    is_binary: bool


@dataclass(frozen=True)
class Metadata:
    depends: list[str]
    """The names of the packages that it depends on."""
    is_noarch_python: bool
    placeholders: dict[str, Placeholder]
    entry_points: list[str]
    distributions: dict[str, str]
    """The versions of the Python packages that pip would find in it, by name."""


def read_metadata(file: IO[bytes], name: str) -> Metadata:
    """Reads the package's info/ files. `name` is its file name, which tells its format."""
    texts: dict[str, bytes] = {}
    with closing(_members(file, name, "info")) as members:
        for member, stream in members:
            if member.name in _METADATA and stream:
                texts[member.name] = stream.read()
            # A .tar.bz2 has its gigabytes in the same stream, usually after these.
            elif texts.keys() >= set(_METADATA[:2]) and b'"noarch"' not in texts[_METADATA[0]]:
                break
    index = json.loads(texts["info/index.json"])
    link = json.loads(texts.get("info/link.json", "{}"))
    return Metadata(
        depends=[re.split(r"[^\w.+-]", spec)[0] for spec in index.get("depends", ())],
        is_noarch_python=index.get("noarch") == "python",
        placeholders=dict(_placeholders(texts)),
        entry_points=link.get("noarch", {}).get("entry_points") or [],
        distributions={
            canonicalize_name(name): version
            for name, version in re.findall(
                _DISTRIBUTION, texts.get("info/paths.json", b"").decode()
            )
        },
    )


def unpack(
    file: IO[bytes],
    name: str,
    destination: Destination,
    *,
    prefix: PurePath,
    is_omitted: Callable[[str], bool],
) -> Metadata:
    """Gives `destination` the package's files, made to work at `prefix`. No link script is run."""
    metadata = read_metadata(file, name)

    def place(path: str) -> str:
        first, slash, rest = inside_prefix(path).partition("/")
        if metadata.is_noarch_python:
            first = _NOARCH_FOLDERS.get(first, first)
        return first + slash + rest

    with closing(_members(file, name, "pkg")) as members:
        for member, stream in members:
            if member.isdir() or member.name.startswith("info/"):
                continue
            path = place(member.name)
            if is_omitted(path):
                continue
            if member.issym():
                destination.add_link(path, member.linkname)
            elif member.islnk() and not is_omitted(place(member.linkname)):
                destination.add_copy(path, place(member.linkname))
            elif stream:
                if placeholder := metadata.placeholders.get(member.name):
                    stream = io.BytesIO(relocate(stream.read(), placeholder, prefix))
                destination.add_file(path, stream, executable=bool(member.mode & 0o100))
    for entry_point in metadata.entry_points:
        command, module, function = re.split(r"\s*[=:]\s*", entry_point.strip())
        script = Script(command, module, function, "console")
        _, text = script.generate(f"{prefix}/bin/python", "posix")
        destination.add_file(inside_prefix(f"bin/{command}"), io.BytesIO(text), executable=True)
    return metadata


def relocate(data: bytes, placeholder: Placeholder, prefix: PurePath) -> bytes:
    """Puts the prefix in the placeholder's place. A binary's C strings keep their lengths."""
    old, new = placeholder.text.encode(), os.fsencode(prefix)
    if not placeholder.is_binary:
        return data.replace(old, new)
    if len(new) > len(old):
        raise ValueError(f"it cannot be installed at a path of over {len(old)} bytes: {prefix}")

    def padded(string: re.Match[bytes]) -> bytes:
        return string[0].replace(old, new).ljust(len(string[0]), b"\0")

    return re.sub(re.escape(old) + rb"[^\0]*", padded, data)


def _members(
    file: IO[bytes], name: str, component: str
) -> Generator[tuple[tarfile.TarInfo, IO[bytes] | None], None, None]:
    """Yields each member, with its contents if it is a plain file."""
    file.seek(0)
    with closing(stream_conda_component(name, file, component)) as members:
        for archive, member in members:
            parallel.check_stopped()
            yield member, archive.extractfile(member) if member.isfile() else None


def _placeholders(texts: dict[str, bytes]) -> Iterator[tuple[str, Placeholder]]:
    if "info/paths.json" in texts:
        entries: list[dict[str, Any]] = json.loads(texts["info/paths.json"])["paths"]
        for entry in entries:
            if text := entry.get("prefix_placeholder"):
                yield entry["_path"], Placeholder(text, entry.get("file_mode") == "binary")
        return
    # Packages from before 2017 have only this list.
    for line in filter(None, texts.get("info/has_prefix", b"").decode().splitlines()):
        words = shlex.split(line)
        text, mode, path = words if len(words) == 3 else (_USUAL_PLACEHOLDER, "text", line)
        yield path, Placeholder(text, mode == "binary")
