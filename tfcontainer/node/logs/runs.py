"""Finds where a program began anew, in a log that several runs were appended to."""

from __future__ import annotations

import re

from tfcontainer.node.logs.lines import Line

_DEVICE_CREATED = re.compile(r"\] Creat\w+ (?:TensorFlow )?device ")
# Not a date, a rule or nvidia-smi's table, which scripts also print at their end.
_SENTENCE = re.compile(r"^[^|+].*?\b[a-z]{2,} [a-z]{2,} ")
_NUMBER = re.compile(r"\d+")
_OPENING_LINES = 2

STDOUT_BUFFER = 8192
"""What a dying Python prints this soon after its traceback, it may have written before it."""


class Beginnings:
    """Reads a log's lines in order, without those of tracebacks, progress and labelled tasks.

    A program begins where TensorFlow sets a GPU up, or where the log's opening comes again. In a
    log that opens with a crash, it begins where more follows than that program can have left.
    """

    def __init__(self, *, has_opening: bool) -> None:
        self._has_opening = has_opening
        self._opening: list[str] = []
        self._matched = 0
        self._has_ended = False
        self._device_created = 0
        self._after_an_end: list[int] = []
        self._with_no_end = 0
        self._opens_with_end = False
        self._since_end = 0

    @property
    def last(self) -> int:
        """The line of the last beginning, or 0."""
        # An opening that mostly comes again with no end before it is a loop's, or each worker's.
        # But a program ends only once, so a second end with the opening after it shows several.
        if len(self._after_an_end) <= min(self._with_no_end, 1):
            return self._device_created
        return max(self._device_created, self._after_an_end[-1])

    def read(self, line: Line) -> None:
        if _DEVICE_CREATED.search(line.text):
            self._device_created = line.number
        if self._opens_with_end and not line.text.startswith((" ", "\t", "|", "+")):
            self._since_end += len(line.text) + 1
            if self._since_end > STDOUT_BUFFER:
                self._after_an_end.append(line.number)
                self._opens_with_end = False
        if not self._has_opening or not _SENTENCE.search(line.text):
            return
        words = _NUMBER.sub("", line.text)
        if len(self._opening) < _OPENING_LINES:
            if words not in self._opening:
                self._opening.append(words)
        elif words == self._opening[self._matched]:
            self._matched += 1
            if self._matched == _OPENING_LINES:
                self._opening_came_again(line)

    def ended(self) -> None:
        """Notes that a program may have ended here. What it says of that is no opening."""
        self._has_ended, self._matched, self._since_end = True, 0, 0
        if self._has_opening and not self._opening:
            self._opens_with_end = True
        if len(self._opening) < _OPENING_LINES:
            self._has_opening = False

    def _opening_came_again(self, line: Line) -> None:
        if self._has_ended:
            self._after_an_end.append(line.number)
        else:
            self._with_no_end += 1
        self._has_ended, self._matched = False, 0
