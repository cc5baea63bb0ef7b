"""The rules that turn recordings into findings. They say nothing where the samples leave doubt."""

from __future__ import annotations

import signal
from dataclasses import replace
from enum import Enum
from itertools import groupby
from typing import NamedTuple, Sequence

from tfcontainer.diagnosis import loss
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import (
    Finding,
    Severity,
    by_cause,
    error,
    finding,
    warning,
    worst_first,
)
from tfcontainer.diagnosis.recording import Exit, GpuSample, Recording, Sample, mean
from tfcontainer.diagnosis.units import duration, size

JUDGED_AFTER = 10
"""The seconds that a run must last to be judged, if it loaded TensorFlow and ended well."""
_JUDGED_AFTER_OTHERWISE = 300
"""The same for any other run: one that failed may not have got to its GPU yet."""
_SURELY_IDLE = 60
"""With a context open for less, a few small kernels may have run between two samples."""
_OPENING_SECONDS = 5
"""Opening a GPU takes no longer than this."""
_OPENING_WORK = 0.25
"""Opening a GPU keeps it busy for fewer seconds than this."""
_COVERAGE = 0.8
"""The part of the run for which the driver must have answered."""
_LOW_PERCENT = 25
_LOW_MINUTES = 3
_LOW_PART = 0.8
"""A GPU is underused if it is below the percentage for these minutes, and this part of its time."""
_AT_THE_LIMIT = (-5, 90)
"""A scheduler sends SIGTERM within these seconds of a job's time limit."""
_ONE_BUSY_CORE = 0.7
_MOST_NAMED = 6
SATURATED = 0.85
"""A program that uses this part of its cores or memory has reached the limit."""


class Use(Enum):
    """The values are part of the JSON contract."""

    UNKNOWN = "unknown"
    UNUSED = "unused"
    USED = "used"


class _Minute(NamedTuple):
    seconds: float
    busy: float
    """The percentage of the busiest GPU."""
    cores: float


def of_job(runs: Sequence[Recording]) -> list[Finding]:
    """Returns the findings of a job's programs: each cause once, with the tasks that share it."""
    if len(runs) == 1:
        return of_run(runs[0])
    found = []
    for steps in by_task(runs):
        used_a_gpu = any_used_a_gpu(steps)
        for number, step in enumerate(steps, 1):
            name = f"{step.name}, step {number}" if len(steps) > 1 else step.name
            for each in of_run(step):
                found.append((name, of_cpu_step(each) if used_a_gpu else each))
    if any(map(loss.has_sound_fit, runs)):
        found = [(name, loss.of_one_trial(each)) for name, each in found]
    grouped = []
    for members in by_cause(found):
        names, example = [name for name, _ in members], members[0][1]
        listed = "; ".join(names[:_MOST_NAMED]) + ("; ..." if len(names) > _MOST_NAMED else "")
        which = f"In {len(names)} of {len(runs)} tasks: {listed}. From {names[0]}:"
        grouped.append(replace(example, evidence=[which, *example.evidence]))
    return grouped


def by_task(runs: Sequence[Recording]) -> list[list[Recording]]:
    """Groups the programs by job and rank. A user's own script may run several, as steps."""
    tasks: dict[tuple[str, int | None], list[Recording]] = {}
    for run in runs:
        tasks.setdefault((run.start.job, run.start.rank), []).append(run)
    return list(tasks.values())


def any_used_a_gpu(steps: Sequence[Recording]) -> bool:
    return any(use_of(step, index) is Use.USED for step in steps for index in range(len(step.gpus)))


def of_cpu_step(found: Finding) -> Finding:
    """Returns a step's finding, given that another step used the GPU: it may prepare the data."""
    if found.cause is not Cause.GPU_NEVER_USED:
        return found
    return replace(
        found,
        severity="warning",
        summary="One step of the job did not use the GPU. Another did.",
        fix="If that step needs no GPU, give its run --gpus 0, or a job of its own if it is long.",
    )


def of_run(run: Recording) -> list[Finding]:
    """Returns why the run failed, if it did, and how it wasted its GPUs, worst first."""
    if run.has_gap:
        return []
    wasted = _never_seen(run) or _never_used(run)
    if not wasted:
        wasted = _idle(run) + _unused(run) + _underused(run)
    if run.exit and run.exit.repeats_rank is not None:
        wasted.insert(0, duplicate_finding(run.start.rank, run.exit.repeats_rank))
    return worst_first(loss.findings(run) + _failure(run) + wasted)


