"""Finds a site's mirrors of Docker registries, in the registries.conf that Apptainer reads."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import tomli

from tfcontainer.host import progress
from tfcontainer.registry.reference import Reference

_SYSTEM = Path("/etc/containers")


@dataclass(frozen=True)
class Mirror:
    reference: Reference
    plain_http: bool


def find(reference: Reference) -> list[Mirror]:
    """Returns the mirrors of the longest matching prefix. A later file overrides an earlier one."""
    name = f"{reference.host}/{reference.repository}"
    matches: dict[str, list[Mirror]] = {}
    for path in _files():
        try:
            for registry in tomli.loads(path.read_text("utf-8")).get("registry", []):
                prefix = registry.get("prefix") or registry["location"]
                if f"{name}/".startswith(f"{prefix}/"):
                    matches[prefix] = [
                        _mirror(entry, reference, prefix) for entry in registry.get("mirror", [])
                    ]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            progress.note(f"Cannot read the mirrors in {path}: {error!r}")
    return matches[max(matches, key=len)] if matches else []


def _mirror(entry: dict[str, str], reference: Reference, prefix: str) -> Mirror:
    rest = f"{reference.host}/{reference.repository}".removeprefix(prefix)
    host, _, repository = (entry["location"] + rest).partition("/")
    return Mirror(replace(reference, host=host, repository=repository), bool(entry.get("insecure")))


def _files() -> list[Path]:
    """Returns the files to read, in order. A user's own registries.conf hides the system's."""
    user = Path(os.path.expanduser("~/.config/containers"))
    folders = [user] if os.path.isfile(user / "registries.conf") else [_SYSTEM, user]
    files = [folders[0] / "registries.conf"]
    for folder in folders:
        files += sorted(folder.glob("registries.conf.d/*.conf"))
    return [path for path in files if os.path.isfile(path)]
