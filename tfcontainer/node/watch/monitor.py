"""Samples the program until it ends, warns while there is time to act, and prints the findings."""

from __future__ import annotations

import importlib
import os
import select
import shlex
import signal
import time
from contextlib import suppress
from dataclasses import replace

from tfcontainer.diagnosis import allocation, loss, recording, summary, usage
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, without_secrets
from tfcontainer.diagnosis.logs.marks import PREFIX, SAMPLES
from tfcontainer.diagnosis.recording import Exit, Recording, Sample, Start
from tfcontainer.diagnosis.units import duration, size
from tfcontainer.node import requeue
from tfcontainer.node.watch import duplicates
from tfcontainer.node.watch.gpus import Gpus
from tfcontainer.node.watch.hook._tfcontainer_hook import STACKS_SIGNAL
from tfcontainer.node.watch.memory_files import MemoryFiles
from tfcontainer.node.watch.notes import Notes
from tfcontainer.node.watch.processes import ControlGroup, Tree, Usage
from tfcontainer.node.watch.settings import Settings
from tfcontainer.node.watch.system import (
    FAIL_THE_JOB,
    Pipe,
    Program,
    pass_on_crashes,
    say,
    signal_set,
)
from tfcontainer.node.watch.writer import Writer

_PERIOD = 1.0
_LONGEST_PERIOD = 10.0
_SUSPENDED_SECONDS = 10
_MOST_LOAD = 0.005
"""Of one core. Where sampling costs more, as with hundreds of processes, it is done less often."""
_SHORT_RUN = 60
"""Under `run`, a sound run of fewer seconds leaves no line, and outside a job no file."""
_QUIET_CORES = 0.02
_LONGEST_MARGIN = 300
_GRACE_SECONDS = 30
_MOST_STACKS = 4
_LONGEST_DUMP = 1 << 18
_NEARLY_FULL = 0.95
_LONGEST_COMMAND = 500


def watch(settings: Settings, program: Program) -> int:
    """Watches the program until it ends. Returns FAIL_THE_JOB if the job is to fail, or else 0."""
    monitor = _Monitor(settings, program)
    while not monitor.wait():
        monitor.take_sample()
    if not monitor.finish():
        return 0
    requeue.unmark_saved()  # or the job would be requeued
    return FAIL_THE_JOB


