"""What the watcher saw of one run, and the format of the file that keeps it.

The file has one JSON value a line: the start, then samples, epochs and changes, then the exit.
It is only appended to, so it can be read at any time.
"""

from __future__ import annotations

import json
import math
import signal
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Iterable, List, NamedTuple, TypeVar, Union

from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.metrics import Epoch

if TYPE_CHECKING:
    from tfcontainer.diagnosis.logs.exceptions import Raised

FORMAT = 1

T = TypeVar("T", "Start", "Exit")


@dataclass(frozen=True)
class Start:
    """What is known of a run as it begins."""

    command: str = ""
    node: str = ""
    time: float = 0
    """In seconds since 1970."""
    job: str = ""
    restart: int = 0
    rank: int | None = None
    """None if the job has one task."""
    gpus: int = 0
    """How many the program was meant to use."""
    cores: int = 1
    memory_limit: int | None = None
    """In MiB, for all of the job's tasks on this node."""
    time_left: float | None = None
    """Seconds from the start to the job's time limit."""
    idle_limit: float = 1800
    """In seconds."""


class Gpu(NamedTuple):
    name: str
    memory: int
    """In MiB."""
    unknown: str = ""
    """Why the program's use of it cannot be told, if it cannot."""


class GpuSample(NamedTuple):
    busy: float
    """The percentage of the time in which a kernel ran."""
    memory: int
    """The most MiB in use."""
    opened: bool
    """Some process had a context on it."""


class Sample(NamedTuple):
    """What was used in the time since the previous sample."""

    time: float
    """Seconds from the start to its end."""
    seconds: float
    cores: float
    memory: int
    """The most MiB that the program's processes had resident. A shared page counts once."""
    tensorflow: bool
    """Whether it has been loaded, now or before."""
    gpus: tuple[GpuSample | None, ...] = ()
    """None, or missing, where the driver did not answer."""


@dataclass
class Exit:
    """What the watcher measured as the program exited."""

    time: float
    status: int | None = None
    signal: int | None = None
    """With no status either, the watcher was killed with the program."""
    memory: int = 0
    """The most MiB that any one process had, which samples can miss."""
    out_of_memory: bool = False
    """The kernel counted a kill in the job's control group."""
    stopped_for_idling: bool = False
    stopped_for_nan: bool = False
    told_to_end: float | None = None
    """When SIGTERM came from outside, if it did. The program may have handled it."""
    saved_for_requeue: bool = False
    tensorflow: bool = False
    tensorflow_gpus: list[int] | None = None
    """How many GPUs TensorFlow found, and how many the program let it use, if it computed."""
    trained_on_cpu: bool = False
    """Keras trained, no TensorFlow had a GPU, and nothing else that uses one was imported."""
    changed_mask: str | None = None
    """The value that the program gave CUDA_VISIBLE_DEVICES."""
    none_visible: bool = False
    """The driver answered, and showed no GPU under the variables that the program was given."""
    repeats_rank: int | None = None
    """Another task that did the same training. Only the first task to find one says so."""
    failure: list[Finding] = field(default_factory=list)
    """What its exception and its output say of why it failed."""
    exception: Raised | None = None
    """The one that ended it, as its process recorded it."""

    @property
    def was_stopped(self) -> bool:
        """Whether a strict watch ended the program."""
        return self.stopped_for_idling or self.stopped_for_nan

    @property
    def is_finish(self) -> bool:
        """A program that exits with 0 when it is told to end has not finished its work."""
        return self.status == 0 and self.told_to_end is None and not self.was_stopped

    @property
    def is_failure(self) -> bool:
        """A program that saved its work for a requeue, or whose reader left, has not failed."""
        lost_its_reader = self.signal == signal.SIGPIPE or self.status == 128 + signal.SIGPIPE
        return bool(self.status or self.signal) and not (self.saved_for_requeue or lost_its_reader)


@dataclass
class Recording:
    start: Start
    gpus: list[Gpu] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    exit: Exit | None = None
    hung_for: float = 0
    """For how many seconds the program has done nothing, if that is enough to call it hung."""
    has_gap: bool = False
    """The job went on after the last sample that was kept. This is not stored, but judged."""
    epochs: list[Epoch] = field(default_factory=list)
    """Those of Keras's `fit`, in order. Each one's task is a thread of one of the processes."""

    @property
    def name(self) -> str:
        rank = "" if self.start.rank is None else f", rank {self.start.rank}"
        return f"job {self.start.job}{rank}" if self.start.job else "the run"

    @property
    def seconds(self) -> float:
        if self.exit:
            return self.exit.time
        return self.samples[-1].time if self.samples else 0

    @property
    def peak_memory(self) -> int:
        return max([self.exit.memory if self.exit else 0, *(s.memory for s in self.samples)])

    @property
    def mean_cores(self) -> float:
        return mean((sample.cores, sample.seconds) for sample in self.samples)

    def of_gpu(self, index: int) -> list[tuple[Sample, GpuSample]]:
        """Returns the samples in which the driver answered for one GPU, each with that answer."""
        readings = ((s, s.gpus[index]) for s in self.samples if index < len(s.gpus))
        return [(sample, reading) for sample, reading in readings if reading]


