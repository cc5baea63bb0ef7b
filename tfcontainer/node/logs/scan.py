"""Finds the signatures in a log of any size, a block at a time."""

from __future__ import annotations

import codecs
import itertools
import re
from typing import Iterable, Iterator, NamedTuple

from tfcontainer.node.logs.signatures import SIGNATURES
from tfcontainer.node.logs.signatures.kinds import Signature
from tfcontainer.node.logs.signatures.programs import RAISED_BY_PROGRAM, RAISED_ELSEWHERE
from tfcontainer.node.logs.tracebacks import Tracebacks

BLOCK = 1 << 18
_OVERLAP = 4096
"""Of a line longer than a block, this much is read twice, so no message is cut in two."""
_EXAMPLES = 3
_EXCERPT = 300
_NON_BREAKING_SPACE = "\u00a0".encode()
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_DIGITS = b"0123456789"


class Line(NamedTuple):
    number: int
    text: str
    log: str

    def __str__(self) -> str:
        return f"{self.log} line {self.number}: {self.text}".lstrip()


class Scan:
    """The first few lines of each signature, over any number of logs."""

    def __init__(self) -> None:
        self.hits: dict[Signature, list[Line]] = {}

    def read(self, blocks: Iterable[bytes], log: str = "") -> int:
        """Returns the number of lines."""
        lines, tracebacks = 0, Tracebacks()
        for text in _whole_lines(_as_utf8(iter(blocks))):
            plain = _COLOUR.sub(b"", text).replace(_NON_BREAKING_SPACE, b" ")
            _search(plain, self.hits, log, lines + 1)
            tracebacks.read(plain, lines + 1)
            lines += text.count(b"\n")
        raised = tracebacks.last
        if raised:
            quoted = [Line(number, _excerpt(text, 0), log) for number, text in raised.lines]
            self.hits[RAISED_BY_PROGRAM if raised.by_program else RAISED_ELSEWHERE] = quoted
        return lines


class _Phrase:
    def __init__(self, signature: Signature, text: str) -> None:
        self.signature = signature
        self.parts = text.encode().split(b"*")
        self.key = max(self.parts, key=len)
        self.key_without_digits = self.key.translate(None, _DIGITS)

    def matches(self, line: bytes) -> bool:
        position = 0
        for part in self.parts:
            position = line.find(part, position)
            if position < 0:
                return False
            position += len(part)
        return True


_PHRASES = [_Phrase(signature, text) for signature in SIGNATURES for text in signature.phrases]


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """PowerShell's > writes UTF-16."""
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    if not re.match(rb"\xff\xfe([^\0]\0){2}|\xfe\xff(\0[^\0]){2}", first):
        return blocks
    return (text.encode() for text in codecs.iterdecode(blocks, "utf-16", "replace"))


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        text = rest + block
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - end > BLOCK:
            yield text
            rest = text[-_OVERLAP:]
        else:
            yield text[:end]
            rest = text[end:]
    if rest:
        yield rest + b"\n"


def _search(text: bytes, hits: dict[Signature, list[Line]], log: str, first_line: int) -> None:
    lower = text.lower().replace(b"\r", b"\n")
    # Most of a big log is progress lines that differ only in their numbers. Look at each kind once.
    kinds = b"\n".join(set(lower.translate(None, _DIGITS).split(b"\n")))
    present = [phrase for phrase in _PHRASES if phrase.key_without_digits in kinds]
    for phrase in present:
        found, end = hits.get(phrase.signature, []), 0
        while len(found) < _EXAMPLES:
            at = lower.find(phrase.key, end)
            if at < 0:
                break
            start, end = _line_around(lower, at)
            if next((p for p in present if p.matches(lower[start:end])), None) is phrase:
                excerpt = _excerpt(text[start:end], at - start)
                if any(line.text == excerpt for line in found):
                    break  # one line over and over
                found.append(Line(first_line + text.count(b"\n", 0, at), excerpt, log))
                hits[phrase.signature] = found


def _line_around(text: bytes, at: int) -> tuple[int, int]:
    """Of an overlong line, only the part near `at`: the rest may be another message."""
    earliest, latest = max(0, at - _OVERLAP // 2), min(len(text), at + _OVERLAP // 2)
    end = text.find(b"\n", at, latest)
    return max(earliest, text.rfind(b"\n", earliest, at) + 1), latest if end < 0 else end


def _excerpt(line: bytes, at: int) -> str:
    start = max(0, min(at - _EXCERPT // 4, len(line) - _EXCERPT))
    text = line[start : start + _EXCERPT].decode("utf-8", "replace")
    text = "".join(character if character.isprintable() else " " for character in text).strip()
    return "..." * (start > 0) + text + "..." * (start + _EXCERPT < len(line))
