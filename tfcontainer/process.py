"""Runs other programs: quiet on success, complete on failure."""

import contextlib
import ctypes
import functools
import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcontainer import bash
from tfcontainer.errors import Error
from tfcontainer.node.causes import CAUSES
from tfcontainer.node.logs.rank import settled_cause

_log = logging.getLogger(__name__)

Command = Sequence[str | Path]
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Result:
    status: int
    output: str
    """Standard output and error, as they interleaved."""

    def require(self, summary: str, *, fix: str) -> str:
        """The output of a program that succeeded. For one that failed, raises an Error."""
        if self.status:
            lines = self.output.strip().splitlines()[-30:] or [f"exit status {self.status}"]
            raise Error(summary, evidence="\n".join(lines), fix=_known_fix(lines) or fix)
        return self.output


def _known_fix(lines: list[str]) -> str | None:
    """A full disk or forbidden namespaces read the same, whichever program meets them."""
    cause = settled_cause(lines)
    return CAUSES[cause].fix if cause in ("disk-quota", "userns-disabled") else None


def workers() -> int:
    return min(len(os.sched_getaffinity(0)), 8)  # login nodes are shared


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    on_line: Callable[[str], object] | None = None,
    on_start: Callable[[int], object] | None = None,
) -> Result:
    """Runs a program to its end. If we are interrupted, it and its children end first."""
    lines, started = [], time.monotonic()
    _log.debug("running %s", bash.join(map(str, command)))
    with subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        preexec_fn=_ending_with_us(),
    ) as process:
        assert process.stdin
        assert process.stdout
        try:
            if on_start:
                on_start(process.pid)
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(stdin)
            for line in process.stdout:
                lines.append(line)
                if on_line:
                    on_line(line.strip())
            status, seconds = process.wait(), time.monotonic() - started
            _log.debug("%s exited with %d after %.1f s", Path(command[0]).name, status, seconds)
            return Result(status, "".join(lines))
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise


def _ending_with_us() -> Callable[[], object] | None:
    """SIGKILL gives us no chance to end a child, which would write on beside the next build."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)  # only Linux has it
    return functools.partial(prctl, _PR_SET_PDEATHSIG, signal.SIGKILL) if prctl else None