def use_of(run: Recording, index: int) -> Use:
    """Tells whether the program used a GPU, or that the samples do not show it."""
    readings = run.of_gpu(index)
    if run.gpus[index].unknown:
        return Use.UNKNOWN
    if any(gpu.busy and gpu.opened for _, gpu in readings) and not _only_opened(readings):
        return Use.USED
    if run.has_gap or not readings:
        return Use.UNKNOWN
    covered, span = sum(sample.seconds for sample, _ in readings), run.seconds
    if run.exit and run.exit.tensorflow_gpus and not run.exit.tensorflow_gpus[1]:
        first = readings[0][0]
        span -= first.time - first.seconds  # TensorFlow had no GPU, so a slow NVML missed nothing
    elif sum(s.seconds for s, gpu in readings if gpu.busy and not gpu.opened) > _OPENING_SECONDS:
        return Use.UNKNOWN  # NVML reads high as it starts, but for longer it has missed a context
    return Use.UNUSED if covered >= _COVERAGE * span else Use.UNKNOWN


def _only_opened(readings: list[tuple[Sample, GpuSample]]) -> bool:
    """Whether a GPU's only work was being opened. TensorFlow opens every GPU that it sees."""
    opened = next((sample.time for sample, gpu in readings if gpu.opened), None)
    if opened is None or readings[-1][0].time < opened + _SURELY_IDLE:
        return False
    busy = [(sample, gpu.busy) for sample, gpu in readings if gpu.busy]
    work = sum(sample.seconds * percent / 100 for sample, percent in busy)
    last = busy[-1][0]
    return work < _OPENING_WORK and last.time - last.seconds < opened + _OPENING_SECONDS


def is_idle(run: Recording, sample: Sample) -> bool:
    """Whether each of the job's GPUs is known to have done nothing in this sample."""
    if not run.gpus or len(sample.gpus) < len(run.gpus) or any(gpu.unknown for gpu in run.gpus):
        return False
    return all(gpu and not gpu.busy for gpu in sample.gpus)


def idle_finding(severity: Severity, seconds: float, *evidence: str) -> Finding:
    summary = f"No GPU of this task has done any work for {duration(seconds)}."
    return finding(severity, Cause.GPU_IDLE, *evidence, summary=summary)


def duplicate_finding(rank: int | None, other: int) -> Finding:
    evidence = (
        f"Ranks {other} and {rank} train with the same settings or checkpoint file, and exchange "
        "no gradients."
    )
    return warning(Cause.RANKS_DUPLICATE_WORK, evidence)


def hung_finding(severity: Severity, seconds: float) -> Finding:
    return finding(
        severity,
        Cause.PROGRAM_HUNG,
        f"For {duration(seconds)} it used no CPU or GPU, and read and wrote nothing.",
        summary="The program has stopped making progress.",
        fix="See where it waits: a Python program's stacks are in the log. Look for a worker or "
        "data loader that died earlier. More time will not help.",
    )


def memory_use(run: Recording) -> str:
    limit = run.start.memory_limit
    against = f"of a limit of {size(limit)}" if limit else "with no known limit"
    return f"{size(run.peak_memory)} at the peak, {against}"


def is_memory_kill(run: Recording) -> bool:
    """Whether the program was killed for using too much memory."""
    end, limit = run.exit, run.start.memory_limit
    if not end or end.status == 0 or end.saved_for_requeue or end.was_stopped:
        return False
    is_full = bool(limit and run.peak_memory >= SATURATED * limit)
    return end.out_of_memory or (_got_sigkill(end) and is_full)


def _got_sigkill(end: Exit) -> bool:
    return end.signal == signal.SIGKILL or end.status == 128 + signal.SIGKILL


def _failure(run: Recording) -> list[Finding]:
    """Returns why the program failed, or that it hangs."""
    end = run.exit
    if not end:
        return [hung_finding("warning", run.hung_for)] if run.hung_for else []
    if end.was_stopped:
        return []
    if end.status == 0:
        return end.failure or _ended_at_time_limit(run, end)
    memory = f"Memory: {memory_use(run)}."
    if is_memory_kill(run):
        return [error(Cause.SLURM_OOM_KILL, memory)]
    if _got_sigkill(end):
        summary = (
            "SIGKILL ended the program. Most often that is the kernel, when the job or the node "
            "runs out of memory, but no sample shows it."
        )
        fix = "If nobody killed it, raise --mem, or shrink shuffle and prefetch buffers."
        return [error(Cause.SLURM_OOM_KILL, memory, summary=summary, fix=fix)]
    was_ended = end.status in (None, 128 + signal.SIGTERM)
    if run.hung_for and was_ended and not end.failure:
        return [hung_finding("error", run.hung_for)]
    return end.failure


