"""Holds what the readers share while they read one user's files, and the limits on those."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.diagnosis.findings import printable, without_secrets
from tfcontainer.host.errors import Error
from tfcontainer.packages.user_requirements import UserRequirements

MAX_ENTRIES = 20_000
"""In all of the files together. A `pip freeze` of everything has about a thousand."""
MAX_LENGTH = 100_000
"""Characters in a line, once it is continued and its variables are filled in."""
MAX_DEPTH = 50
"""How far files, extras or groups may include one another."""


@dataclass
class Reading:
    """The state of one pass over the user's files. Every reader adds to `requirements`."""

    requirements: UserRequirements = field(default_factory=UserRequirements)
    """What has been read so far."""
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    took_extras: bool = False
    """Whether a file of a format with extras and groups has been read."""
    project: Path | None = None
    """The folder that stands for the working folder, and whose own code is not installed."""
    installs_project: bool = False
    own_extras: list[str] | None = None
    """The extras with which a file asked for the project itself, as `-e .[gui]` does."""
    entries: int = 0

    def fresh(self) -> "Reading":
        """Returns a reading with the same choices, in which nothing has been read."""
        return replace(self, requirements=UserRequirements(), own_extras=None)

    def note(self, message: str) -> None:
        self.requirements.notes.append(message)

    def warn(self, message: str) -> None:
        self.requirements.warnings.append(message)

    def count(self, place: str, entries: int = 1) -> None:
        """Counts entries, and raises past MAX_ENTRIES. YAML aliases can stand for millions."""
        self.entries += entries
        require_few(self.entries, place)


def require_few(entries: int, place: str) -> None:
    if entries > MAX_ENTRIES:
        summary = f"{place}: your files have more than {MAX_ENTRIES:,} entries."
        raise Error(summary, fix="list each package once.")


def require_shallow(depth: int, place: str) -> None:
    if depth > MAX_DEPTH:
        raise Error(f"{place} is nested more than {MAX_DEPTH} deep.", fix="include it directly.")


def require_short(length: int, place: str) -> None:
    if length > MAX_LENGTH:
        raise Error(f"{place} is longer than {MAX_LENGTH:,} characters.", fix="split it.")


def quoted(text: str) -> str:
    """Returns a user's text as a message may show it: short, on one line, with no password."""
    text = printable(without_secrets(" ".join(text.split())[:2000]))
    return text if len(text) <= 150 else f"{text[:150]} ..."
