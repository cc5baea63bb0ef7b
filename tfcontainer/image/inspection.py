"""Reads what an image says of itself, here or in a registry, and what differs between two."""

from dataclasses import dataclass
from pathlib import Path

from tfcontainer.packages import lock_diff
from tfcontainer.packages.lock import Lock
from tfcontainer.runtime import labels
from tfcontainer.runtime.labels import Description


@dataclass(frozen=True)
class Inspected:
    name: str
    """Its path or its address."""
    description: Description
    lock: Lock | None
    """None if it does not list its packages."""
    size: int | None = None
    """None for a folder."""
    digest: str | None = None
    """Of its manifest, in a registry."""


@dataclass(frozen=True)
class Differences:
    labels: dict[str, tuple[str | None, str | None]]
    packages: list[lock_diff.Change] | None
    """None unless both images list their packages."""


def is_address(name: str) -> bool:
    return "://" in name


def read(name: str, *, plain_http: bool = False, arch: str | None = None) -> Inspected:
    if not is_address(name):
        path = Path(name)
        description = labels.read(path)
        size = None if path.is_dir() else path.stat().st_size
        return Inspected(name, description, description.lock(name), size)

    from tfcontainer.registry import browse  # slow to import
    from tfcontainer.registry.reference import Reference

    listed = browse.describe(Reference.parse(name), plain_http=plain_http, arch=arch)
    description = listed.description
    return Inspected(name, description, description.lock(name), listed.size, listed.digest)


def compare(first: Inspected, second: Inspected) -> Differences:
    before, after = first.description.labels, second.description.labels
    changed = {}
    for name in sorted(before | after):
        if before.get(name) != after.get(name):
            changed[name] = before.get(name), after.get(name)
    if not (first.lock and second.lock):
        return Differences(changed, None)
    return Differences(changed, lock_diff.changes(first.lock, second.lock))
