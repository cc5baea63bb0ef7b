"""Reads the shape of a log's end: where programs stopped, made progress and finished."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Iterator

from tfcontainer.node.logs.lines import LABEL, Line, excerpt
from tfcontainer.node.logs.runs import STDOUT_BUFFER, Beginnings
from tfcontainer.node.logs.stops import CERTAIN, Kind, Stop, last_words, stop_at
from tfcontainer.node.logs.tracebacks import Tracebacks
from tfcontainer.node.watch.settings import PREFIX as WATCHER

_LABEL = re.compile(LABEL)
# Keras and tqdm flush these, so they stand where they happened. tqdm redraws an unfinished bar
# as the program dies.
_LIVE_PROGRESS = re.compile(r"\d ?[mu]?s/(?:step|sample|epoch)|\] - ETA: |\d - \d+s - |100%\|")
_PROGRESS = re.compile(
    r"(?i)\b(?:epoch|iter|iteration|episode)\b[ :=#\[]{1,4}\d"
    r"|(?<!\.)\b(?:step|batch)\b[ :=#\[]{1,4}\d+(?: ?/ ?\d|.{1,40}\d\.\d|$)"
)
_RESULT = re.compile(r"(?i)(?:loss|acc|accuracy)\b['\"]?[ :=]{1,4}-?\d+\.\d")
_NOT_PROGRESS = re.compile(r"(?i)error|fail|^ *\+|^ *File |^wandb: |srun: |slurmstepd|Namespace\(")
_START = re.compile(r"(?:^|\d: )[IW] \S+:\d+\] |^[IW]\d{4} [\d:.]+ +\d+ \S+:\d+\] |^OK: ")
_FINISH = re.compile(
    r"(?i)^\W*(?:[\w./-]+ ){0,4}(?:done|finished|complete|completed)(?: successfully)?\W*$"
    r"|\b(?:training|run|evaluation|optimi[sz]ation) (?:is |has )?(?:done|finished|complete)"
    r"|early stopping$|^\W*(?:final |test )+(?:accuracy|acc|loss|score)\b"
)
_SCHEDULERS_FINISH = re.compile(
    r"^Successfully completed\.$|^\W*Exit[ _][Ss]tatus *[:=] *0\b|^State: COMPLETED"
    r"|^Rank \d+ ended without error"
)
_SCHEDULERS_KILL = re.compile(r"^slurmstepd|PBS: job killed")
_EPOCH = re.compile(r"(?i)\bepoch:? \[?(\d{1,9}) ?/ ?(\d{1,9})\b")
_STEPS = re.compile(r" *(\d+)/(\d+) ")
_LSF_SCRIPT = "# LSBATCH: User input"
_LSF_SUMMARY_BOUNDS = ("Sender: LSF System", "The output (if any) ")
_LONGEST_LINE = 2000

NEARBY = 40
"""A message with more lines than this after it did not end the log."""
_VERY_END = 2


@dataclass
class Structure:
    """Each number is that of the last such line, or 0."""

    stops: list[Stop] = field(default_factory=list)
    ignored: list[Line] = field(default_factory=list)
    """Exceptions that Python said it ignored."""
    progress: int = 0
    measured: int = 0
    """Progress with a result, such as a loss."""
    sure_progress: int = 0
    """Progress that cannot be old output from a buffer."""
    start: int = 0
    """TensorFlow or `check` spoke, so a program did start."""
    began: int = 0
    """A program began anew, so what stopped before this was an earlier run."""
    finish: Line | None = None
    """The program or the scheduler said that it was done, and no progress came after."""
    last: Line | None = None
    """The last line of the job's own output."""

    def went_on_after(self, number: int) -> bool:
        """Whether the run outlived a line that need not have ended it."""
        return max(self.progress, self.began) > number or self.lines_after(number) > NEARBY

    def finished_after(self, number: int) -> bool:
        return bool(self.finish and self.finish.number > number)

    def lines_after(self, number: int) -> int:
        return self.last.number - number if self.last else 0

    def is_earlier(self, stop: Stop) -> bool:
        """Whether another run began after it."""
        return self.began > stop.lines[-1].number

    def outlived(self, stop: Stop) -> bool:
        number = stop.lines[-1].number
        finished = self.finished_after(number)
        if stop.kind in CERTAIN:
            return self.sure_progress > number or (self.measured > number and finished)
        if stop.kind is Kind.CAUGHT:
            return self.progress > number
        if stop.kind is Kind.BACKGROUND:
            return self.progress > number or bool(self.finish)
        if stop.kind is Kind.COMPLAINT:
            return self.went_on_after(number) or self.start > number
        if stop.kind is Kind.MINOR_COMPLAINT:
            return max(self.progress, self.start) > number or self.lines_after(number) > _VERY_END
        if stop.kind is Kind.MESSAGE:
            return self.went_on_after(number)
        return finished or self.progress > number or self.lines_after(number) > _VERY_END


