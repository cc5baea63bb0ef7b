"""Follows a log's last Python traceback, to tell where it came from."""

from __future__ import annotations

import re
from typing import NamedTuple

_HEADING = b"Traceback (most recent call last)"
# A syntax error has no heading, and its frame names no function.
_START = re.compile(re.escape(_HEADING) + rb'|  File "[^"\n]{1,999}", line \d+(?=\r?\n)')
_FRAME = re.compile(rb' +File "(.*)", line \d+')
_EXCEPTION = re.compile(rb"([A-Za-z_][\w.]*\.)?[A-Z]\w*(:|\s*$)")
_LIBRARY = re.compile(rb"/(site|dist)-packages/|/lib(64)?/python\d|^<frozen |^/opt/tf/|^/\.tfcont")
# The machine or the installation is likelier to be behind these than the program is.
_NOT_THE_PROGRAMS = re.compile(
    rb"KeyboardInterrupt|[\w.]*\b(Internal|Unknown|Unavailable|Aborted|DeadlineExceeded)Error"
)
_MOST_LINES = 5000


class Quote(NamedTuple):
    number: int
    text: bytes


class Raised(NamedTuple):
    lines: list[Quote]
    """The program's own last frame, or failing that any last frame; then the exception."""
    by_program: bool


class Tracebacks:
    def __init__(self) -> None:
        self.last: Raised | None = None
        self._label = b""  # what srun or mpirun puts before each line
        self._frames: list[tuple[Quote, bool]] = []
        self._lines_left = 0

    def read(self, text: bytes, first_line: int) -> None:
        """`text` is whole lines, and follows on from the last call's."""
        start = 0
        if _HEADING in text or b'  File "' in text:
            for found in list(_START.finditer(text))[-1:]:
                start = text.rfind(b"\n", 0, found.start()) + 1
                # An unfinished progress bar may stand there too, which the next lines lack.
                label = text[start : found.start()]
                self._label = label if re.fullmatch(rb" *\d+: |\[.{1,40}: ?", label) else b""
                self._frames, self._lines_left = [], _MOST_LINES
        if self._lines_left:
            lines = text[start:].split(b"\n")[: self._lines_left]
            self._lines_left -= len(lines)
            self._follow(lines, first_line + text.count(b"\n", 0, start))

    def _follow(self, lines: list[bytes], first_line: int) -> None:
        for number, line in enumerate(lines, first_line):
            if not line.startswith(self._label):
                continue
            said = line[len(self._label) :]
            frame = _FRAME.match(said)
            if frame:
                self._frames.append((Quote(number, line), not _LIBRARY.search(frame[1])))
            elif self._frames and _EXCEPTION.match(said):
                self._finish(Quote(number, line), said)
                return

    def _finish(self, exception: Quote, said: bytes) -> None:
        own = [quote for quote, is_own in self._frames if is_own]
        last, last_is_own = self._frames[-1]
        is_broken_library = not last_is_own and said.startswith((b"ImportError", b"SyntaxError"))
        by_program = bool(own) and not is_broken_library and not _NOT_THE_PROGRAMS.match(said)
        self.last = Raised([own[-1] if by_program else last, exception], by_program)
        self._lines_left = 0