def _ended_at_time_limit(run: Recording, end: Exit) -> list[Finding]:
    """Reports a program that the scheduler told to end, and that then exited as if it were done."""
    if end.told_to_end is None or not run.start.time_left or end.saved_for_requeue:
        return []
    earliest, latest = _AT_THE_LIMIT
    if not earliest <= end.told_to_end - run.start.time_left <= latest:
        return []
    return [error(Cause.SLURM_TIME_LIMIT, "SIGTERM came at the limit, and the program handled it.")]


def _is_judged(run: Recording) -> bool:
    """Whether the program has had its chance to use a GPU."""
    end = run.exit
    if end and end.stopped_for_idling:
        return True
    if not end:
        return run.seconds >= run.start.idle_limit
    has_tensorflow = end.tensorflow or any(sample.tensorflow for sample in run.samples)
    if end.status == 0:
        return run.seconds >= (JUDGED_AFTER if has_tensorflow else _JUDGED_AFTER_OTHERWISE)
    return run.seconds >= min(_JUDGED_AFTER_OTHERWISE, run.start.idle_limit)


def _never_seen(run: Recording) -> list[Finding]:
    """Reports a GPU that was hidden before the watcher started, and so has no samples."""
    end = run.exit
    if not (run.start.gpus and end and end.none_visible and end.status == 0):
        return []
    why = "The driver showed no GPU, even before the program started."
    fix = "Remove what sets CUDA_VISIBLE_DEVICES before the program, or run it with --check quick."
    if end.tensorflow_gpus == [0, 0]:
        return [error(Cause.GPU_NEVER_USED, why, "TensorFlow found none either.", fix=fix)]
    # A program that uses Sessions leaves no word of its devices.
    may_have_one = end.tensorflow_gpus or end.changed_mask is not None
    if _is_judged(run) and not may_have_one:
        return [warning(Cause.GPU_NEVER_USED, why, fix=fix)]
    return []


def _never_used(run: Recording) -> list[Finding]:
    """Reports a program that used none of its GPUs, and says why if the hook's notes show it."""
    indexes = range(len(run.gpus))
    uses = {use_of(run, index) for index in indexes}
    end = run.exit or Exit(run.seconds)
    if Use.UNKNOWN in uses and Use.USED not in uses and end.trained_on_cpu:
        return [_why_hidden(end, error(Cause.GPU_NEVER_USED, "Keras trained on the CPU."))]
    if uses != {Use.UNUSED}:
        return []
    opened = max(sum(s.seconds for s, gpu in run.of_gpu(i) if gpu.opened) for i in indexes)
    _, visible = end.tensorflow_gpus or (None, None)
    computed_on_cpu = visible == 0 and not opened and end.status == 0
    if not (computed_on_cpu or _is_judged(run)):
        return []
    measured = f"The GPU was 0% busy over {duration(run.seconds)}."
    if not run.exit:
        summary = "The job holds a GPU, and its program has not used it yet."
        return [warning(Cause.GPU_NEVER_USED, measured, summary=summary)]
    if opened or visible:
        if opened < JUDGED_AFTER and not end.stopped_for_idling:
            return []
        is_sure = opened >= _SURELY_IDLE or end.stopped_for_idling
        why = "The program opened the GPU, but gave it no work that could be measured."
        return [finding("error" if is_sure else "warning", Cause.GPU_NEVER_USED, measured, why)]
    never = error(Cause.GPU_NEVER_USED, measured, "The program never opened the GPU.")
    return [_why_hidden(end, never)]


