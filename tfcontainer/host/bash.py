"""Writes bash in which users' text stays text."""

import re
import shlex
from collections.abc import Iterable

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"
_KEYWORDS = ("do", "done", "then", "fi", "esac")  # shellcheck doubts them as bare arguments


def quote(word: str) -> str:
    """Quotes text as one bash word, on one line: sbatch refuses a script with CR LF in it."""
    if word in _KEYWORDS:
        return f"'{word}'"
    if word.isprintable() and not re.search(rf"[$`\\{_CURLY_QUOTES}]|^~", word):
        return shlex.quote(word)
    # $'...' expands nothing either, and shellcheck does not take its $ for a mistake.
    return "$'" + "".join(map(_escape, word)) + "'"


def _escape(character: str) -> str:
    if character in "\\'":
        return "\\" + character
    if character.isprintable() and character not in _CURLY_QUOTES:
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode("utf-8", "surrogateescape"))


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def array(words: Iterable[str]) -> str:
    """Quotes an array's elements. There, shellcheck warns of a bare comma or equals sign."""
    quoted = map(quote, words)
    return " ".join(f"'{q}'" if "'" not in q and re.search("[,=]", q) else q for q in quoted)
