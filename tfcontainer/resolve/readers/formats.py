"""The formats, and which of a project's files have them.

To add a format, write its `read` and give it a row in `FORMATS`.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.resolve.readers import (
    environment,
    pipfile,
    pylock,
    python_project,
    requirements,
    tool_locks,
)
from tfcontainer.resolve.readers.containers import definition, dockerfile
from tfcontainer.resolve.readers.reading import Reading


@dataclass(frozen=True)
class Format:
    read: Callable[[Path, Reading], None]
    usual_names: str
    """A pattern for the names under which a project's file is looked for."""
    other_names: str = ""
    """A pattern for more names, of files that a user gives."""
    has_extras: bool = False


ENVIRONMENT = Format(environment.read, r".*\.ya?ml")
REQUIREMENTS = Format(
    requirements.read, r".*requirements?.*\.(txt|in)|(reqs|deps|dependencies)\.txt", r".*\.(txt|in)"
)
DEFINITION = Format(definition.read, r".*\.(def|singularity)|(singularity|apptainer)([._~-].*)?")
FORMATS = (
    Format(pylock.read, r"pylock\.(.+\.)?toml", has_extras=True),
    Format(tool_locks.read, r"(uv|poetry)\.lock", has_extras=True),
    ENVIRONMENT,
    REQUIREMENTS,
    Format(
        python_project.read,
        r"pyproject\.toml|setup\.(cfg|py)",
        r".*\.(toml|cfg|py)",
        has_extras=True,
    ),
    Format(pipfile.read_lock, r"pipfile\.lock", has_extras=True),
    Format(pipfile.read, r"pipfile", has_extras=True),
    Format(dockerfile.read, r"(.*\.)?(docker|container)file([._-].*)?"),
    DEFINITION,
)
"""Where a project has several, the earlier is preferred: it says more, or says it more exactly."""


_TENSORFLOW = re.compile(r"^[^#\n]*?(tensorflow|\btf[-_]nightly)", re.IGNORECASE | re.MULTILINE)
_FOR_OTHER_WORK = re.compile(
    r"(?<![a-z])(dev|develop|docs?|tests?|testing|lint|ci|examples?|optional|additional|extras?|"
    r"cpu|mac(os)?|osx|m1|apple|win(dows)?|tpu|rocm|arm64|torch|jax)(?![a-z])"
)
_LIKELY_FOLDERS = re.compile(
    r"requirements?|reqs|(conda[-_]?)?env(ironment)?s?|conda|docker(files)?|singularity|apptainer|"
    r"containers?|\.?binder|install|setup|src|code"
)
_STANDARD_NAMES = re.compile(r"(requirements|base)\.txt|environment\.ya?ml|pylock\.toml|dockerfile")


def candidates(folder: Path) -> list[tuple[Path, Format]]:
    """Returns the project's files, the likeliest first.

    Files for other work, such as the docs or a Mac, come last. Before that, the top folder's come
    before those of docker/ and the like, and one that names TensorFlow before one that does not.
    """
    if not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder.", fix="give a single file with -r.")
    top = _listing(folder)
    inner = [
        path for sub in top if _LIKELY_FOLDERS.fullmatch(sub.name.lower()) for path in _listing(sub)
    ]
    files = [
        (path, kind)
        for path in top + inner
        if (kind := _of_found_file(path)) and os.path.isfile(path)
    ]

    def rank(candidate: tuple[Path, Format]) -> tuple[bool, bool, bool, int, bool]:
        path, kind = candidate
        name = path.name.lower()
        return (
            bool(_FOR_OTHER_WORK.search(name)),
            path.parent != folder,
            not _TENSORFLOW.search(_text(path)),
            FORMATS.index(kind),
            not _STANDARD_NAMES.fullmatch(name),
        )

    return sorted(files, key=rank)


def _of_found_file(path: Path) -> Format | None:
    """Returns the format of a file that lists packages, and None for any other file."""
    kind = _by_usual_name(path)
    if not kind and path.suffix == ".txt" and path.parent.name.lower().startswith("req"):
        return REQUIREMENTS
    if path.suffix in (".yml", ".yaml"):
        # Many other tools have YAML files, and conda's have any name.
        is_condas = re.search(r"^dependencies\s*:", _text(path), re.MULTILINE | re.IGNORECASE)
        return ENVIRONMENT if is_condas else None
    if kind is DEFINITION and "bootstrap" not in _text(path).lower():
        return None
    return kind


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # it is a file, or is not the user's to read
        return []


def _text(path: Path) -> str:
    """Returns what can be read. The file that is chosen reports its own faults."""
    try:
        return textfile.read(path, fix="") if os.path.isfile(path) else ""
    except Error:
        return ""


def _by_usual_name(path: Path) -> Format | None:
    """Returns the format that files of this name usually have, if there is one."""
    return next(
        (each for each in FORMATS if re.fullmatch(each.usual_names, path.name.lower())), None
    )


def of_given_file(path: Path) -> Format:
    """Returns the format of a file that the user gave. Like pip, it takes any name."""
    by_ending = (each for each in FORMATS if re.fullmatch(each.other_names, path.name.lower()))
    return _by_usual_name(path) or next(by_ending, REQUIREMENTS)
