"""Finds damage in a SIF, by its list of parts."""

from pathlib import Path

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.host.wording import first_few
from tfcontainer.runtime import parts
from tfcontainer.runtime.parts import Part
from tfcontainer.runtime.sif import Sif


def find(image: Path) -> list[str] | None:
    """Reads the whole SIF, and returns the owners of its damaged parts, such as `pypi:numpy`.

    Returns None for an image with no list: a folder, a third party's, or an earlier release's.
    """
    if image.is_dir():
        return None
    with image.open("rb") as file:
        try:
            header = Sif(file)
            listed = parts.read(header)
        except ValueError:
            return ["list of parts"]
        if listed is None:
            return None
        if not _leads_to_root(header, listed):
            return ["header"]
        with progress.step(f"Checking the {len(listed)} parts of the image"):
            return list(dict.fromkeys(part.owner for part in parts.damaged(file, listed)))


def _leads_to_root(header: Sif, listed: list[Part]) -> bool:
    """No digest covers the header, so what a runtime needs of it is compared with the list."""
    roots = [each for each in header.objects if each.is_root and each.end == listed[-1].end]
    return any(root.offset == part.offset for root in roots for part in listed)


def error(image: str, damaged: list[str], fix: str) -> Error:
    summary = f"{image} is damaged, in: {first_few(damaged, 12)}."
    return Error(summary, fix=fix)
