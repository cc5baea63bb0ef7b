"""Translates Slurm's record of how a job ended into the form that `explain` judges."""

import signal

from tfcontainer.diagnosis.logs import ending, stops
from tfcontainer.diagnosis.logs.lines import Line
from tfcontainer.diagnosis.logs.signatures import cluster
from tfcontainer.slurm.records import Record

_KILLS = {
    "OUT_OF_MEMORY": cluster.OUT_OF_MEMORY,
    "TIMEOUT": cluster.TIME_LIMIT,
    "DEADLINE": cluster.TIME_LIMIT,
    "PREEMPTED": cluster.INTERRUPTED,
    "NODE_FAIL": cluster.INTERRUPTED,
    "BOOT_FAIL": cluster.INTERRUPTED,
    "CANCELLED": cluster.CANCELLED,
}
_CANNOT_OPEN_LOG = 53  # what Slurm gives as the signal of such a job


def reached_time_limit(record: Record) -> bool:
    return _KILLS.get(record.state) is cluster.TIME_LIMIT


def ran_out_of_memory(record: Record) -> bool:
    return _KILLS.get(record.state) is cluster.OUT_OF_MEMORY


def got_sigkill(record: Record) -> bool:
    """Whether SIGKILL ended the job.

    Where Slurm polls for memory, this is all that it records of a memory kill.
    """
    return record.state == "FAILED" and record.signal == signal.SIGKILL


def for_judging(record: Record) -> ending.Record | None:
    """Returns how the job ended, or None if it has not, or Slurm does not know."""
    line = Line(0, record.ending, "Slurm's record")
    if record.state in _KILLS:
        return ending.Record(line, kill=_KILLS[record.state])
    if record.state == "COMPLETED":
        return ending.Record(line, succeeded=True)
    if record.state != "FAILED":
        return None
    if record.signal == _CANNOT_OPEN_LOG:
        summary = "Slurm could not open the job's log, so the job never ran."
        stop = stops.Stop(stops.Kind.STATUS, [line], "log-not-writable", summary)
    elif record.signal:
        stop = stops.by_signal(record.signal, line)
    elif record.status:
        stop = stops.by_status(record.status, line)
    else:
        stop = stops.Stop(stops.Kind.STATUS, [line])
    return ending.Record(line, stop=stop)
