"""The note beside an image that could not be verified where it was built or pulled.

It says what `tfcontainer verify` is to try, and which earlier image is kept until that passes.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfcontainer.host import paths
from tfcontainer.resolve.code.needs import CodeNeeds, Use


@dataclass(frozen=True)
class Wanted:
    """What of the user's must work in an image."""

    packages: tuple[str, ...] = ()
    needs: CodeNeeds = field(default_factory=CodeNeeds)

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Wanted":
        """Reads what `asdict` gave."""
        uses = {kind: tuple(Use(**use) for use in rows) for kind, rows in fields["needs"].items()}
        return cls(tuple(fields["packages"]), CodeNeeds(**uses))


@dataclass(frozen=True)
class Note:
    content_digest: str
    """Of the image that it is about. The user may have put another in its place."""
    wanted: Wanted
    kept: str
    """The name of the earlier image, in the same folder. Empty if there was none."""


def read(image: Path) -> Note | None:
    try:
        fields = json.loads(_path(image).read_bytes())
        return Note(fields["content_digest"], Wanted.parse(fields["wanted"]), str(fields["kept"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def write(image: Path, note: Note) -> None:
    paths.write(_path(image), json.dumps(asdict(note)).encode())


def remove(image: Path) -> None:
    with suppress(OSError):  # the image may be another user's
        _path(image).unlink()


def kept(image: Path) -> Path | None:
    """Returns where the earlier image is, or is about to be, kept until this one is verified."""
    note = read(image)
    return image.parent / note.kept if note and note.kept else None


def _path(image: Path) -> Path:
    return image.with_name(f".{image.name}.unverified")
