"""Explains a program's failure as soon as it ends, as `explain` would later."""

from __future__ import annotations

import ast
import os
import re
import stat
import sys
from contextlib import suppress
from dataclasses import replace

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.judge import WATCHER, Evidence, judge, watched_failure
from tfcontainer.diagnosis.logs.ending import Ending
from tfcontainer.diagnosis.logs.lines import excerpt
from tfcontainer.diagnosis.logs.scan import TAIL, scan, with_effect
from tfcontainer.diagnosis.logs.signatures.clues import Clue
from tfcontainer.diagnosis.logs.signatures.kinds import Effect
from tfcontainer.diagnosis.recording import Exit, Recording
from tfcontainer.node.watch.notes import Notes

# The summary's first line already says these, or the scheduler does.
_UNINFORMATIVE_CAUSES = (Cause.UNKNOWN, Cause.PROGRAM_EXITED, Cause.JOB_CANCELLED)
_CRASH_FIX = (
    "Start from the line at which it crashed: a Python program's stack is in the log. Compiled "
    "packages that were built for other versions are a common reason."
)


def explain(run: Recording, end: Exit, output: bytes, notes: Notes) -> list[Finding]:
    """Returns the errors that the end of the program's output shows."""
    log = scan([output or _as_text(notes.last_exceptions(end))])
    if end.status == 0:  # it was told to end
        kills = with_effect(log.hits, Effect.KILLS)
        if not kills:
            return []
        ending: Ending | None = Ending(kills=kills)
    else:
        ending = watched_failure([end])
        if not (ending and ending.stop) or ending.stop.cause is Cause.JOB_CANCELLED:
            return []
    if not run.gpus:
        log.clues.add(Clue.CPU_WANTED)
    if any(gpu and gpu.opened for sample in run.samples for gpu in sample.gpus):
        log.clues.add(Clue.GPU_FOUND)
    if sys.base_prefix == "/opt/tf":
        log.clues.add(Clue.OUR_IMAGE)
    log.reports.clear()  # they are in the log already
    findings = [
        replace(finding, evidence=_without_line_numbers(finding.evidence))
        for finding in judge(Evidence([log], ending=ending)).findings
        if finding.severity == "error" and finding.cause not in _UNINFORMATIVE_CAUSES
    ]
    return [
        _with_crash_location(f, output) if f.cause is Cause.PROGRAM_CRASHED else f for f in findings
    ]


def _as_text(exceptions: list[str]) -> bytes:
    lines = []
    for note in exceptions[-1:]:
        name, message, frames = ast.literal_eval(note)[1][0]
        lines.append("Traceback (most recent call last):")
        for path, number, function, code, _ in frames:
            lines += [f'  File "{path}", line {number}, in {function}', f"    {code}"]
        lines.append(f"{name}: {message}")
    return "\n".join(lines).encode("utf-8", "replace")


def _with_crash_location(crash: Finding, output: bytes) -> Finding:
    """Adds the innermost line of the user's own code, from Python's fault handler's output."""
    _, dumped, threads = output.decode("utf-8", "replace").rpartition("Fatal Python error: ")
    current = threads.partition("Current thread ")[2].partition("\n\n")[0] if dumped else ""
    frames = re.findall(r'(?m)^  (File ".*)', current)
    own = [frame for frame in frames if "/lib/python" not in frame] or frames
    fix = _CRASH_FIX if crash.has_usual_fix else crash.fix
    return replace(crash, evidence=[*crash.evidence, *map(excerpt, own[:1])], fix=fix)


def _without_line_numbers(evidence: list[str]) -> list[str]:
    """Removes the line numbers from evidence. Only the log's end was read, so they are wrong."""
    return [re.sub(r"^line \d+: ", "", line) for line in evidence if not line.startswith(WATCHER)]


def output_since(offset: int) -> bytes:
    """Returns the end of what went to standard error after `offset`, if that is a file.

    It is read back from the file, because the watcher never intercepts the program's output.
    """
    with suppress(OSError):
        status = os.fstat(2)
        if stat.S_ISREG(status.st_mode):
            with open("/proc/self/fd/2", "rb") as file:
                file.seek(max(offset, status.st_size - TAIL))
                return file.read(TAIL)
    return b""
