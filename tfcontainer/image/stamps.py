"""Stamp files say which SIF came from which recipe, so that an unchanged one is not built again."""

import json
from dataclasses import asdict
from pathlib import Path

from tfcontainer.host import paths
from tfcontainer.image.recipe import Recipe
from tfcontainer.image.verify import Verification
from tfcontainer.packages.lock import digest
from tfcontainer.resolve.request import Request


def find(request: Request, recipe: Recipe) -> Verification | None:
    """Returns what was proved of the output, if it is a SIF that this recipe would give again."""
    if request.form != "sif" or recipe.resolution.requirements.has_local_files:
        return None
    try:
        fingerprint, fields = json.loads(_stamp_file(request.target).read_bytes())
        return Verification(**fields) if fingerprint == _fingerprint(request, recipe) else None
    except (OSError, ValueError, TypeError):
        return None


def write(request: Request, recipe: Recipe, verification: Verification) -> None:
    if request.form == "sif" and not verification.forced:
        text = json.dumps([_fingerprint(request, recipe), asdict(verification)])
        _stamp_file(request.target).write_text(text, encoding="utf-8")


def _stamp_file(image: Path) -> Path:
    return paths.private_folder("stamps") / digest(str(image))


def _fingerprint(request: Request, recipe: Recipe) -> str:
    """Identifies the file as it is now. Uses the change time, which no program can set."""
    status = request.target.stat()
    return digest(recipe.key(), request.compression, status.st_size, status.st_ctime_ns)