class _Monitor:
    def __init__(self, settings: Settings, program: Program) -> None:
        self._settings, self._program = settings, program
        task = allocation.task(os.environ)
        self._gpus = Gpus(settings.gpus, shared=task.shares_gpu)
        is_given = bool(task.job) and "CUDA_VISIBLE_DEVICES" in os.environ
        self._owns_all_visible = settings.gpus is None or (is_given and not settings.batch)
        self._tree, self._cgroup = Tree(program.pid), ControlGroup()
        self._earlier_kills = self._cgroup.kills()
        self._notes_pipe = Pipe(program.notes, b"\0")
        self._file = Writer(program.recording)
        self._notes = Notes()
        self._crash_dump = b""
        self._path_is_printed = settings.batch  # in a batch job, the supervisor has printed it
        # A limit that is counted from the job's start is no guide if the program started late.
        self._may_end_unseen = bool(task.job) and not (task.end_time or settings.time_limit)
        self._run = Recording(self._start(task))
        self._memory_files = MemoryFiles(since=self._run.start.time)
        self._unmerged: list[Sample] = []
        self._usage, self._has_tensorflow = Usage(), False
        self._period = _PERIOD
        # Each is in seconds from the start.
        self._sampled_at = self._gpu_worked_at = self._progressed_at = self._next_search_at = 0.0
        self._stopped_at: float | None = None
        self._stopped_for: Cause | None = None
        self._repeats_rank: int | None = None
        self._warned_of_idling = self._warned_of_hanging = self._warned_of_memory = False
        self._warned_of_nan = False

    def wait(self) -> bool:
        """Waits until the next sample is due. Returns True if the program has ended."""
        while True:
            pause = max(0, self._sampled_at + self._period - self._now())
            pipes = [self._program.ending, self._program.crashes, self._notes_pipe.descriptor]
            ready = select.select(pipes, [], [], pause)[0]
            dump = self._crash_dump + pass_on_crashes(self._program.crashes)
            self._crash_dump = dump[-_LONGEST_DUMP:]
            self._read_notes(is_running=self._program.ending not in ready)
            if self._program.ending in ready:
                return True
            if not ready or not pause:
                return False

    def take_sample(self) -> None:
        """Measures the program once, saves what is due, and warns of idling, hanging or memory."""
        cpu_time_before = time.process_time()
        sample = self._sample(self._tree.usage())
        cost = time.process_time() - cpu_time_before
        self._period = min(max(_PERIOD, cost / _MOST_LOAD), _LONGEST_PERIOD)
        if sum(s.seconds for s in self._unmerged) >= recording.sample_seconds(sample.time):
            self._merge()
            self._save()
        if self._stopped_at is None:
            self._check_idling(sample.time)
        elif sample.time > self._stopped_at + _GRACE_SECONDS:
            self._tree.send(signal.SIGKILL)
        self._check_hanging(sample.time)
        self._check_memory(sample.memory)
        if sample.time >= usage.JUDGED_AFTER:
            # Import it now, since the signal that ends a job may also unmount the image.
            importlib.import_module("tfcontainer.node.watch.failure")

    def finish(self) -> bool:
        """Prints and saves the findings. Returns True if the job is to fail for it."""
        end = self._run.exit = self._exit()
        if end.was_stopped:
            self._tree.send(signal.SIGKILL)
        obeyed_signal = end.status == 0 and end.told_to_end is not None
        if (end.is_failure or obeyed_signal) and not end.was_stopped:
            from tfcontainer.node.watch import failure  # slow, and seldom needed

            output = failure.output_since(self._program.log_size) or self._crash_dump
            end.failure = failure.explain(self._run, end, output, self._notes)
        findings = usage.of_run(self._run)
        if self._settings.batch or findings or end.time >= _SHORT_RUN:
            lines = [PREFIX + line for line in summary.lines(self._run)]
            say("\n".join(["", *lines, *map(str, findings)]))
            if self._is_worth_saving(end.time):
                self._save_at_end()
        else:
            self._save()
        wasted = any(f.cause is Cause.GPU_NEVER_USED and f.severity == "error" for f in findings)
        went_well = end.status == 0 or end.saved_for_requeue
        return end.was_stopped or (self._settings.strict and wasted and went_well)

    def _is_worth_saving(self, seconds: float) -> bool:
        return self._settings.batch or bool(self._run.start.job) or seconds >= _SHORT_RUN

    def _save(self) -> None:
        if self._is_worth_saving(self._sampled_at):
            self._file.update(self._run)
        # A job may be killed before the summary. At a terminal, the line would be in the way.
        if self._sampled_at >= _SHORT_RUN and self._run.start.job and not os.isatty(2):
            self._print_path("\n")

    def _save_at_end(self) -> None:
        self._file.update(self._run)
        if self._file.problem:
            say(f"{PREFIX}The samples could not be kept: {self._file.problem}.")
        self._print_path()

    def _print_path(self, before: str = "") -> None:
        """Says once where the samples are, for `tfcontainer report` to find."""
        if not (self._path_is_printed or self._file.problem):
            self._path_is_printed = True
            say(f"{before}{PREFIX}{SAMPLES}{self._file.path}")

    def _now(self) -> float:
        """Returns the seconds since the program started."""
        return time.monotonic() - self._program.began

    def _start(self, task: allocation.Task) -> Start:
        settings, began = self._settings, time.time() - self._now()
        command = " ".join(map(shlex.quote, self._program.command[:_LONGEST_COMMAND]))
        time_left: float | None = settings.time_limit or task.time_limit
        if task.end_time:
            time_left = task.end_time - began
        limits = filter(None, [task.memory, self._cgroup.limit])
        return Start(
            command=without_secrets(command[: 4 * _LONGEST_COMMAND])[:_LONGEST_COMMAND],
            node=os.uname().nodename,
            time=round(began),
            job=task.job,
            restart=task.restart,
            rank=task.rank,
            gpus=settings.gpus or 0,
            cores=task.cores or len(os.sched_getaffinity(0)),
            memory_limit=min(limits, default=None),
            time_left=max(round(time_left), 0) if time_left else None,
            idle_limit=60 * settings.idle_minutes,
        )

    def _sample(self, used: Usage) -> Sample:
        now, before = self._now(), self._usage
        seconds = max(now - self._sampled_at, 0.01)
        if not self._has_tensorflow and now >= self._next_search_at:
            self._has_tensorflow = self._tree.has_tensorflow()
            self._next_search_at = now + min(now / 10, 60)
        cores = max(0, used.cpu_seconds - before.cpu_seconds) / seconds
        gpus = self._gpus.sample(self._tree.pids)
        was_suspended = seconds > _LONGEST_PERIOD + _SUSPENDED_SECONDS
        if was_suspended:  # by the scheduler or the terminal, and then idling is no fault
            gpus, self._progressed_at = (), now
        memory = used.memory + self._memory_files.unmapped(self._tree.pids)
        sample = Sample(now, seconds, cores, memory, self._has_tensorflow, gpus)
        self._run.gpus = self._gpus.listed
        if self._owns_all_visible and self._run.start.gpus < len(self._run.gpus):
            self._run.start = replace(self._run.start, gpus=len(self._run.gpus))
        if not usage.is_idle(self._run, sample):
            self._gpu_worked_at, self._warned_of_idling = now, False
        is_busy = any(gpu and gpu.busy for gpu in gpus)
        if is_busy or cores > _QUIET_CORES or used.traffic != before.traffic:
            self._progressed_at = now
        self._sampled_at, self._usage = now, used
        self._unmerged.append(sample)
        return sample

    def _merge(self) -> None:
        self._run.samples.append(recording.merged(self._unmerged))
        self._unmerged = []
        self._run.epochs += self._notes.take_epochs()

    def _read_notes(self, *, is_running: bool) -> None:
        """Takes in what the hook has sent from the program's Pythons."""
        for message in self._notes_pipe.messages():
            kind, _, note = message.partition(" ")
            if kind == "training":
                self._check_duplicates(note.split())
            else:
                self._notes.add(kind, note, self._now())
            if kind == "epoch" and is_running:
                self._check_loss()

    def _check_duplicates(self, checksums: list[str]) -> None:
        """Warns once in a job, if another task has started the training that this one starts."""
        rank = self._run.start.rank
        if rank is None or self._repeats_rank is not None:
            return
        self._file.update(self._run)  # this makes the folder
        folder = os.path.dirname(self._file.path)
        self._repeats_rank = duplicates.first_to_repeat(folder, rank, checksums)
        if self._repeats_rank is not None:
            _print_finding(usage.duplicate_finding(rank, self._repeats_rank))

    def _check_idling(self, now: float) -> None:
        """Warns of GPUs that stay idle. A strict watch then stops the program."""
        idle, limit = now - self._gpu_worked_at, self._run.start.idle_limit
        strict = self._settings.strict
        if strict and idle >= limit:
            self._print_stacks()
            self._stop(Cause.GPU_IDLE)
        elif idle >= (limit / 2 if strict else limit) and not self._warned_of_idling:
            self._warned_of_idling = True
            then = f"will be stopped at {duration(limit)}" if strict else "goes on"
            _print_finding(usage.idle_finding("warning", idle, f"The program {then}."))

    def _check_loss(self) -> None:
        """Warns once of a loss that is no number. A strict watch stops a fit that stays so."""
        nan, limit = self._notes.nan, self._run.start.idle_limit
        if not nan or self._stopped_at is not None:
            return
        if not self._warned_of_nan:
            self._warned_of_nan = True
            then = "The program goes on."
            if self._settings.strict:
                then = f"The program will be stopped if it stays so for {duration(limit)}."
            _print_finding(loss.warning_at(nan.first, then))
        if self._settings.strict and nan.seconds >= limit:
            self._stop(Cause.LOSS_NAN)

    def _stop(self, cause: Cause) -> None:
        self._stopped_at, self._stopped_for = self._now(), cause
        self._tree.find_new()
        self._tree.send(signal.SIGTERM)

    def _hung_for(self, now: float) -> float:
        """Returns how long the program has been still, if long and the job may soon end; or 0."""
        start, quiet = self._run.start, now - self._progressed_at
        if os.isatty(2):  # it may be waiting for its user
            return 0
        if self._may_end_unseen and quiet >= start.idle_limit:
            return quiet
        if not start.time_left:
            return 0
        margin = min(start.time_left / 3, _LONGEST_MARGIN)
        return quiet if quiet >= margin and now >= start.time_left - margin else 0

    def _check_hanging(self, now: float) -> None:
        """Warns once of a program that has hung, and prints where its threads wait."""
        self._run.hung_for = round(self._hung_for(now))
        if self._run.hung_for and not self._warned_of_hanging:
            self._warned_of_hanging = True
            _print_finding(usage.hung_finding("warning", self._run.hung_for))
            self._save()
            self._print_stacks()
            # Printing them is not progress.
            self._usage = self._tree.usage()

    def _check_memory(self, memory: int) -> None:
        """Warns when memory is nearly full.

        Some sites kill the whole job for its memory, and then there is no summary.
        """
        limit = self._run.start.memory_limit
        if limit and memory >= _NEARLY_FULL * limit and not self._warned_of_memory:
            self._warned_of_memory = True
            say(f"\n{PREFIX}The program now has {size(memory)}, of a limit of {size(limit)}.")
            if self._unmerged:
                self._merge()
            self._save()

    def _print_stacks(self) -> None:
        """Has each Python with the hook print its threads' stacks. The signal would kill others."""
        with_hook = [pid for pid in sorted(self._tree.pids) if _prints_stacks(pid)]
        for pid in with_hook[:_MOST_STACKS]:
            say(f"{PREFIX}The threads of process {pid}:")
            with suppress(OSError):
                os.kill(pid, STACKS_SIGNAL)
            time.sleep(0.2)

    def _exit(self) -> Exit:
        """Takes the last sample, and returns how the program ended."""
        fields = os.read(self._program.ending, 200).split()
        end = Exit(round(self._now(), 2))
        used = self._usage
        if fields:
            status, end.memory = int(fields[0]), int(fields[1]) >> 10
            end.signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            end.status = None if end.signal else os.WEXITSTATUS(status)
            used = used._replace(cpu_seconds=float(fields[2]))
            if float(fields[3]):
                end.told_to_end = round(max(float(fields[3]) - self._program.began, 0), 2)
        self._sample(used)
        self._merge()
        end.out_of_memory = self._cgroup.kills() > self._earlier_kills
        end.repeats_rank = self._repeats_rank
        end.none_visible = self._gpus.none_visible
        end.stopped_for_idling = self._stopped_for is Cause.GPU_IDLE
        end.stopped_for_nan = self._stopped_for is Cause.LOSS_NAN
        if requeue.is_marked_saved():  # the command's own status is that of a shell that was ended
            end.status, end.signal, end.saved_for_requeue = requeue.STATUS, None, True
        elif requeue.is_stop_requested() and end.status == requeue.STATUS:
            end.saved_for_requeue = True
        self._notes.describe_tensorflow(end)
        return end


def _prints_stacks(pid: int) -> bool:
    """Whether a process has the hook's handler for STACKS_SIGNAL.

    A Go program catches every signal, so a handler for the next number too is not the hook's.
    """
    caught = signal_set(pid, "SigCgt")
    return STACKS_SIGNAL in caught and STACKS_SIGNAL + 1 not in caught


def _print_finding(finding: Finding) -> None:
    say(f"\n{finding}")  # the program may be in the middle of a line
