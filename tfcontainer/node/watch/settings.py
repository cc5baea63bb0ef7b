"""The watcher's command line. Saved job scripts use it, so its options stay."""

from __future__ import annotations

import argparse
import os
from typing import NamedTuple, Sequence

IDLE_MINUTES = 30.0
FOLDER = ".tfcontainer-watch"
"""Recordings are kept here, in the program's working folder."""


class Settings(NamedTuple):
    gpus: int | None = None
    """How many were asked for. None for all that are visible."""
    strict: bool = False
    idle_minutes: float = IDLE_MINUTES
    time_limit: int | None = None
    """In seconds. It serves where the scheduler does not say when the job ends."""
    batch: bool = False
    """The output is a job's log, so even a short run is summed up."""
    status_pipe: int | None = None
    """A pipe to the job's script, which reports it if the watcher dies before the program ends."""


def parse(arguments: Sequence[str]) -> tuple[Settings, list[str]]:
    """Returns the settings, and the command that follows `--`."""
    parser = argparse.ArgumentParser(
        prog="tfcontainer-watch",
        usage="%(prog)s [OPTIONS] -- COMMAND...",
        description="Runs a command, and says how it used its GPUs.",
    )
    add = parser.add_argument
    add("--gpus", type=int, metavar="N", help="how many it should use (default: all)")
    add("--strict", action="store_true", help="end it if its GPUs stay idle; fail if never used")
    add(
        "--idle-limit",
        dest="idle_minutes",
        type=_minutes,
        default=IDLE_MINUTES,
        metavar="MINUTES",
        help="how long the GPUs may be idle (default: %(default)g)",
    )
    add("--time-limit", type=int, metavar="SECONDS", help="when it will be killed")
    add("--batch", action="store_true", help="record and sum up even a short run")
    add(
        "--lifeline",
        dest="status_pipe",
        type=int,
        metavar="FD",
        help="write a line there at the start and the end",
    )
    words = list(arguments)
    split = words.index("--") if "--" in words else len(words)
    options, command = parser.parse_args(words[:split]), words[split + 1 :]
    if not command:
        parser.error("give a command after --")
    return Settings(**vars(options)), command


def folder_for_recordings() -> str:
    """Returns the folder in the working folder: this user's own, if another has the usual one."""
    folder = os.path.join(os.getcwd(), FOLDER)
    is_anothers = os.path.isdir(folder) and not os.access(folder, os.W_OK | os.X_OK)
    return f"{folder}-{os.getuid()}" if is_anothers else folder


def is_idle_limit(minutes: float) -> bool:
    """Whether this is a valid number of minutes for --idle-limit."""
    return 0 < minutes < float("inf")


def _minutes(text: str) -> float:
    try:
        if is_idle_limit(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of minutes such as 30")