def _why_hidden(end: Exit, never: Finding) -> Finding:
    """Adds to `gpu-never-used` what the hook's notes show of the reason."""
    listed, visible = end.tensorflow_gpus or (None, None)
    if end.changed_mask is not None and not listed:
        why = f"The program set CUDA_VISIBLE_DEVICES={end.changed_mask!r}."
        fix = "Remove the line that sets CUDA_VISIBLE_DEVICES. The job has already set it."
    elif listed and visible == 0:
        why = f"TensorFlow found {listed} GPU(s), and the program hid them."
        fix = "Remove the call of tf.config.set_visible_devices. If it needs no GPU, ask for none."
    elif listed == 0:
        why = "TensorFlow found no GPU in the program's own process."
        fix = "Read TensorFlow's first lines in the log: tfcontainer explain LOG names the cause."
    else:
        return never
    return replace(never, evidence=[never.evidence[0], why], fix=fix)


def _idle(run: Recording) -> list[Finding]:
    """Reports GPUs that worked and then stopped. A slow start is no fault, once work has begun."""
    seconds = 0.0
    for sample in reversed(run.samples):
        if not is_idle(run, sample):
            break
        seconds += sample.seconds
    if run.exit and run.exit.stopped_for_idling:
        return [idle_finding("error", max(seconds, run.start.idle_limit))]
    return [idle_finding("warning", seconds)] if seconds >= run.start.idle_limit else []


def _unused(run: Recording) -> list[Finding]:
    """Reports a program that used some of its GPUs, but not all."""
    uses = [use_of(run, index) for index in range(len(run.gpus))]
    used = uses.count(Use.USED)
    # A workstation may show more GPUs than were asked for.
    if not used or used + uses.count(Use.UNKNOWN) >= min(run.start.gpus, len(uses)):
        return []
    if not _is_judged(run):
        return []
    idle = ", ".join(str(index) for index, use in enumerate(uses) if use is Use.UNUSED)
    evidence = [f"GPU {idle} was 0% busy over {duration(run.seconds)}."]
    end = run.exit or Exit(run.seconds)
    listed, visible = end.tensorflow_gpus or (0, 0)
    if end.changed_mask is not None:
        evidence.append(f"The program set CUDA_VISIBLE_DEVICES={end.changed_mask!r}.")
    elif visible < listed:
        evidence.append(f"The program let TensorFlow see only {visible} of {listed}.")
    summary = f"The program used {used} of its {run.start.gpus} GPUs."
    return [warning(Cause.GPUS_UNUSED, *evidence, summary=summary)]


def _underused(run: Recording) -> list[Finding]:
    """Reports a GPU that mostly waited, and tells the likely reason from the use of the cores.

    Only the minutes in which a GPU worked at all are judged, so a phase on the CPU does not count.
    """
    used = [index for index in range(len(run.gpus)) if use_of(run, index) is Use.USED]
    working = []
    for _, group in groupby(run.samples, key=lambda sample: sample.time // 60):
        part = replace(run, samples=list(group))
        means = [mean((gpu.busy, s.seconds) for s, gpu in part.of_gpu(i)) for i in used]
        if any(means):
            seconds = sum(sample.seconds for sample in part.samples)
            working.append(_Minute(seconds, max(means), part.mean_cores))
    low = [minute for minute in working if minute.busy < _LOW_PERCENT]
    low_seconds = sum(minute.seconds for minute in low)
    all_seconds = sum(minute.seconds for minute in working)
    if low_seconds < max(60 * _LOW_MINUTES, _LOW_PART * all_seconds):
        return []
    busy = mean((minute.busy, minute.seconds) for minute in low)
    cores = mean((minute.cores, minute.seconds) for minute in low)
    given = run.start.cores
    if cores >= SATURATED * given:
        why = "It has too few cores to feed the GPU."
        fix = f"Ask for more cores (--cpus-per-task {2 * given}), and read input in parallel."
    elif cores >= _ONE_BUSY_CORE:
        why = "It has cores to spare, so its input or its Python code runs one step at a time."
        fix = (
            "Give map() num_parallel_calls=tf.data.AUTOTUNE, end the pipeline with prefetch(), "
            "put the training step in tf.function, or use a larger batch."
        )
    else:
        why = "Its cores waited too, most likely for files or the network."
        fix = (
            "If it reads many small files, pack them: tfcontainer pack FOLDER. Then submit it "
            "again with --data FOLDER.sqfs. Or cache() a dataset that fits in memory."
        )
    measured = (
        f"For {duration(low_seconds)} the GPU was {busy:.0f}% busy, "
        f"while the program used {cores:.1f} of {given} core(s)."
    )
    return [warning(Cause.GPU_UNDERUSED, measured, why, fix=fix)]
