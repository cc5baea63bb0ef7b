"""Reads uv.lock and poetry.lock. The project says what to install, and the lock which files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfcontainer.host.errors import Error
from tfcontainer.packages import addresses, core, cuda, indexes
from tfcontainer.packages.user_requirements import SourceFile, UserRequirement
from tfcontainer.resolve.readers import metadata, poetry, python_project, toml_tables
from tfcontainer.resolve.readers.metadata import DeclaredSource, Line, Metadata
from tfcontainer.resolve.readers.reading import Reading, quoted
from tfcontainer.resolve.readers.toml_tables import Table

# The lock's CUDA libraries are for its own torch or JAX. The image's must suit TensorFlow,
# and its setuptools must suit TensorBoard, which no metadata says.
_CHOSEN_BY_THE_STACK = re.compile(r"nvidia-.*|cuda-(toolkit|bindings)|setuptools")


@dataclass(frozen=True)
class Entry:
    """One package of another tool's lock."""

    name: str
    version: str
    marker: str = ""
    """It counts only where the lock has several versions of the package."""
    url: str = ""
    """Of its repository, archive or folder, if it is from no index."""
    page: str = ""
    """Its page in its index. Empty for PyPI."""
    files: tuple[SourceFile, ...] = ()
    """Where the lock says that its files are, if that is not PyPI."""
    hashes: tuple[str, ...] = ()


def read(path: Path, reading: Reading) -> None:
    lock = toml_tables.read(path)
    project = python_project.in_folder(path.parent) or _project_in(lock)
    entries = [_entry(table, lock) for table in lock.tables("package")]
    add(project, entries, path, reading, has_conflicts="conflicts" in lock)


def add(
    project: Metadata,
    entries: Sequence[Entry],
    path: Path,
    reading: Reading,
    *,
    has_conflicts: bool = False,
) -> None:
    """Adds the project, and holds its packages to the lock's versions, sources and hashes.

    With `has_conflicts`, a package may have one version for each of some extras.
    """
    result, place = reading.requirements, str(path)
    entries = [entry for entry in entries if entry.name != canonicalize_name(project.name)]
    commits = [entry for entry in reversed(entries) if entry.url.startswith("git+")]
    project.sources[:0] = [_at_commit(entry, project, place) for entry in commits]
    first = len(result.pypi)
    metadata.add(project, reading)
    asked = {
        line.name: Requirement(line.text)
        for line in (*result.pypi[first:], *result.overrides)
        if line.name and ";" not in line.text
    }
    on_pypi = {entry.name for entry in entries if not (entry.page or entry.url)}
    version_counts, unpinned, sources = Counter(entry.name for entry in entries), set(), []
    for entry in entries:
        reading.count(place)
        name, wanted = entry.name, asked.get(entry.name)
        if entry.url:
            sources.append(DeclaredSource(name, place, url=entry.url))
            asked_url = (wanted and wanted.url) or entry.url
            if addresses.public(asked_url) == addresses.public(entry.url):
                _add_hashes(entry, reading)
            continue
        # Several versions are each for some Pythons, or else for extras that exclude each other.
        marker = entry.marker if version_counts[name] > 1 else ""
        is_ambiguous = version_counts[name] > 1 and (not marker or has_conflicts)
        pin = _pin(entry, marker, path)
        allowed = wanted.specifier if wanted else SpecifierSet()
        is_current = marker or allowed.contains(entry.version, prereleases=True)
        # Of the versions for several extras, one may be PyPI's. Then only the project can tell.
        if _is_held(entry, on_pypi) and not (is_ambiguous and name in on_pypi):
            is_pinned = is_current and not (is_ambiguous or _CHOSEN_BY_THE_STACK.fullmatch(name))
            files = entry.files if is_pinned else ()
            sources.append(DeclaredSource(name, place, page=entry.page, marker=marker, files=files))
        if _CHOSEN_BY_THE_STACK.fullmatch(name):
            continue
        if is_ambiguous:
            unpinned.add(name)
        elif is_current:
            result.constraints.append(UserRequirement(name, pin, place))
            if not (wanted and wanted.url):
                _add_hashes(entry, reading)
        else:
            reading.note(f"{path} is out of date: {project.path} rules out its {pin}.")
    metadata.add_sources(sources, path.parent, reading)
    if unpinned:
        names = quoted(", ".join(sorted(unpinned)))
        reading.note(f"{path} has several versions of these, so they are resolved anew: {names}")


def sha256s(hashes: Iterable[str]) -> tuple[str, ...]:
    """Returns the digests of those hashes that are written as sha256:DIGEST."""
    return tuple(text[7:].lower() for text in hashes if text.startswith("sha256:"))


def _add_hashes(entry: Entry, reading: Reading) -> None:
    if entry.hashes:
        reading.requirements.hashes.setdefault(entry.name, []).extend(sorted(entry.hashes))


