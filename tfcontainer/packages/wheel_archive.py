"""Reads a wheel, and gives its files the places and the scripts that pip would."""

import base64
import configparser
import io
import os
import posixpath
import re
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import IO, BinaryIO, Literal, cast

import installer
from installer.destinations import WheelDestination
from installer.records import Hash, RecordEntry
from installer.scripts import Script
from installer.sources import WheelContentElement, WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang
from isal import igzip_lib
from packaging.utils import canonicalize_name

from tfcontainer.packages.destination import (
    PYTHON_HEADERS,
    SITE_PACKAGES,
    Destination,
    inside_prefix,
)

_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends with the sizes of a name and of extra fields
_READ_SIZE = 1 << 20


def unpack(
    file: IO[bytes],
    name: str,
    destination: Destination,
    *,
    prefix: PurePath,
    is_omitted: Callable[[str], bool],
    metadata: Mapping[str, bytes] = {},
) -> None:
    """Gives `destination` the wheel's files, made to work at `prefix`.

    `name` is its file name, and `metadata` has more files for its .dist-info folder.
    """
    with zipfile.ZipFile(file) as archive:
        archive.filename = name
        wheel = _Wheel(archive, file.fileno(), is_omitted)
        target = _Target(destination, canonicalize_name(wheel.distribution), f"{prefix}/bin/python")
        installer.install(wheel, target, {"INSTALLER": b"tfcontainer\n", **metadata})


class _Wheel(WheelFile):
    """A wheel that is read several times faster than with zipfile.

    The hashes in RECORD are not checked, since the whole wheel's hash has been.
    """

    def __init__(
        self, archive: zipfile.ZipFile, descriptor: int, is_omitted: Callable[[str], bool]
    ) -> None:
        super().__init__(archive)
        self._archive, self._descriptor, self._is_omitted = archive, descriptor, is_omitted

    @property
    def dist_info_filenames(self) -> list[str]:
        folder = f"{self.dist_info_dir}/"
        names = (name for name in self._archive.namelist() if name.startswith(folder))
        return [name.removeprefix(folder) for name in names]

    def read_dist_info(self, filename: str) -> str:
        text = super().read_dist_info(filename)
        return _last_scripts(text) if filename == "entry_points.txt" else text

    def get_contents(self) -> Iterator[WheelContentElement]:
        for member in self._archive.infolist():
            # pip takes any NAME.data for the data folder, however it spells the name and version.
            name = re.sub(r"^[^/]+\.data/", f"{self.data_dir}/", member.filename)
            path = re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name)
            if member.is_dir() or self._is_omitted(f"{SITE_PACKAGES}/{path}"):
                continue
            if re.fullmatch(r"[^/]+\.data/[^/]+", name):
                raise ValueError(f"its file {member.filename} is in no folder of the data folder")
            is_deflated = member.compress_type == zipfile.ZIP_DEFLATED
            stream = (
                _Inflater(self._descriptor, member) if is_deflated else self._archive.open(member)
            )
            executable = bool(member.external_attr >> 16 & 0o111)
            with stream:
                yield (name, "", ""), cast(BinaryIO, stream), executable


def _last_scripts(entry_points: str) -> str:
    """Returns the entry points that are scripts. As with pip, the last of each name counts."""
    parser = configparser.ConfigParser(delimiters="=", strict=False, interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # names keep their case
    parser.read_string("\n".join(map(str.strip, entry_points.splitlines())))
    scripts: dict[str, str] = {}
    for section in ("console_scripts", "gui_scripts"):  # on Linux the two are alike
        if parser.has_section(section):
            scripts.update(parser[section])
    return "\n".join(["[console_scripts]", *map(" = ".join, scripts.items())])


class _Inflater(io.BufferedIOBase):
    """A deflated member of a zip file."""

    def __init__(self, descriptor: int, member: zipfile.ZipInfo) -> None:
        header = os.pread(descriptor, _LOCAL_HEADER.size, member.header_offset)
        self._position = member.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
        self._end = self._position + member.compress_size
        self._descriptor, self._left = descriptor, member.file_size
        self._decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)

    def read(self, size: int | None = -1) -> bytes:
        wanted = self._left if size is None or size < 0 else min(size, self._left)
        self._left -= wanted
        pieces = []
        while wanted:
            data = self._more_input() if self._decompressor.needs_input else b""
            piece = self._decompressor.decompress(data, wanted)
            if not (piece or data) and self._position == self._end:
                raise zipfile.BadZipFile("a file in it is cut short")
            pieces.append(piece)
            wanted -= len(piece)
        return b"".join(pieces)

    def _more_input(self) -> bytes:
        size = min(_READ_SIZE, self._end - self._position)
        self._position += size
        return os.pread(self._descriptor, size, self._position - size)


class _Target(WheelDestination):
    """What `installer` writes to."""

    def __init__(self, destination: Destination, distribution: str, python: str) -> None:
        self._destination, self._python = destination, python
        self._entry_points: dict[str, RecordEntry] = {}
        self._folders = {
            "purelib": SITE_PACKAGES,
            "platlib": SITE_PACKAGES,
            "scripts": "bin",
            "headers": f"{PYTHON_HEADERS}/{distribution}",
            "data": ".",
        }

    def write_script(
        self, name: str, module: str, attr: str, section: Literal["console", "gui"]
    ) -> RecordEntry:
        file, text = Script(name, module, attr, section).generate(self._python, "posix")
        record = self._add(Scheme("scripts"), file, io.BytesIO(text), executable=True)
        self._entry_points[file] = record
        return record

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        if scheme != "scripts":
            return self._add(scheme, os.fspath(path), stream, executable=is_executable)
        if record := self._entry_points.get(os.fspath(path)):  # an old setuptools's wrapper for it
            return record
        with fix_shebang(io.BytesIO(stream.read()), self._python) as script:
            return self._add(scheme, os.fspath(path), script, executable=True)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        prefixes = {
            name: f"{posixpath.relpath(f'/{folder}', f'/{SITE_PACKAGES}')}/"
            for name, folder in self._folders.items()
            if folder != SITE_PACKAGES
        }
        with construct_record_file(records, prefixes.get) as record:
            self._add(scheme, record_file_path, record, executable=False)

    def _add(self, scheme: Scheme, path: str, stream: BinaryIO, *, executable: bool) -> RecordEntry:
        place = inside_prefix(f"{self._folders[scheme]}/{path}")
        sha256, size = self._destination.add_file(place, stream, executable=executable)
        encoded = base64.urlsafe_b64encode(bytes.fromhex(sha256)).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", encoded), size)