def mean(weighted: Iterable[tuple[float, float]]) -> float:
    """Returns the weighted mean of (value, weight) pairs, or 0 if there are none."""
    pairs = list(weighted)
    total = sum(weight for _, weight in pairs)
    return sum(value * weight for value, weight in pairs) / total if total else 0


def merged(samples: list[Sample]) -> Sample:
    """Merges consecutive samples into one. Any use of a GPU, however brief, still shows."""
    gpus: list[GpuSample | None] = []
    for index in range(max(len(sample.gpus) for sample in samples)):
        known = Recording(Start(), samples=samples).of_gpu(index)
        # Rounded up to a tenth, so that a little use never becomes none.
        busy = math.ceil(10 * mean((gpu.busy, s.seconds) for s, gpu in known) - 1e-9) / 10
        memory = max((gpu.memory for _, gpu in known), default=0)
        opened = any(gpu.opened for _, gpu in known)
        is_known = busy or 2 * len(known) > len(samples)
        gpus.append(GpuSample(busy, memory, opened) if is_known else None)
    return Sample(
        time=round(samples[-1].time, 2),
        seconds=round(sum(sample.seconds for sample in samples), 2),
        cores=round(mean((sample.cores, sample.seconds) for sample in samples), 2),
        memory=max(sample.memory for sample in samples),
        tensorflow=samples[-1].tensorflow,
        gpus=tuple(gpus),
    )


def sample_seconds(elapsed: float) -> float:
    """Returns the time that one stored sample covers. It grows, so a month takes 10,000 samples."""
    return min(elapsed / 300, 300)


class Hung(NamedTuple):
    """An entry that updates `Recording.hung_for`."""

    seconds: float


Entry = Union[Start, List[Gpu], Sample, Epoch, Hung, Exit]


def as_line(entry: Entry) -> str:
    value: object = entry
    if isinstance(entry, Start):
        value = {"format": FORMAT, "start": asdict(entry)}
    elif isinstance(entry, Exit):
        value = {"ending": asdict(entry)}
    elif isinstance(entry, Epoch):
        # JSON has no NaN.
        metrics = {name: x if math.isfinite(x) else str(x) for name, x in entry.metrics.items()}
        value = {"epoch": [entry.task, entry.fit, entry.number, metrics]}
    elif isinstance(entry, Hung):
        value = {"hung": entry.seconds}
    elif isinstance(entry, list):
        value = {"gpus": entry}
    return json.dumps(value, separators=(",", ":")) + "\n"


def read(lines: Iterable[str]) -> Recording:
    """Parses a recording, whose last line may be unfinished. Raises ValueError for other text."""
    try:
        first, *rest = (json.loads(line) for line in lines if line.endswith("\n"))
        if first["format"] != FORMAT:
            raise ValueError(f"its format is {first['format']}, and this version reads {FORMAT}")
        recording = Recording(_checked_entry(Start, first["start"]))
        for value in rest:
            _add_entry(recording, value)
    except (AttributeError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not in the watcher's format ({error})") from error
    return recording


def _add_entry(recording: Recording, value: Any) -> None:
    if isinstance(value, list):
        *numbers, gpus = value
        readings = tuple(GpuSample(*map(_checked_number, gpu)) if gpu else None for gpu in gpus)
        time, seconds, cores, memory, tensorflow = map(_checked_number, numbers)
        recording.samples.append(Sample(time, seconds, cores, memory, tensorflow, readings))
    elif "epoch" in value:
        task, fit, number, metrics = value["epoch"]
        metrics = {name: float(x) for name, x in metrics.items()}
        epoch = Epoch(_checked_number(number), metrics, _checked_number(fit), str(task))
        recording.epochs.append(epoch)
    elif "hung" in value:
        recording.hung_for = _checked_number(value["hung"])
    elif "gpus" in value:
        recording.gpus = [
            Gpu(str(name), _checked_number(memory), str(unknown))
            for name, memory, unknown in value["gpus"]
        ]
    elif "ending" in value:  # a newer image may add other entries
        failure = [Finding(**finding) for finding in value["ending"]["failure"]]
        parsed = {"failure": failure, "exception": _exception(value["ending"].get("exception"))}
        recording.exit = _checked_entry(Exit, {**value["ending"], **parsed})


def _exception(value: Any) -> Raised | None:
    if not value:
        return None
    from tfcontainer.diagnosis.logs.exceptions import Frame, Raised  # slow, and seldom needed

    name, message, frames, cause = value
    return Raised(str(name), str(message), [Frame(*frame) for frame in frames], _exception(cause))


def _checked_entry(entry_type: type[T], values: dict[str, Any]) -> T:
    """Makes an entry from JSON, and raises TypeError if a number or a text has the wrong type.

    Unknown fields are ignored, since a newer image may add some.
    """
    names = {member.name for member in fields(entry_type)}
    entry = entry_type(**{name: value for name, value in values.items() if name in names})
    for member in fields(entry):
        value, kind = getattr(entry, member.name), str(member.type)
        if value is None and kind.endswith("| None"):
            continue
        if kind.startswith(("int", "float")):
            _checked_number(value)
        elif kind.startswith("str") and not isinstance(value, str):
            raise TypeError(f"{member.name} is not text")
    return entry


def _checked_number(value: Any) -> Any:
    """Returns `value` if it is a plausible number, and raises TypeError if not."""
    if not 0 <= value < 1e12:
        raise TypeError(f"{value} is not an amount")
    return value
