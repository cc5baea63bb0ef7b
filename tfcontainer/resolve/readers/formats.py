"""The formats, and the names that their files have.

To add a format, write its `read` and give it a row in `FORMATS`.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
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
    requirements.read,
    # With "requirments" and the other ways in which that word is misspelt.
    r".*req[uier]+me?n?ts?.*\.(txt|in)|req[uier]+me?n?ts?|(reqs?|deps|dependencies)\.txt",
    r".*\.(txt|in)",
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


def text_of(path: Path) -> str:
    """Returns what can be read. The file that is chosen reports its own faults."""
    try:
        return textfile.read(path, fix="") if os.path.isfile(path) else ""
    except Error:
        return ""


def is_environment(text: str) -> bool:
    """Whether this is conda's environment file, whatever it is called."""
    keys = set(re.findall(r"^(name|channels|dependencies):", text, re.MULTILINE))
    return "dependencies" in keys and len(keys) > 1


def by_usual_name(path: Path) -> Format | None:
    """Returns the format that files of this name usually have, if there is one."""
    return next(
        (each for each in FORMATS if re.fullmatch(each.usual_names, path.name.lower())), None
    )


def of_given_file(path: Path) -> Format:
    """Returns the format of a file that lists packages. Like pip, it takes any name."""
    by_ending = (each for each in FORMATS if re.fullmatch(each.other_names, path.name.lower()))
    kind = by_usual_name(path) or next(by_ending, REQUIREMENTS)
    return ENVIRONMENT if kind is REQUIREMENTS and is_environment(text_of(path)) else kind
