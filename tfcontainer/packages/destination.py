"""Where a package's files go as its archive is read."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import IO, Protocol

PYTHON_LIBRARY = "lib/pythonX.Y"
"""Stands for the folder of the image's Python, so that one packed package serves every version."""
PYTHON_HEADERS = "include/pythonX.Y"
SITE_PACKAGES = f"{PYTHON_LIBRARY}/site-packages"


class Destination(Protocol):
    """Receives a package's files, by their paths relative to the prefix."""

    def add_file(self, path: str, stream: IO[bytes], *, executable: bool) -> tuple[str, int]:
        """Adds a file, and returns its SHA-256 and its size."""

    def add_link(self, path: str, target: str) -> None: ...

    def add_copy(self, path: str, original: str) -> None:
        """Adds a second name for a file that has been added."""


def for_python(path: str, version: str) -> str:
    """Returns the path with the folders of this version of Python, such as 3.12.1."""
    if not path.startswith((PYTHON_LIBRARY, PYTHON_HEADERS)):
        return path
    major, minor = version.split(".")[:2]
    abi = "m" if path.startswith(PYTHON_HEADERS) and int(minor) < 8 else ""
    return path.replace("X.Y", f"{major}.{minor}{abi}", 1)


def inside_prefix(path: str) -> str:
    """Returns the path in its plain form. Raises ValueError if it leads out of the prefix."""
    plain = posixpath.normpath(path)
    if plain.startswith(("/", "../")) or plain in (".", ".."):
        raise ValueError(f"its file {path!r} is outside the folder that it is installed in")
    return plain


def omitting(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Returns a test of whether to leave a file out. Bytecode always is, as a build compiles it."""
    either = "|".join(map(fnmatch.translate, ["*/__pycache__/*", *patterns]))
    matcher = re.compile(either)
    return lambda path: bool(matcher.match(path))
