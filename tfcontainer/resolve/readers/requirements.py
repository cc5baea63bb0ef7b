"""Reads requirements files, as pip does and as people write them."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urljoin, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.packages.addresses import expand, shown
from tfcontainer.packages.user_requirements import UserRequirement
from tfcontainer.resolve.readers import conda_specs, remote
from tfcontainer.resolve.readers.reading import Reading, quoted, require_shallow, require_short

SHORT_OPTIONS = {
    "r": "requirement",
    "c": "constraint",
    "e": "editable",
    "i": "index-url",
    "f": "find-links",
}
LOCATION_OPTIONS = ("index-url", "extra-index-url", "find-links")
_KEPT_OPTIONS = ("no-index", "no-binary", "only-binary", "pre", "trusted-host")
_IGNORED_OPTIONS = (
    *("prefer-binary", "require-hashes", "use-feature", "use-deprecated", "no-build-isolation"),
    *("config-settings", "global-option", "install-option", "no-deps", "no-cache-dir", "upgrade"),
)
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
# `pip freeze` on Windows or a Mac lists these, and they have no release for Linux.
_OTHER_SYSTEMS = re.compile(r"pywin32|pypiwin32|pywinpty|windows-curses|pyobjc.*|tensorflow-metal")
_CONDA_FOLDER = re.compile(r"conda-bld|feedstock_root|croot|/build/|/ci(_\d+)?/|/work$")
_EXAMPLE = "write one requirement a line, such as pandas>=2.2"

Kind = Literal["pypi", "constraints", "overrides"]
"""Which of the user's lists a line goes into."""


@dataclass(frozen=True)
class _Origin:
    """Where a line stands, which decides what its paths mean."""

    beside: Path | str
    """The folder or the URL that a nested file's name is relative to."""
    folders: tuple[Path, ...]
    """Where a package's path is looked for."""
    kind: Kind = "pypi"
    depth: int = 0


def read(file: Path | str, reading: Reading) -> None:
    """Reads a requirements file: a Path on disk, or a string that is a URL."""
    _Reader(reading).file(file, _Origin(Path(), ()), fix="check the path.")