def read(text: str, first_line: int, log: str) -> Structure:
    found = Structure()
    tasks: dict[str, Tracebacks] = defaultdict(Tracebacks)
    beginnings = Beginnings(has_opening=first_line == 1)
    since_stop, in_last_epoch, in_summary = 0, False, False
    for label, line in _lines(text, first_line, log):
        said = line.text
        if said.startswith(_LSF_SUMMARY_BOUNDS):
            in_summary = said.startswith(_LSF_SUMMARY_BOUNDS[0])
            continue
        if said.startswith(WATCHER):  # of its lines, only how the program ended bears on the run
            found.stops += filter(None, [stop_at(line)])
            if said.startswith(f"{WATCHER}The program ended without error"):
                found.finish = line
            continue
        since_stop += len(said) + 1
        if not in_summary:
            found.last = line
        if tasks[label].read(line, label):
            since_stop = 0
            beginnings.ended()
            continue
        stop = stop_at(line)
        is_progress = not stop and _is_progress(said)
        if stop or _SCHEDULERS_KILL.search(said):
            beginnings.ended()
        elif not label and not is_progress:
            beginnings.read(line)
        if stop:
            found.stops.append(stop)
            since_stop = 0
        elif _SCHEDULERS_FINISH.search(said) or _FINISH.search(said):
            found.finish = line
        elif _START.search(said):
            found.start = line.number
        elif is_progress:
            found.progress = line.number
            if _RESULT.search(said):
                found.measured = line.number
            if since_stop > STDOUT_BUFFER or _LIVE_PROGRESS.search(said):
                found.sure_progress = line.number
            epoch, steps = _EPOCH.search(said), _STEPS.match(said)
            in_last_epoch = epoch[1] == epoch[2] if epoch else in_last_epoch
            is_whole = steps[1] == steps[2] if steps else "loss" in said.lower()
            found.finish = line if in_last_epoch and is_whole else None
    found.began = beginnings.last
    for task in tasks.values():
        task.close()
        found.stops += task.stops
        found.ignored += task.ignored
    is_explained = any(not found.outlived(s) and not found.is_earlier(s) for s in found.stops)
    unexplained = not found.finish and not found.ignored and not is_explained
    final = last_words(found.last) if found.last and unexplained else None
    if final:
        found.stops.append(final)
    found.stops.sort(key=lambda stop: stop.lines[-1].number)
    found.last, found.finish = _short(found.last), _short(found.finish)
    return found


def _is_progress(line: str) -> bool:
    if _LIVE_PROGRESS.search(line):
        return True
    return bool(_PROGRESS.search(line) or _RESULT.search(line)) and not _NOT_PROGRESS.search(line)


def _short(line: Line | None) -> Line | None:
    return line._replace(text=excerpt(line.text)) if line else None


def _lines(text: str, first_line: int, log: str) -> Iterator[tuple[str, Line]]:
    """Each line that says something, and its task's label. A redrawn line counts as last drawn."""
    in_script = False  # LSF quotes the job's script in its summary
    for number, whole in enumerate(text.split("\n"), first_line):
        if in_script or whole.startswith(_LSF_SCRIPT):
            in_script = not whole.startswith("-----")
            continue
        for part in whole.rstrip().split("\r")[-2:]:
            said = part.replace("\b", "").lstrip("\ufeff").rstrip()
            if len(said) > _LONGEST_LINE:
                said = f"{said[: _LONGEST_LINE // 2]} ... {said[-_LONGEST_LINE // 2 :]}"
            labelled = _LABEL.match(said)
            label = labelled[0] if labelled else ""
            if said[len(label) :]:
                yield label, Line(number, said[len(label) :], log)
