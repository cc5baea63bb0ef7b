"""Calls spython's parsers on text, with their log turned off."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any


def docker(instruction: str) -> Any:
    """Returns the recipe of one instruction, which is empty if that is incomplete."""
    return next(iter(_parse("docker", [instruction]).values()))


def docker_stage(arguments: str) -> tuple[str, str]:
    """Returns the stage's name and its base image, from what follows FROM."""
    name, recipe = next(iter(_parse("docker", [f"FROM {arguments}"]).items()))
    return name, recipe.fromHeader or ""


def definition(lines: Sequence[str]) -> Any:
    """Returns the recipe of one stage of a definition file."""
    return next(iter(_parse("singularity", lines).values()))


def _parse(kind: str, lines: Sequence[str]) -> dict[str, Any]:
    from spython.logger import bot  # slow to import
    from spython.main.parse.parsers import get_parser

    bot.level = 0  # quiet
    parser = get_parser(kind)(None)
    parser.lines = list(lines)
    with suppress(IndexError):  # as for ENV with no value
        parser.parse()
    return dict(parser.recipe)