def read_lines(
    lines: Iterable[tuple[str, str]], folder: Path, reading: Reading, kind: Kind = "pypi"
) -> None:
    """Reads lines that another format holds, each with its place. Paths start at `folder`."""
    reader = _Reader(reading)
    for place, line in lines:
        reader.line(line, place, _Origin(folder, (folder,), kind))


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._requirements = reading.requirements
        self._seen: set[tuple[str, Kind]] = set()

    def file(self, file: Path | str, origin: _Origin, *, fix: str) -> None:
        key = (file if isinstance(file, str) else os.path.realpath(file), origin.kind)
        if key in self._seen:
            return
        self._seen.add(key)
        # pip takes a package's path from the working folder. People also mean the file's own.
        working = self._reading.project or Path.cwd()
        if isinstance(file, str):
            name, text = shown(file), remote.read(file, self._requirements.options)
            origin = replace(origin, beside=file, folders=(working,))
        else:
            name, text = str(file), textfile.read(file, fix=fix)
            origin = replace(origin, beside=file.parent, folders=(working, file.parent))
        if conda_specs.is_list(text):
            conda_specs.read_list(text, name, self._reading)
            return
        for number, line in _logical_lines(text):
            self.line(line, f"{name} line {number}", origin)

    def line(self, line: str, place: str, origin: _Origin) -> None:
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if not line:
            return
        self._reading.count(place)
        require_short(len(line), place)
        if not line.isprintable():
            line = " ".join(line.split())
        hashes = re.findall(r"\s--hash[= ]\s*sha256:(\w+)", line, re.IGNORECASE)
        line = re.sub(r"\s--hash[= ]\s*\w+:\w+", "", line, flags=re.IGNORECASE)
        requirement, *options = re.split(r"(?:^|\s)(?=--?[a-zA-Z])", line)
        if requirement.strip():
            self._requirement(requirement.strip(), place, origin, hashes)
        for option in options:
            self._option(option.strip(), place, origin)

    def _option(self, option: str, place: str, origin: _Origin) -> None:
        self._reading.count(place)
        name, value = "", ""
        if parts := re.fullmatch(r"(?:--([\w-]+)|-([a-zA-Z]))[\s=]*(.*)", option):
            name = (parts[1] or SHORT_OPTIONS.get(parts[2].lower(), parts[2])).lower()
            value = parts[3].strip("'\"")
        if name in ("requirement", "constraint") and value:
            require_shallow(origin.depth + 1, place)
            kind = "constraints" if name == "constraint" else origin.kind
            nested = replace(origin, kind=kind, depth=origin.depth + 1)
            self.file(_nested_file(value, origin, place), nested, fix=f"correct {place}.")
        elif name == "editable" and value:
            if self._requirement(value, place, origin):
                self._reading.note(f"{place}: an image is read-only, so -e installs a copy.")
        elif name in LOCATION_OPTIONS and value:
            if not re.match(r"\w+://|\$", value):
                value = _existing_path(value, place, origin).as_uri()
            self._requirements.options.append(f"--{name} {value}")
        elif name in _KEPT_OPTIONS:
            self._requirements.options.append(f"--{name} {value}".strip())
        elif name in _IGNORED_OPTIONS:
            self._reading.note(f"{place}: --{name} is ignored.")
        else:
            fix = "use only pip's options, each with its value, as in: -r other.txt"
            raise Error(f"{place} has an option that is not known, or is incomplete.", fix=fix)

    def _requirement(
        self, line: str, place: str, origin: _Origin, hashes: Iterable[str] = ()
    ) -> bool:
        """Adds the requirement, unless it is one to leave out. Returns whether it did."""
        if re.match(r"[\w+]+://", line):
            requirement: UserRequirement | None = UserRequirement("", line, place)
        elif _is_path(line):
            requirement = self._by_path(line, place, origin)
        else:
            requirement = self._by_name(line, place, origin)
        if not requirement:
            return False
        if origin.kind == "constraints":
            self._requirements.constraints.append(requirement)
        elif origin.kind == "overrides":
            self._requirements.overrides.append(requirement)
        else:
            self._requirements.pypi.append(requirement)
        if hashes and requirement.name:
            listed = self._requirements.hashes.setdefault(requirement.name, [])
            listed.extend(sorted(map(str.lower, hashes)))
        return True

    def _by_path(self, line: str, place: str, origin: _Origin) -> UserRequirement | None:
        """Returns the requirement for a local path, or None if it is the project itself."""
        what, semicolon, marker = line.partition(";")
        name, bracket, extras = what.strip().partition("[")
        path, reading = _existing_path(name, place, origin), self._reading
        if reading.project and path == reading.project.resolve():
            reading.own_extras = [*(reading.own_extras or ()), *re.findall(r"[\w.-]+", extras)]
            return None
        text = f"{path.as_uri()}{bracket}{extras} {semicolon}{marker}"
        return UserRequirement("", text.strip(), place)

    def _by_name(self, line: str, place: str, origin: _Origin) -> UserRequirement | None:
        """Returns the requirement for a line such as `pandas>=2`, or None if it is left out."""
        try:
            requirement = Requirement(line)
        except (InvalidRequirement, RecursionError) as error:
            fix = _EXAMPLE
            if re.match(r"[\w.-]+\s*=\s*\d", line):
                fix = "write == for a version. For a conda file, use --environment."
            raise Error(f"{place} is not a requirement: {quoted(line)}", fix=fix) from error
        name = requirement.name = canonicalize_name(requirement.name)
        url = requirement.url or ""
        if str(requirement) == "pkg-resources==0.0.0":  # an old Debian's `pip freeze` invents it
            return None
        if _OTHER_SYSTEMS.fullmatch(name) and not requirement.marker:
            self._reading.note(f"{place}: {name} is not for Linux, so it is left out.")
            return None
        if name == "sklearn" and not requirement.specifier:  # a placeholder that refuses to build
            self._reading.note(f"{place}: sklearn is installed by its real name, scikit-learn.")
            requirement.name = "scikit-learn"
        if url.startswith("file://") and _CONDA_FOLDER.search(url) and not os.path.exists(url[7:]):
            # `pip freeze` in a conda environment names the folders where conda's were built.
            self._reading.note(f"{place}: that is conda's folder, so the index's is used.")
            requirement.url = None
        elif url and "://" not in url:
            requirement.url = _existing_path(url, place, origin).as_uri()
        needs_gpu = name in ("torch", "jaxlib") and "+cu" in str(requirement.specifier)
        return UserRequirement(requirement.name, str(requirement), place, needs_gpu=needs_gpu)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, joined with those that continue it, and its number."""
    start = 0
    parts: list[str] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not parts and line[:1] in ("", "#"):
            continue
        start, line = start or number, line.rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\") or line.lstrip().startswith("#"):
            yield start, "".join(parts)
            start, parts = 0, []
    yield start, "".join(parts)


def _nested_file(name: str, origin: _Origin, place: str) -> Path | str:
    """Returns the path or the URL of the file that a -r or -c line names."""
    name = expand(name)
    try:
        if isinstance(origin.beside, str):
            return urljoin(origin.beside, name)
        if remote.is_url(name):
            return name
        if name.startswith("file:"):  # conda's own manual used to write `-r file:requirements.txt`
            name = unquote(urlsplit(name).path)
    except ValueError as error:
        raise Error(f"{place} has a URL that is not valid.", fix="correct it.") from error
    return origin.beside / os.path.expanduser(name)


def _is_path(line: str) -> bool:
    path = line.partition(";")[0].strip().partition("[")[0]
    looks_local = path.startswith((".", "~")) or "/" in path or path.endswith(_ARCHIVES)
    return looks_local and "@" not in path


def _existing_path(path: str, place: str, origin: _Origin) -> Path:
    """Returns the absolute path, from the first of the origin's folders that has it."""
    for folder in origin.folders:
        candidate = folder / os.path.expanduser(path.removeprefix("file:"))
        if os.path.exists(candidate):
            return candidate.resolve()
    raise Error(f"{place} names {quoted(path)}, which does not exist.", fix="correct the path.")
