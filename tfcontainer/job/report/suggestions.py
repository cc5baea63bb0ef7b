"""What to ask for next time, from what the tasks needed this time."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfcontainer.node.watch.recording import Recording
from tfcontainer.node.watch.units import duration, size
from tfcontainer.node.watch.verdict import SATURATED, Use, is_memory_kill, use_of, verdict

_HEADROOM = 1.25
_START_SECONDS = 120  # for the container and the check, which come before the watcher
_LIMIT_SLACK = 90  # a job's limit is counted from before that, and is enforced by the minute


@dataclass(frozen=True)
class Suggestion:
    option: str
    value: str
    reason: str


def suggest(runs: Sequence[Recording]) -> list[Suggestion]:
    """Nothing is cut down from a run that failed or is not over: it may have needed more later."""
    causes = {found.cause for run in runs for found in verdict(run)}
    if "gpu-never-used" in causes:
        return []  # on its GPU, the program will need something else
    if all(run.ending and run.ending.status == 0 for run in runs):
        return [*_time(runs), _memory(runs), _cores(runs, causes), *_gpus(runs, causes)]
    return list(_more(runs, causes))


def _more(runs: Sequence[Recording], causes: set[str]) -> Iterator[Suggestion]:
    timed_out = [run.start.time_left or 0 for run in runs if _reached_time_limit(run)]
    if timed_out and not causes & {"program-hung", "gpu-idle"}:
        yield Suggestion("--time", _clock(2 * max(timed_out)), "It ran out: this is twice as much.")
    if killed := [run for run in runs if is_memory_kill(run)]:
        most = max(max(run.start.memory_limit or 0, run.peak_memory) for run in killed)
        yield Suggestion("--mem", _gigabytes(2 * most), "It ran out: this is twice as much.")


def _reached_time_limit(run: Recording) -> bool:
    ending, limit = run.ending, run.start.time_left
    if not (ending and limit) or ending.status is not None:
        return False
    return ending.time >= max(limit - _LIMIT_SLACK, limit / 2)


def _time(runs: Sequence[Recording]) -> Iterator[Suggestion]:
    if not any(run.start.restart for run in runs):  # else this was only the last part
        longest = max(run.seconds for run in runs)
        value = _clock(_HEADROOM * longest + _START_SECONDS)
        yield Suggestion("--time", value, f"It took {duration(longest)}.")


def _memory(runs: Sequence[Recording]) -> Suggestion:
    """Ranks on one node share its memory. Programs that a job ran in turn do not."""
    tasks: dict[tuple[str, str, int | None], int] = {}
    for run in runs:
        task = run.start.job, run.start.node, run.start.rank
        tasks[task] = max(tasks.get(task, 0), run.peak_memory)
    nodes: Counter[tuple[str, str]] = Counter()
    for (job, node, _), peak in tasks.items():
        nodes[job, node] += peak
    most = max(nodes.values())
    return Suggestion("--mem", _gigabytes(_HEADROOM * most), f"Its peak was {size(most)} a node.")


def _cores(runs: Sequence[Recording], causes: set[str]) -> Suggestion:
    used, given = max((_usual_most_cores(run), run.start.cores) for run in runs)
    if "gpu-underused" in causes and used >= SATURATED * given:
        return Suggestion("--cpus-per-task", str(2 * given), "The GPU waited, with all cores busy.")
    # A program whose input is put right will use the cores that it left idle.
    wanted = given if "gpu-underused" in causes else min(math.ceil(_HEADROOM * used) or 1, given)
    return Suggestion("--cpus-per-task", str(wanted), f"It used up to {used:.1f} of {given}.")


def _usual_most_cores(run: Recording) -> float:
    """What it stayed within for nine tenths of the time."""
    left = sum(sample.seconds for sample in run.samples) / 10
    for sample in sorted(run.samples, key=lambda sample: -sample.cores):
        left -= sample.seconds
        if left < 0:
            return sample.cores
    return 0


def _gpus(runs: Sequence[Recording], causes: set[str]) -> Iterator[Suggestion]:
    uses = [[use_of(run, index) for index in range(len(run.gpus))] for run in runs]
    used, given = max(task.count(Use.USED) for task in uses), max(run.start.gpus for run in runs)
    if used and not any(Use.UNKNOWN in task for task in uses):
        option = "--gpus" if runs[0].start.rank is None else "--gpus-per-task"
        wanted = used if "gpus-unused" in causes else given
        yield Suggestion(option, str(wanted), f"It used {used} of {given}.")


def _clock(seconds: float) -> str:
    """Rounded up to five minutes."""
    hours, minutes = divmod(5 * math.ceil(seconds / 300), 60)
    return f"{hours}:{minutes:02}:00"


def _gigabytes(mib: float) -> str:
    return f"{max(math.ceil(mib / 1024), 1)}G"
