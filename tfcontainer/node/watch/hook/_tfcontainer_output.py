"""Has the user's Python write each line as it is printed, so that a crash or a kill loses none.

Python's own ways to do that change results. Unbuffered output writes a row in pieces, which other
writers split, and ignores a short write. Line buffering cuts `print("a\\nb")` in two, raises at the
first line that a full disk refuses, and fails if a signal handler prints during a flush.

Here a line is offered to the file early, in one write. Whatever the file does not take goes through
Python's own buffer, which raises the error when it would have anyway.
"""

import io
import os
import sys
from _operator import attrgetter
from os import P_ALL, WEXITED, WNOHANG, WNOWAIT, getpid, waitid

TYPE_CHECKING = False
if TYPE_CHECKING:  # `typing` is slow to import, and the user's PYTHONPATH may have its own
    from typing import Any, Callable

_CHUNK = 8192
"""How many bytes Python's text streams hold before they use their buffer."""
_PID = getpid()


def install() -> None:
    """Replaces each standard stream that leads to a file that the watcher names, and no other.

    A log is named by its `identity`. Output that may be data is named by `identity:PID`, and is
    written early only by the child of that process, while it is the only possible writer.
    """
    files = os.environ.get("TFCONTAINER_WATCH_OUTPUT", "").split()
    for name in ("stdout", "stderr"):  # before Python 3.9, stderr is held back too
        stream = getattr(sys, name)
        if type(stream) is not io.TextIOWrapper or stream.line_buffering or stream.write_through:
            continue
        file = identity(stream.fileno())
        if file in files:
            _replace(name, stream, lambda: True)
        elif f"{file}:{os.getppid()}" in files:
            _replace(name, stream, _is_alone)


def identity(descriptor: int) -> str:
    """Returns a name that is the same for each descriptor of one file or pipe."""
    status = os.fstat(descriptor)
    return f"{status.st_dev}:{status.st_ino}"


def _is_alone() -> bool:
    """Whether this process is no fork, and has no child."""
    try:
        waitid(P_ALL, 0, WEXITED | WNOHANG | WNOWAIT)
    except ChildProcessError:
        return getpid() == _PID
    return False


def _replace(name: str, stream: "Any", may_write_early: "Callable[[], bool]") -> None:
    encoding, errors = stream.encoding, stream.errors
    lines: Any = _Lines(stream.detach(), may_write_early)
    new: Any = TextIOWrapper(lines, encoding, errors, newline="\n", line_buffering=True)
    new.mode = "w"
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


class _Lines:
    """Stands between a line-buffered text stream and Python's own buffer.

    The stream calls it only at line ends. Python code in the middle of a `print` would let another
    thread in there, so even `closed`, which is read at each write, runs none.
    """

    closed = property(attrgetter("buffer.closed"))

    def __init__(self, buffer: "Any", may_write_early: "Callable[[], bool]") -> None:
        self.buffer = buffer
        self._may_write_early = may_write_early
        self._held: list[bytes] = []

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.buffer, name)

    def write(self, data: bytes) -> None:
        try:
            data = self.take_held() + data
            is_due = self._may_write_early()
            if len(data) >= _CHUNK or not is_due:
                data = self._write_to_buffer(data)
            is_mid_print = b"\n" in data and not data.endswith(b"\n")
            if is_due and not is_mid_print:
                data = self._write_early(data)
            if data:
                self._held.append(data)
        except BaseException as error:
            _hide_our_frames(error)
            raise

    def flush(self) -> None:
        """The stream calls this after each line. The program's own flush is `TextIOWrapper`'s."""

    def take_held(self) -> bytes:
        """Removes and returns what is held. No two threads get the same piece."""
        data = b""
        while self._held:
            try:
                data += self._held.pop(0)
            except IndexError:
                break
        return data

    def _write_to_buffer(self, data: bytes) -> bytes:
        """Returns the data if the buffer is in use, as it is when a signal handler prints."""
        try:
            self.buffer.write(data)
        except RuntimeError as error:
            if _is_from_signal_handler(error):
                raise
            return data
        return b""

    def _write_early(self, data: bytes) -> bytes:
        """Returns what the file did not take."""
        try:
            self.buffer.flush()
            while data:
                count = self.buffer.raw.write(data)
                if not count:  # a full pipe that does not block
                    break
                data = data[count:]
        except (OSError, RuntimeError) as error:
            if _is_from_signal_handler(error):
                raise
        return data


class TextIOWrapper(io.TextIOWrapper):
    """A text stream on `_Lines`. To the program, it is on Python's own buffer."""

    @property
    def buffer(self) -> "Any":
        lines: Any = super().buffer
        return lines and lines.buffer

    def flush(self) -> None:
        try:
            super().flush()
            lines: Any = super().buffer
            lines.buffer.write(lines.take_held())
            lines.buffer.flush()
        except BaseException as error:
            _hide_our_frames(error)
            raise

    def detach(self) -> "Any":
        lines: Any = super().detach()
        return lines.buffer

    def reconfigure(self, **settings: "Any") -> None:
        """A program that chooses its own buffering gets just that."""
        self.flush()
        lines: Any = super().buffer
        is_ours = "write" not in vars(lines)
        if is_ours and (
            settings.get("line_buffering") is not None or settings.get("write_through")
        ):
            lines.write, lines.flush = lines.buffer.write, lines.buffer.flush
            super().reconfigure(line_buffering=False)
        super().reconfigure(**settings)

    def __reduce_ex__(self, protocol: object) -> "Any":
        """cloudpickle and dill send the standard streams by name, but know only Python's type."""
        return getattr, (sys, "stderr" if self is sys.__stderr__ else "stdout")


def _is_from_signal_handler(error: BaseException) -> bool:
    """Whether the program raised it, as a TimeoutError at an alarm. The file's have no frame."""
    return bool(error.__traceback__ and error.__traceback__.tb_next)


def _hide_our_frames(error: BaseException) -> None:
    """Makes the error's traceback the one that Python's own stream would give."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    error.__traceback__ = frames
