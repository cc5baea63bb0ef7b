"""What to ask for next time, from what the tasks needed this time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.recording import Recording
from tfcontainer.diagnosis.units import duration, size
from tfcontainer.diagnosis.usage import (
    SATURATED,
    Use,
    any_used_a_gpu,
    by_task,
    is_memory_kill,
    use_of,
)
from tfcontainer.slurm import endings
from tfcontainer.slurm.records import UNKNOWN, Record

_ROUNDING = 1  # a start is stored in whole seconds
_HEADROOM = 1.25
_START_SECONDS = 120  # for the container and the check, which come before the watcher
_LIMIT_SLACK = 90  # a job's limit is counted from before that, and is enforced by the minute


@dataclass(frozen=True)
class Suggestion:
    option: str
    value: str
    reason: str


def suggest(
    runs: Sequence[Recording], records: Sequence[Record], findings: Sequence[Finding]
) -> list[Suggestion]:
    """Returns the options to ask for next time.

    Nothing is cut down from a run that failed or is not over: it may have needed more later.
    """
    if not runs:
        return []
    never_used = {each.severity for each in findings if each.cause is Cause.GPU_NEVER_USED}
    if "error" in never_used or (never_used and not any_used_a_gpu(runs)):
        return []  # on its GPU, the program will need something else
    causes = {each.cause for each in findings}
    is_complete = all(r.state == UNKNOWN or not r.exit_code for r in records)
    if not (is_complete and all(run.exit and run.exit.is_finish for run in runs)):
        return list(_more(runs, causes, records))
    suggestions = [*_time(runs, records), _memory(runs)]
    if any(_most_at_once(task, [1] * len(task)) > 1 for task in by_task(runs)):
        return suggestions  # the samples do not show how they shared their cores and GPUs
    return [*suggestions, _cores(runs, causes), *_gpus(runs, causes)]


def _more(
    runs: Sequence[Recording], causes: set[Cause], records: Sequence[Record]
) -> Iterator[Suggestion]:
    """Yields twice the time or the memory, for a job that ran out of it."""
    timed_out = [run.start.time_left or 0 for run in runs if _reached_time_limit(run)]
    timed_out += [r.time_limit or r.seconds or 0 for r in records if endings.reached_time_limit(r)]
    if any(timed_out) and not causes & {Cause.PROGRAM_HUNG, Cause.GPU_IDLE}:
        yield Suggestion("--time", _clock(2 * max(timed_out)), "It ran out: this is twice as much.")
    if killed := [run for run in runs if is_memory_kill(run)]:
        most = max(max(run.start.memory_limit or 0, run.peak_memory) for run in killed)
        yield Suggestion(
            "--mem", _gigabytes(2 * most), "It ran out: this is at least twice as much."
        )


def _reached_time_limit(run: Recording) -> bool:
    end, limit = run.exit, run.start.time_left
    if not (end and limit) or (end.status is not None and end.told_to_end is None):
        return False
    return end.time >= max(limit - _LIMIT_SLACK, limit / 2)


def _time(runs: Sequence[Recording], records: Sequence[Record]) -> Iterator[Suggestion]:
    if not any(run.start.restart for run in runs):  # else this was only the last part
        longest = max([_span(runs), *(record.seconds or 0 for record in records)])
        value = _clock(_HEADROOM * longest + _START_SECONDS)
        yield Suggestion("--time", value, f"It took {duration(longest)}.")


def _memory(runs: Sequence[Recording]) -> Suggestion:
    """Suggests --mem. Ranks on one node share it, but programs that ran in turn do not."""
    nodes: Counter[tuple[str, str]] = Counter()
    for task in by_task(runs):
        for node in {step.start.node for step in task}:
            there = [step for step in task if step.start.node == node]
            peaks = [step.peak_memory for step in there]
            nodes[task[0].start.job, node] += _most_at_once(there, peaks)
    most = max(nodes.values())
    return Suggestion("--mem", _gigabytes(_HEADROOM * most), f"Its peak was {size(most)} a node.")


def _cores(runs: Sequence[Recording], causes: set[Cause]) -> Suggestion:
    used, given = max((_usual_most_cores(run), run.start.cores) for run in runs)
    if Cause.GPU_UNDERUSED in causes and used >= SATURATED * given:
        return Suggestion("--cpus-per-task", str(2 * given), "The GPU waited, with all cores busy.")
    # A program whose input is put right will use the cores that it left idle.
    wanted = (
        given if Cause.GPU_UNDERUSED in causes else min(math.ceil(_HEADROOM * used) or 1, given)
    )
    return Suggestion("--cpus-per-task", str(wanted), f"It used up to {used:.1f} of {given}.")


def _usual_most_cores(run: Recording) -> float:
    """Returns the number of cores that the run stayed within for nine tenths of the time."""
    left = sum(sample.seconds for sample in run.samples) / 10
    for sample in sorted(run.samples, key=lambda sample: -sample.cores):
        left -= sample.seconds
        if left < 0:
            return sample.cores
    return 0


def _gpus(runs: Sequence[Recording], causes: set[Cause]) -> Iterator[Suggestion]:
    uses = [[use_of(run, index) for index in range(len(run.gpus))] for run in runs]
    used, given = max(task.count(Use.USED) for task in uses), max(run.start.gpus for run in runs)
    places = Counter((task[0].start.job, task[0].start.node) for task in by_task(runs))
    # Under a user's own srun, each rank of a node sees all the node's GPUs.
    may_be_the_same = given > 1 and max(places.values()) > 1 and Cause.GPUS_UNUSED not in causes
    if used and not may_be_the_same and not any(Use.UNKNOWN in task for task in uses):
        option = "--gpus" if runs[0].start.rank is None else "--gpus-per-task"
        wanted = used if Cause.GPUS_UNUSED in causes else given
        yield Suggestion(option, str(wanted), f"It used {used} of {given}.")


def _most_at_once(steps: Sequence[Recording], weights: Sequence[int]) -> int:
    """Returns the greatest sum of the weights of steps that ran at the same time."""
    changes = []
    for step, weight in zip(steps, weights, strict=True):
        start = step.start.time
        changes += [(start, weight), (start + step.seconds - _ROUNDING, -weight)]
    most = total = 0
    for _, change in sorted(changes):
        total += change
        most = max(most, total)
    return max(most, *weights)


def _span(runs: Sequence[Recording]) -> float:
    """Returns the seconds from first start to last end, in the job where that is longest."""
    jobs: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        jobs[run.start.job] += [run.start.time, run.start.time + run.seconds]
    return max(max(times) - min(times) for times in jobs.values())


def _clock(seconds: float) -> str:
    """Returns a --time, rounded up to five minutes."""
    hours, minutes = divmod(5 * math.ceil(seconds / 300), 60)
    return f"{hours}:{minutes:02}:00"


def _gigabytes(mib: float) -> str:
    return f"{max(math.ceil(mib / 1024), 1)}G"
