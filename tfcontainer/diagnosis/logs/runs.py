"""Finds where a program began anew, in a log that several runs were appended to."""

from __future__ import annotations

import re

from tfcontainer.diagnosis.logs.lines import Line
from tfcontainer.diagnosis.logs.stops import PIPE_BUFFER

_DEVICE_CREATED = re.compile(r"\] Creat\w+ (?:TensorFlow )?device ")
# Each is printed once, unbuffered, as a process starts.
_GREETING = re.compile(
    r"^nohup: ignoring input|^Using \w+ backend\.$|cpu_feature_guard\.cc:\d+\] "
    r"|\] oneDNN custom operations are on|\] Successfully opened dynamic library libcudart"
)
# A failure's own long message, what libraries say at exit, and lists of files or variables.
_AFTERMATH = re.compile(
    r"^[\s|+#'\"]|^wandb: |^\S*$|^\w+=|\.(?:cc?|cpp|h):\d+\]|NCCL |0x[0-9a-f]{6}"
)
# A logger flushes each line, and gives its time and level.
_LOGGED_AT = re.compile(
    r"^.{0,24}?\b(\d\d):(\d\d):\d\d\b(?:\.\d+: [IW] |.{0,40}\b(?:INFO|DEBUG|WARNING)\b)"
)
# Not a date, a rule or nvidia-smi's table, which scripts also print at their end.
_SENTENCE = re.compile(r"^[^|+].*?\b[a-z]{2,} [a-z]{2,} ")
# Any program that uses the same libraries prints these, so they do not tell one from another.
_OF_A_LIBRARY = re.compile(
    r"\.(?:cc?|h):\d+\] |Warning: |WARNING|^To enable |^Using \w+ backend|^Instructions for |^\s"
    r"|^Skipping registering|^pciBusID|^name: "
)
_NUMBER = re.compile(r"\d+")
_OPENING_LINES = 2
_WIDEST_LINE = 200
_MINUTES_TO_DIE = 5


class Beginnings:
    """Reads a log's lines in order, without those of tracebacks, progress and labelled tasks.

    A program begins where TensorFlow sets a GPU up, or where the log's opening comes again. After
    an end, one has also begun where a process greets, or where more follows, or for longer, than
    the dying program can have written.
    """

    def __init__(self, *, has_opening: bool) -> None:
        self._has_opening = has_opening
        self._opening: list[str] = []
        self._opening_lines = _OPENING_LINES
        self._matched = 0
        self._has_ended = False
        self._certain = 0
        self._new_job = 0
        self._after_an_end: list[int] = []
        self._with_no_end = 0
        self._aftermath: _Aftermath | None = None

    @property
    def last(self) -> int:
        """The number of the line at which a program last began, or 0."""
        return max(self._certain, self.last_rerun)

    @property
    def last_rerun(self) -> int:
        """Likewise for the same job beginning anew, and not its script's next program."""
        # An opening that mostly comes again with no end before it is a loop's, or each worker's.
        # But a program ends only once, so a second end with the opening after it shows several.
        if len(self._after_an_end) <= min(self._with_no_end, 1):
            return self._new_job
        return max(self._new_job, self._after_an_end[-1])

    def read(self, line: Line, *, is_buffered: bool) -> None:
        """Takes the next line. `is_buffered` says that it may be older than the last end."""
        if _DEVICE_CREATED.search(line.text):
            self._certain = line.number
        if self._aftermath and self._aftermath.is_over_at(line.text, is_buffered=is_buffered):
            self._certain, self._aftermath = line.number, None
        if line.text.startswith("nohup: "):
            self.began(line.number)
        if not self._has_opening or _OF_A_LIBRARY.search(line.text):
            return
        if not _SENTENCE.search(line.text):
            return
        words = _NUMBER.sub("", line.text)
        if len(self._opening) < self._opening_lines:
            if words not in self._opening:
                self._opening.append(words)
        elif words == self._opening[self._matched]:
            self._matched += 1
            if self._matched == self._opening_lines:
                self._opening_came_again(line)

    def began(self, number: int) -> None:
        """Notes that a job certainly began at this line."""
        self._new_job = max(self._new_job, number)

    def ended(self) -> None:
        """Notes that a program may have ended here. What it says of that is no opening."""
        self._has_ended, self._matched, self._aftermath = True, 0, _Aftermath()
        self._opening_lines = len(self._opening)
        if not self._opening:
            self._has_opening = False

    def _opening_came_again(self, line: Line) -> None:
        if self._has_ended:
            self._after_an_end.append(line.number)
        else:
            self._with_no_end += 1
        self._has_ended, self._matched = False, 0


class _Aftermath:
    """The lines after an end, for as long as they can belong to it."""

    def __init__(self) -> None:
        self._size = 0
        self._first_minute: int | None = None

    def is_over_at(self, line: str, *, is_buffered: bool) -> bool:
        """Whether this line cannot come from the program that ended."""
        if _GREETING.search(line):
            return True
        if not _AFTERMATH.search(line):
            self._size += min(len(line) + 1, _WIDEST_LINE)
        if self._size > PIPE_BUFFER and not is_buffered:
            return True
        logged = _LOGGED_AT.search(line)
        if not logged:
            return False
        minute = 60 * int(logged[1]) + int(logged[2])
        if self._first_minute is None:
            self._first_minute = minute
        return minute - self._first_minute > _MINUTES_TO_DIE
