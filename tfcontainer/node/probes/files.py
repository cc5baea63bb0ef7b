"""Reads files that may not exist: those of a process that has ended, or that this kernel lacks."""

from __future__ import annotations

import os
from pathlib import Path


def read_text(path: str | Path) -> str:
    """Returns the file's text, or an empty string if it cannot be read."""
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def read_bytes(path: str | Path) -> bytes:
    """Returns the file's bytes, or none if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def cgroup_files(controller: str, *names: str, root: Path = Path("/")) -> list[Path]:
    """Returns the readable files with these names in this process's cgroup, then its parents.

    `controller` is such as "memory". It may be in cgroup v1 or v2.
    """
    files = []
    for line in os.fsdecode(read_bytes(root / "proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            top = root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / controller
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            files += [top / level / name for name in names]
    return [file for file in files if os.access(file, os.R_OK)]


def cgroup_limits(controller: str, *names: str, root: Path = Path("/")) -> list[int]:
    """Returns the numbers in those files. One that says "max" has none."""
    values = [read_bytes(file).strip() for file in cgroup_files(controller, *names, root=root)]
    return [int(value) for value in values if value.isdigit()]
