"""What training says in the log."""

from __future__ import annotations

from typing import Iterable, NoReturn

_MOST_NAMED = 6
_said: set[str] = set()


class TrainingExit(SystemExit):
    """Ends the program with a message, status 1 and no traceback."""


def say(text: str) -> None:
    print(text, flush=True)


def say_once(text: str) -> None:
    if text not in _said:
        _said.add(text)
        say(text)


def not_restored(what: str) -> None:
    say_once(f"Not restored: {what}")


def fail(problem: str, fix: str) -> NoReturn:
    raise TrainingExit(f"error: {problem}\n  Fix: {fix}")


def listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    shown = ", ".join(unique[:_MOST_NAMED])
    return f"{shown} and {len(unique) - _MOST_NAMED} more" if unique[_MOST_NAMED:] else shown
