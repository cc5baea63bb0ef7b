"""Joins a recipe's continued lines, fills in its variables, and finds each line's commands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from tfcontainer.host import shell
from tfcontainer.resolve.readers.reading import MAX_LENGTH, require_short

split = shell.split

_BEFORE_A_COMMAND = ("export", "{", "}", "then", "do", "else")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?-([^}$]*))?\}")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-? ?(['\"]?)([A-Za-z_]\w*)\1")


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    """With the lines that continue it."""
    document: Sequence["Line"] = ()
    """The lines of its here-document."""


@dataclass(frozen=True)
class Command:
    text: str
    is_fallback: bool
    """Whether it follows ||, and so runs only if another failed."""


def lines(numbered: Sequence[tuple[int, str]], *, documents: bool = True) -> Iterator[Line]:
    """Yields all but blank lines and comments, which may also stand within a continued line."""
    rest = iter(numbered)
    start, parts = 0, []
    for number, text in rest:
        if not text.strip() or text.lstrip().startswith("#"):
            continue
        start = start or number
        parts.append(text.rstrip().removesuffix("\\"))
        if text.rstrip().endswith("\\"):
            continue
        whole, body = "".join(parts).strip(), []
        if documents and (opening := _HERE_DOCUMENT.search(whole)):
            for entry in rest:
                if entry[1].strip() == opening[2]:
                    break
                body.append(entry)
        yield Line(start, whole, list(lines(body, documents=False)))
        start, parts = 0, []
    if parts:
        yield Line(start, "".join(parts).strip())


def expand(text: str, variables: Mapping[str, str], place: str) -> str:
    """Fills in the variables that are known, and leaves the others as they are."""
    length = len(text)
    require_short(length, place)

    def value(match: re.Match[str]) -> str:
        nonlocal length
        default = match[0] if match[3] is None else match[3]
        filled = variables.get(match[1] or match[2], default) or match[3] or ""
        length += len(filled)
        return filled if length <= MAX_LENGTH else ""

    text = _VARIABLE.sub(value, text)
    require_short(length, place)
    return text


def commands(text: str) -> Iterator[Command]:
    """Yields the line's commands with their quotes, and without redirections."""
    is_fallback = False
    for operator, piece in shell.pieces(text):
        is_fallback = is_fallback or operator == "||"
        if piece:
            yield Command(piece, is_fallback)
            is_fallback = False


def split_assignments(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the variables that a command sets, and the command proper, without its launchers."""
    words = list(dropwhile(lambda word: word in _BEFORE_A_COMMAND, words))
    start = shell.program_index(words)
    if "xargs" in words[:start]:  # it adds arguments that cannot be known
        start = words.index("xargs")
    settings = filter(None, map(shell.ASSIGNMENT.fullmatch, words[:start]))
    return {setting[1]: setting[2] for setting in settings}, words[start:]
