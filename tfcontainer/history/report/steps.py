"""Programs that one job ran in turn or side by side, as a user's own script does with `run`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.recording import Recording
from tfcontainer.diagnosis.usage import Use, use_of, verdict

_ROUNDING = 1  # a start is stored in whole seconds


def by_task(runs: Sequence[Recording]) -> list[list[Recording]]:
    """Groups the programs by job and rank, keeping their order. A script of ours runs one."""
    tasks = defaultdict(list)
    for run in runs:
        tasks[run.start.job, run.start.rank].append(run)
    return list(tasks.values())


def most_at_once(steps: Sequence[Recording], weights: Sequence[int]) -> int:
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


def span(runs: Sequence[Recording]) -> float:
    """Returns the seconds from first start to last end, in the job where that is longest."""
    jobs: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        jobs[run.start.job] += [run.start.time, run.start.time + run.seconds]
    return max(max(times) - min(times) for times in jobs.values())


def any_used_a_gpu(steps: Sequence[Recording]) -> bool:
    return any(use_of(step, index) is Use.USED for step in steps for index in range(len(step.gpus)))


def verdicts(steps: Sequence[Recording]) -> list[list[Finding]]:
    """Returns each step's findings.

    A step that left the GPU unused only gets a warning if another used it: it may prepare the data.
    """
    by_step = [verdict(step) for step in steps]
    if not any_used_a_gpu(steps):
        return by_step
    return [
        [_as_warning(f) if f.cause == "gpu-never-used" else f for f in some] for some in by_step
    ]


def _as_warning(never_used: Finding) -> Finding:
    return replace(
        never_used,
        severity="warning",
        summary="One step of the job did not use the GPU. Another did.",
        fix="If that step needs no GPU, give its run --gpus 0, or a job of its own if it is long.",
    )
