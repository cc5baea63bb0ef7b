"""Reads a Python project, whose pyproject.toml, setup.cfg and setup.py complete one another."""

from pathlib import Path

from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers import metadata, pyproject, setup_cfg, setup_py
from tfcontainer.resolve.readers.metadata import Line, Metadata
from tfcontainer.resolve.readers.reading import Reading

_PARSERS = {".toml": pyproject.parse, ".cfg": setup_cfg.parse, ".py": setup_py.parse}
FILES = ("pyproject.toml", "setup.cfg", "setup.py")


def read(path: Path, reading: Reading) -> None:
    project = parse(path)
    if project.path != path:
        reading.note(f"{path} leaves the dependencies to {project.path}.")
    metadata.add(project, reading)


def parse(path: Path) -> Metadata:
    """Returns what the file declares. If it has no dependencies, the files beside it may."""
    project = _PARSERS[path.suffix.lower()](path)
    if path.name not in FILES:
        return project
    for other in (path.with_name(name) for name in FILES):
        if not project.dependencies and other != path and other.is_file():
            more = _PARSERS[other.suffix](other)
            project.fill_from(more)
            if more.dependencies:
                project.path = other
    return project


def in_folder(folder: Path) -> Metadata | None:
    """Returns what the folder's Python project declares, if it has one."""
    return next((parse(folder / name) for name in FILES if (folder / name).is_file()), None)


def python_in(folder: Path) -> Line | None:
    """Returns the Pythons that the project declares. A fault in its files is no reason to stop."""
    try:
        project = in_folder(folder)
    except Error:
        return None
    return project.python if project else None
