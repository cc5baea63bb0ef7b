"""Translates Slurm's record of how a job ended into the judge's terms."""

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.logs import stops
from tfcontainer.diagnosis.logs.ending import Ending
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


def of(record: Record) -> Ending | None:
    """Returns how the job ended, or None if it has not, or Slurm does not know."""
    line = Line(0, record.state_and_code, "Slurm's record")
    if record.state in _KILLS:
        return Ending(kills={_KILLS[record.state]: [line]})
    if record.state == "COMPLETED":
        return Ending(finish=line, succeeded=True)
    if record.state != "FAILED":
        return None
    if record.signal == _CANNOT_OPEN_LOG:
        summary = "Slurm could not open the job's log, so the job never ran."
        stop = stops.Stop(stops.Kind.STATUS, [line], Cause.LOG_NOT_WRITABLE, summary)
    elif record.signal:
        stop = stops.by_signal(record.signal, line)
    elif record.status:
        stop = stops.by_status(record.status, line)
    else:
        stop = stops.Stop(stops.Kind.STATUS, [line])
    return Ending(stop=stop)
