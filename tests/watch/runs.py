"""Recordings that are made up, for what would take hours to happen."""

from tfcontainer.diagnosis import recording
from tfcontainer.diagnosis.recording import Exit, Gpu, GpuSample, Hung, Recording, Sample, Start

CLOSED = "closed"
SILENT = "silent"


def reading(state):
    """A percentage; CLOSED for a GPU with no context; SILENT where the driver did not answer."""
    if state == SILENT:
        return None
    return GpuSample(0, 0, False) if state == CLOSED else GpuSample(state, 39000, True)


def made_up(*phases, cores=1.0, memory=3000, tensorflow=True, unknown="", start=None, **ending):
    """Each phase is its seconds, and then each GPU's state. `running` leaves out the ending."""
    count, samples, now = len(phases[0]) - 1, [], 0
    for seconds, *states in phases:
        end = now + seconds
        while now < end:
            step = round(min(max(recording.sample_seconds(now), 1), end - now), 2)
            now = round(now + step, 2)
            gpus = tuple(map(reading, states))
            samples.append(Sample(now, step, cores, memory, tensorflow, gpus))
    given = {"job": "7", "node": "node1", "gpus": count, "cores": 8, "memory_limit": 16384}
    run = Recording(Start(**given | (start or {})), [Gpu("A100", 40960, unknown)] * count, samples)
    run.hung_for = ending.pop("hung_for", 0)
    if not ending.pop("running", False):
        run.exit = Exit(now, **({} if "signal" in ending else {"status": 0}) | ending)
    return run


def stored(run, path):
    entries = [run.start, run.gpus, *run.samples, *run.epochs, Hung(run.hung_for)]
    entries += filter(None, [run.exit])
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(map(recording.as_line, entries)))
    return path