def _at_commit(entry: Entry, project: Metadata, place: str) -> DeclaredSource:
    """Returns the locked commit, with the login that the project has for its repository."""
    written = [*(line.text for line in project.dependencies), *(s.url for s in project.sources)]
    is_public = entry.url == addresses.public(entry.url)
    url = addresses.private(entry.url, written) if is_public else entry.url
    return DeclaredSource(entry.name, place, url=url)


def _is_held(entry: Entry, on_pypi: set[str]) -> bool:
    """Returns whether a package must come from the index that the lock names."""
    if not entry.page or cuda.is_wheel(entry.name) or entry.name == "setuptools":
        return False
    if entry.name in core.TENSORFLOW:
        # In a lock that was made from a mirror of PyPI, it is the release that a stack has.
        return bool(on_pypi)
    return True


def _entry(table: Table, lock: Table) -> Entry:
    name, source = canonicalize_name(table.text("name")), table.table("source")
    folder = lock.path.parent
    # uv has `wheels` and `sdist`. Poetry has `files`, and used to list those apart.
    listed = [*table.tables("wheels"), table.table("sdist"), *table.tables("files")]
    listed += lock.table("metadata", "files").tables(table.text("name"))
    page, files = "", []
    if (registry := source.text("registry")) and not indexes.is_pypi(registry):
        is_folder = "://" not in registry
        page = addresses.as_url(registry, folder) if is_folder else indexes.page(registry, name)
        for file in listed:
            if address := file.text("url") or file.text("path"):
                sha256 = "".join(sha256s([file.text("hash")]))
                files.append(SourceFile(addresses.as_url(address, folder / registry), sha256))
    elif source.text("type") == "legacy" and not indexes.is_pypi(source.text("url")):
        page = indexes.page(poetry.with_login(source.text("url"), source.text("reference")), name)
    hashes = sha256s(file.text("hash") for file in listed)
    url = _url(source, folder)
    return Entry(name, table.text("version"), _marker(table), url, page, tuple(files), hashes)


def _url(source: Table, folder: Path) -> str:
    """Returns pip's URL, for a package from a repository, an archive or a folder."""
    subdirectory = source.text("subdirectory")
    if parts := re.fullmatch(r"([^?#]+)(\?[^#]*)?#(\w+)", source.text("git")):
        inner = re.search(r"subdirectory=[^&]+", parts[2] or "")
        return f"git+{parts[1]}@{parts[3]}" + (f"#{inner[0]}" if inner else "")
    if source.text("type") == "git":
        repository = re.sub(r"^(git@[^/:]+):", r"ssh://\1/", source.text("url"))
        url = f"git+{repository}@{source.text('resolved_reference')}"
        return addresses.in_subdirectory(url, subdirectory)
    address = next(filter(None, map(source.text, ("url", "path", "directory", "editable"))), "")
    if not address or source.text("type") == "legacy":
        return ""
    return addresses.in_subdirectory(addresses.as_url(address, folder), subdirectory)


def _marker(entry: Table) -> str:
    markers = entry.texts("resolution-markers")
    poetry_marker = entry.values.get("markers")
    if isinstance(poetry_marker, str) and "extra" not in poetry_marker:
        markers = [poetry_marker]
    return " or ".join(f"({marker})" for marker in markers)


def _pin(entry: Entry, marker: str, path: Path) -> str:
    # A local version, such as +cu121, names a build that only its own index has.
    version = entry.version if entry.page else entry.version.partition("+")[0]
    text = f"{entry.name}=={version}; {marker}" if marker else f"{entry.name}=={version}"
    try:
        return str(Requirement(text))
    except (InvalidRequirement, RecursionError) as error:
        fix = "have its tool write it again."
        raise Error(f"{path} has an entry that is not valid: {quoted(text)}", fix=fix) from error


def _project_in(lock: Table) -> Metadata:
    """Returns what uv.lock records of its project, for a lock that comes without it."""

    def lines(table: Table, key: str) -> list[Line]:
        result = []
        for edge in table.tables(key):
            text = f"{edge.text('name')}[{','.join(edge.texts('extra'))}]"
            result.append(metadata.marked(Line(str(lock.path), text), edge.text("marker")))
        return result

    for entry in lock.tables("package"):
        if "." in map(entry.table("source").text, ("editable", "virtual")):
            extras, groups = entry.table("optional-dependencies"), entry.table("dev-dependencies")
            return Metadata(
                lock.path,
                name=entry.text("name"),
                python=lock.line("requires-python"),
                dependencies=lines(entry, "dependencies"),
                extras={name: lines(extras, name) for name in extras},
                groups={name: [*lines(groups, name)] for name in groups},
            )
    raise Error(
        f"{lock.path} does not say which of its packages the project needs.",
        fix="put the project's pyproject.toml beside it.",
    )
