"""Keeps what the hook has told of the program's Pythons."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from tfcontainer.diagnosis.loss import is_nan
from tfcontainer.diagnosis.metrics import Epoch
from tfcontainer.diagnosis.recording import Exit

_ALL_EPOCHS = 5000
"""Of later ones, each stored sample brings the latest, and those at which the loss changed kind."""
_LAST_SECONDS = 120
"""An exception from longer before the end did not end the program. An exit can be slow."""
_MOST_EXCEPTIONS = 4


class Nan(NamedTuple):
    """A stretch of one fit in which the loss has been no number."""

    first: Epoch
    since: float
    seconds: float = 0
    """For how long no other fit has had a number either, as in a search on several processes."""


class _Task:
    """A thread that trains."""

    def __init__(self, name: str) -> None:
        self.name, self.fits = name, 0
        self.was_nan: bool | None = None
        self.nan: Nan | None = None


class Notes:
    def __init__(self) -> None:
        self.nan: Nan | None = None
        """That of the latest epoch."""
        self._latest: dict[str, str] = {}
        self._exceptions: list[tuple[float, str]] = []
        self._tasks: dict[str, _Task] = {}
        self._sound_at = 0.0
        self._epoch_count = 0
        self._epochs: list[Epoch] = []
        self._thinned: dict[str, Epoch] = {}

    def add(self, kind: str, note: str, now: float) -> None:
        if kind == "epoch":
            with suppress(ValueError):  # cut short by a full pipe
                for line in note.split("\n"):
                    self._add_epoch(line, now)
        elif kind == "exception":
            self._exceptions = [*self._exceptions, (now, note)][-_MOST_EXCEPTIONS:]
        elif kind == "started":  # a script has gone on to another Python
            self._exceptions = []
            self._latest.pop("model", None)
        elif kind == "devices":  # of several processes, the one that had most GPUs counts
            earlier = self._latest.get(kind, note)
            self._latest[kind] = max(note, earlier, key=lambda counts: counts.split()[::-1])
        else:
            self._latest[kind] = note

    def take_epochs(self) -> list[Epoch]:
        """Returns the epochs to store, of those since the last call."""
        taken = [*self._epochs, *self._thinned.values()]
        self._epochs, self._thinned = [], {}
        return taken

    def last_exceptions(self, end: Exit) -> list[str]:
        """Returns the notes on the exceptions that may have ended the program, in order."""
        return [note for time, note in self._exceptions if time >= end.time - _LAST_SECONDS]

    @property
    def model_file(self) -> list[str]:
        """The version of a Keras that could not load a model, and the file's path; or nothing."""
        return self._latest["model"].split("\t", 1) if "model" in self._latest else []

    def describe_tensorflow(self, end: Exit) -> None:
        """Fills in what TensorFlow had of the GPUs."""
        notes = self._latest
        end.tensorflow = "tensorflow" in notes
        if "devices" in notes:
            end.tensorflow_gpus = [int(count) for count in notes["devices"].split()]
            had_none = end.tensorflow_gpus[1] == 0
            end.trained_on_cpu = had_none and "trained" in notes and "others" not in notes
        if notes.get("mask") != os.environ.get("CUDA_VISIBLE_DEVICES"):
            end.changed_mask = notes.get("mask")

    def _add_epoch(self, note: str, now: float) -> None:
        thread, is_first, number, *pairs = note.split("\t")
        metrics = {name: float(value) for name, value in (pair.rsplit("=", 1) for pair in pairs)}
        task = self._tasks.setdefault(thread, _Task(str(len(self._tasks))))
        if is_first == "1":
            task.fits, task.nan = task.fits + 1, None
        epoch = Epoch(int(number), metrics, task.fits, task.name)
        self._follow_loss(task, epoch, now)

        self._epoch_count += 1
        skipped = self._thinned.pop(task.name, None)
        if self._epoch_count > _ALL_EPOCHS and is_nan(epoch) == task.was_nan:
            self._thinned[task.name] = epoch
        else:
            self._epochs += [skipped, epoch] if skipped else [epoch]
        task.was_nan = is_nan(epoch)

    def _follow_loss(self, task: _Task, epoch: Epoch, now: float) -> None:
        if not is_nan(epoch):
            task.nan, self._sound_at = None, now
        else:
            first, since, _ = task.nan or Nan(epoch, now)
            task.nan = Nan(first, since, now - max(since, self._sound_at))
        self.nan = task.nan
