"""Turns a recording into findings. It is pure, and says nothing where the samples leave doubt."""

from __future__ import annotations

import signal
from dataclasses import replace
from enum import Enum
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error, finding, warning, worst_first
from tfcontainer.diagnosis.recording import Ending, GpuSample, Recording, Sample, mean
from tfcontainer.diagnosis.units import duration, size

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity

JUDGED_AFTER = 10
"""The seconds that a run must last to be judged, if it loaded TensorFlow and ended well."""
_JUDGED_AFTER_OTHERWISE = 300
"""The same for any other run: one that failed or still runs may not have got to its GPU yet."""
_SURELY_IDLE = 60
"""With a context open for less, a few small kernels may have run between two samples."""
_OPENING_SECONDS, _OPENING_WORK = 5, 0.25
"""Opening a GPU takes no longer than the first, and keeps it busy for less than the second."""
_COVERAGE = 0.8
"""The part of the run for which the driver must have answered."""
_LOW_PERCENT = 25
_LOW_MINUTES = 3
_LOW_PART = 0.8
"""A GPU is underused if it is below the percentage for these minutes, and this part of its time."""
_ONE_BUSY_CORE = 0.7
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


def verdict(run: Recording) -> list[Finding]:
    """Returns why the run failed, if it did, and how it wasted its GPUs, worst first."""
    wasted = _never_seen(run) or _never_used(run)
    if not wasted:
        wasted = _idle(run) + _unused(run) + _underused(run)
    return worst_first(_failure(run) + wasted)


def use_of(run: Recording, index: int) -> Use:
    """Tells whether the program used a GPU, or that the samples do not show it."""
    readings = run.of_gpu(index)
    if run.gpus[index].unknown:
        return Use.UNKNOWN
    if any(gpu.busy for _, gpu in readings) and not _only_opened(readings):
        return Use.USED
    covered = sum(sample.seconds for sample, _ in readings)
    return Use.UNUSED if readings and covered >= _COVERAGE * run.seconds else Use.UNKNOWN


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


