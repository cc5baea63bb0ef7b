"""The few lines that sum a run up, in its log and in `tfcontainer report`."""

from __future__ import annotations

import math
import signal

from tfcontainer.diagnosis.logs import marks
from tfcontainer.diagnosis.recording import Recording, mean
from tfcontainer.diagnosis.units import duration, size
from tfcontainer.diagnosis.usage import Use, memory_use, use_of

_BARS = "_▁▂▃▄▅▆▇█"  # the first is for no use at all
_WIDTH = 40


def lines(run: Recording) -> list[str]:
    rows = [(f"GPU {index}", gpu(run, index)) for index in range(len(run.gpus))]
    rows.append(("Cores", f"{run.mean_cores:.1f} of {run.start.cores} used, on average"))
    rows.append(("Memory", memory_use(run)))
    return [ending(run), *(f"{label:<8}{text}" for label, text in rows)]


def ending(run: Recording) -> str:
    """Returns a sentence on how the run ended."""
    end, took = run.exit, duration(run.seconds)
    if run.has_gap:
        return f"The samples stop after {took}, which leaves a gap until the job's end."
    if not end:
        return f"The program had run for {took} at the last sample."
    if end.stopped_for_idling:
        return f"The program was stopped after {took}, as its GPU was idle and the watch is strict."
    if end.stopped_for_nan:
        return f"The program was stopped after {took}, as its loss was NaN and the watch is strict."
    if end.saved_for_requeue:
        return f"The program saved its work for a requeue after {took}."
    if end.signal:
        name = next((f" ({known.name})" for known in signal.Signals if known == end.signal), "")
        return f"The program was {marks.SIGNALLED} {end.signal}{name} after {took}."
    if end.status is None:
        return f"The program was ended from outside after {took}."
    if end.status:
        return f"The program {marks.FAILED} {end.status} after {took}."
    if not end.is_finish:
        return f"The program was told to end (SIGTERM), and exited with status 0 after {took}."
    return f"The program {marks.FINISHED} after {took}."


def mean_busy(run: Recording, index: int) -> float:
    """Returns the mean percentage of the time for which a GPU was busy."""
    return mean((gpu.busy, sample.seconds) for sample, gpu in run.of_gpu(index))


def gpu(run: Recording, index: int) -> str:
    """Returns one GPU's line: a chart of its use, its mean and its peak memory."""
    model, total, unknown = run.gpus[index]
    name = f" ({model})" if model else ""
    if use_of(run, index) is Use.UNKNOWN:
        return f"use unknown: {unknown or 'the driver gave too few samples'}{name}"
    peak = max(reading.memory for _, reading in run.of_gpu(index))
    memory = f", {size(peak)} of {size(total)} reserved" if total else ""
    return f"{_chart(run, index)} {mean_busy(run, index):.0f}{marks.BUSY}{memory}{name}"


def _chart(run: Recording, index: int) -> str:
    """Draws a GPU's use over time, from left to right. A question mark means no sample."""
    width = min(_WIDTH, math.ceil(run.seconds)) or 1
    step = run.seconds / width or 1
    columns: list[list[tuple[float, float]]] = [[] for _ in range(width)]
    for sample, gpu in run.of_gpu(index):
        first, last = int((sample.time - sample.seconds) / step), int(sample.time / step)
        for column in columns[max(first, 0) : last + 1]:
            column.append((gpu.busy, sample.seconds))
    return "".join(_bar(mean(column)) if column else "?" for column in columns)


def _bar(percent: float) -> str:
    highest = len(_BARS) - 1
    return _BARS[min(math.ceil(percent * highest / 100), highest)]
