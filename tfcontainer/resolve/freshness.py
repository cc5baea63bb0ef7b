"""Says whether a saved lock still serves a request, so that nothing need be resolved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import tomli
from packaging.requirements import Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from tfcontainer.host import paths, progress
from tfcontainer.packages import addresses, conda_names, indexes
from tfcontainer.packages.lock import Lock, Package, build_of, digest
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve import locks, saved_lock, stack
from tfcontainer.resolve.inputs import Inputs
from tfcontainer.resolve.saved_lock import SavedLock
from tfcontainer.resolve.stack import Stack

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")


def reusable(
    inputs: Inputs, requirements: UserRequirements, glibc: int, saved: SavedLock
) -> tuple[Stack, Lock] | None:
    """Returns the stack and the whole lock, if `saved` is whole and is for this same request."""
    found = _resolved_for(inputs, requirements, glibc, saved.lock)
    if not found or outdated(found[1], requirements):
        return None
    if any(path.is_dir() and not _lists_its_needs(path) for path in requirements.local_paths):
        return None
    if saved.checksum:
        is_whole = saved.checksum == saved_lock.checksum(saved.lock)
    else:
        is_whole = _has_all(found[1], requirements, inputs.architecture)
    if not is_whole:
        progress.note(f"{saved.path} is not as it was written, so it is resolved again.")
        return None
    return found


def request_digest(
    requirements: UserRequirements, named: Stack | None, arch: str, glibc: int
) -> str:
    """Returns a hash of all that the user decides.

    A shipped stack's lock is not part of it, so that upgrading tfcontainer changes no version.
    """
    own_lock = locks.current(named).text() if named and named.is_users_own else ""
    local = [paths.sha256(file) for file in _local_files(requirements)]
    return digest(requirements.digest, named.name if named else "", own_lock, arch, glibc, local)


def outdated(lock: Lock, requirements: UserRequirements) -> set[Package]:
    """Returns the packages whose files, in a folder of --find-links, have been made again."""
    offered: dict[tuple[str, str], list[tuple[Version, Path]]] = {}
    find_links = indexes.configured(requirements.options).find_links
    for place in dict.fromkeys([*find_links, *(source.page for source in requirements.sources)]):
        folder = addresses.local_path(place)
        for file in folder.glob("*") if folder else ():
            parse = parse_wheel_filename if file.suffix == ".whl" else parse_sdist_filename
            with suppress(ValueError):  # not a package's name
                name, version = parse(file.name)[:2]
                offered.setdefault((name, build_of(file.name)), []).append((version, file))
    stale = set()
    for package in lock.pypi:
        is_fixed = package.origin or package.name in requirements.hashes
        if is_fixed or (package.name, package.build) not in offered:
            continue
        files, locked = offered[package.name, package.build], Version(package.version)
        hashes = [paths.sha256(file) for version, file in files if version == locked]
        if package.sha256 not in hashes and any(version >= locked for version, _ in files):
            stale.add(package)
    return stale


def _resolved_for(
    inputs: Inputs, requirements: UserRequirements, glibc: int, earlier: Lock
) -> tuple[Stack, Lock] | None:
    named, arch = inputs.named_stack, inputs.architecture
    if not earlier.stack:
        # Release 85d2f33 locked only what was added to the stack, which had no tools then.
        chosen = inputs.stack_or_default
        base = locks.current(chosen)
        if earlier.pins != digest(requirements.digest, base.without_tools().text(), glibc):
            return None
        if addresses.local_paths(line.text for line in requirements.pypi):
            return None
        if any(package.name in base.tools for package in earlier.conda):
            base = base.without_tools()
        return chosen, replace(base.updated(earlier), stack=chosen.name)
    if named and earlier.pins == request_digest(requirements, named, arch, glibc):
        return named, earlier
    was_chosen = earlier.pins == request_digest(requirements, None, arch, glibc)
    if was_chosen and not (named and (named.is_users_own or named.name != earlier.stack)):
        return stack.find(earlier.stack, arch), earlier
    return None


def _has_all(lock: Lock, requirements: UserRequirements, arch: str) -> bool:
    """Whether the lock has each package that the user's files name, at an allowed version."""
    from tfcontainer.resolve.solvers.applicable import applicable_to  # slow to import

    python = lock.version("python")
    if not python:
        return False
    versions = {name: p.version for p in lock.conda for name in conda_names.pypi_names(p.name)}
    versions |= {package.name: package.version for package in lock.pypi}
    applicable = applicable_to(requirements, python, arch)
    for line in applicable.pypi:
        if line.name:
            allowed = Requirement(line.text).specifier
            if line.name not in versions or not allowed.contains(versions[line.name], True):
                return False
    return all(conda_names.pypi_name(line.name) in versions for line in applicable.conda)


def _lists_its_needs(project: Path) -> bool:
    """Whether pyproject.toml has the project's dependencies. If not, only a build can tell them."""
    try:
        table = tomli.loads((project / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    except (OSError, ValueError, KeyError):
        return False
    return not {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ()))


def _local_files(requirements: UserRequirements) -> Iterator[Path]:
    """Yields local wheels and archives, and the files that list local projects' dependencies."""
    for path in requirements.local_paths:
        if path.is_file():
            yield path
        elif path.is_dir():
            for pattern in _PROJECT_FILES:
                yield from sorted(filter(Path.is_file, path.glob(pattern)))