def hung_finding(severity: Severity, seconds: float) -> Finding:
    return finding(
        severity,
        Cause.PROGRAM_HUNG,
        f"For {duration(seconds)} it used no processor or GPU, and read and wrote nothing.",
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
    ending, limit = run.ending, run.start.memory_limit
    if not ending or ending.status == 0 or ending.saved_for_requeue or ending.stopped_for_idling:
        return False
    is_full = bool(limit and run.peak_memory >= SATURATED * limit)
    return ending.out_of_memory or (_got_sigkill(ending) and is_full)


def _got_sigkill(ending: Ending) -> bool:
    return ending.signal == signal.SIGKILL or ending.status == 128 + signal.SIGKILL


def _failure(run: Recording) -> list[Finding]:
    """Returns why the program failed, or that it hangs."""
    ending = run.ending
    if not ending:
        return [hung_finding("warning", run.hung_for)] if run.hung_for else []
    if ending.status == 0 or ending.stopped_for_idling:
        return []
    memory = f"Memory: {memory_use(run)}."
    if is_memory_kill(run):
        return [error(Cause.SLURM_OOM_KILL, memory)]
    if _got_sigkill(ending):
        summary = (
            "SIGKILL ended the program. Most often that is the kernel, when the job or the node "
            "runs out of memory, but no sample shows it."
        )
        fix = "If nobody killed it, raise --mem, or shrink shuffle and prefetch buffers."
        return [error(Cause.SLURM_OOM_KILL, memory, summary=summary, fix=fix)]
    was_ended = ending.status in (None, 128 + signal.SIGTERM)
    if run.hung_for and was_ended and not ending.failure:
        return [hung_finding("error", run.hung_for)]
    return ending.failure


def _is_judged(run: Recording) -> bool:
    """Whether the program has had its chance to use a GPU."""
    ending = run.ending
    if ending and ending.stopped_for_idling:
        return True
    if not ending:
        return run.seconds >= run.start.idle_limit
    has_tensorflow = ending.tensorflow or any(sample.tensorflow for sample in run.samples)
    return run.seconds >= (
        JUDGED_AFTER if has_tensorflow and ending.status == 0 else _JUDGED_AFTER_OTHERWISE
    )


def _never_seen(run: Recording) -> list[Finding]:
    """Reports a GPU that was hidden before the watcher started, and so has no samples."""
    ending = run.ending
    if not (run.start.gpus and ending and ending.none_visible and ending.status == 0):
        return []
    why = "The driver showed no GPU, even before the program started."
    fix = "Remove what sets CUDA_VISIBLE_DEVICES before the program, or run it with --check quick."
    if ending.tensorflow_gpus == [0, 0]:
        return [error(Cause.GPU_NEVER_USED, why, "TensorFlow found none either.", fix=fix)]
    # A program that uses Sessions leaves no word of its devices.
    may_have_one = ending.tensorflow_gpus or ending.changed_mask is not None
    if _is_judged(run) and not may_have_one:
        return [warning(Cause.GPU_NEVER_USED, why, fix=fix)]
    return []


def _never_used(run: Recording) -> list[Finding]:
    """Reports a program that used none of its GPUs, and says why if the hook's notes show it."""
    indexes = range(len(run.gpus))
    if not run.gpus or any(use_of(run, index) is not Use.UNUSED for index in indexes):
        return []
    ending = run.ending or Ending(run.seconds)
    opened = max(sum(s.seconds for s, gpu in run.of_gpu(i) if gpu.opened) for i in indexes)
    listed, visible = ending.tensorflow_gpus or (None, None)
    computed_on_cpu = visible == 0 and not opened and ending.status == 0
    if not (computed_on_cpu or _is_judged(run)):
        return []
    measured = f"The GPU was 0% busy over {duration(run.seconds)}."
    if not run.ending:
        summary = "The job holds a GPU, and its program has not used it yet."
        return [warning(Cause.GPU_NEVER_USED, measured, summary=summary)]
    if opened or visible:
        if opened < JUDGED_AFTER and not ending.stopped_for_idling:
            return []
        is_sure = opened >= _SURELY_IDLE or ending.stopped_for_idling
        why = "The program opened the GPU, but gave it no work that could be measured."
        return [finding("error" if is_sure else "warning", Cause.GPU_NEVER_USED, measured, why)]
    never = error(Cause.GPU_NEVER_USED, measured, "The program never opened the GPU.")
    if ending.changed_mask is not None and not listed:
        why = f"The program set CUDA_VISIBLE_DEVICES={ending.changed_mask!r}."
        fix = "Remove the line that sets CUDA_VISIBLE_DEVICES. The job has already set it."
    elif listed and visible == 0:
        why = f"TensorFlow found {listed} GPU(s), and the program hid them."
        fix = "Remove the call of tf.config.set_visible_devices. If it needs no GPU, ask for none."
    elif listed == 0:
        why = "TensorFlow found no GPU in the program's own process."
        fix = "Read TensorFlow's first lines in the log: tfcontainer explain LOG names the cause."
    else:
        return [never]
    return [replace(never, evidence=[measured, why], fix=fix)]


def _idle(run: Recording) -> list[Finding]:
    """Reports GPUs that worked and then stopped. A slow start is no fault, once work has begun."""
    seconds = 0.0
    for sample in reversed(run.samples):
        if not is_idle(run, sample):
            break
        seconds += sample.seconds
    if run.ending and run.ending.stopped_for_idling:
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
    ending = run.ending or Ending(run.seconds)
    listed, visible = ending.tensorflow_gpus or (0, 0)
    if ending.changed_mask is not None:
        evidence.append(f"The program set CUDA_VISIBLE_DEVICES={ending.changed_mask!r}.")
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
        fix = "Copy the data to the node's own disk, pack small files into large ones, or cache()."
    measured = (
        f"For {duration(low_seconds)} the GPU was {busy:.0f}% busy, "
        f"while the program used {cores:.1f} of {given} core(s)."
    )
    return [warning(Cause.GPU_UNDERUSED, measured, why, fix=fix)]
