"""Describes the exception that ended the program: what Python prints of it, and no variable."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # `typing` is slow to import, and the user's PYTHONPATH may have its own
    from typing import Any

# The whole note must fit in a pipe.
_LONGEST_CHAIN = 3
_OUTER_FRAMES, _INNER_FRAMES = 5, 25
_LONGEST_MESSAGE = 4000
_LONGEST_CODE = 200


def describe(error: BaseException) -> "dict[str, str]":
    """Returns a note with a Python literal: whether Python itself printed it, and then the chain.

    Each exception is its class, its message and its frames, and is followed by its cause.
    """
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and len(chain) < _LONGEST_CHAIN:
        chain.append(link)
        link = link.__cause__ if link.__suppress_context__ else link.__context__
    # The user's folder may have a token.py, say.
    path, sys.path = sys.path, [os.path.dirname(os.__file__)]
    try:
        described = [(_name(each), _message(each), _frames(each)) for each in chain]
    finally:
        sys.path = path
    return {"exception": repr((sys.excepthook is sys.__excepthook__, described))}


def _name(error: BaseException) -> str:
    kind = type(error)
    if kind.__module__ in ("builtins", "__main__"):
        return kind.__qualname__
    return f"{kind.__module__}.{kind.__qualname__}"


def _message(error: BaseException) -> str:
    text = str(error.msg if isinstance(error, SyntaxError) else error)
    if len(text) > _LONGEST_MESSAGE:
        return f"{text[: _LONGEST_MESSAGE // 2]}\n{text[-_LONGEST_MESSAGE // 2 :]}"
    return text


def _frames(error: BaseException) -> "list[tuple[Any, ...]]":
    """Returns each frame's path, line number, function, source and package, the outermost first."""
    import linecache

    frames: list[tuple[Any, ...]] = []
    entry = error.__traceback__
    while entry:
        code, variables = entry.tb_frame.f_code, entry.tb_frame.f_globals
        number = entry.tb_lineno or 0
        source = linecache.getline(code.co_filename, number).strip()[:_LONGEST_CODE]
        module = str(variables.get("__package__") or variables.get("__name__") or "")
        frames.append((code.co_filename, number, code.co_name, source, module.partition(".")[0]))
        entry = entry.tb_next
    if isinstance(error, SyntaxError) and error.filename:
        source = (error.text or "").strip()[:_LONGEST_CODE]
        frames.append((str(error.filename), error.lineno or 0, None, source, ""))
    del frames[_OUTER_FRAMES:-_INNER_FRAMES]
    return frames
