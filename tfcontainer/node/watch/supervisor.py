"""Starts the program and the monitor, relays signals, and exits as the program did.

Neither the program nor whoever started it should be able to tell that it is there. The job depends
on this process alone, so it does little, and never touches a disk or the driver.
"""

from __future__ import annotations

import fcntl
import os
import resource
import signal
import stat
import sys
import time
from contextlib import suppress
from typing import NoReturn

from tfcontainer.diagnosis.logs.marks import PREFIX, SAMPLES
from tfcontainer.node.watch.hook._tfcontainer_output import identity
from tfcontainer.node.watch.settings import Settings, folder_for_recordings
from tfcontainer.node.watch.system import (
    FAIL_THE_JOB,
    Program,
    fork,
    pass_on_crashes,
    say,
    signal_set,
    take_own_name,
)

_STRICT_STATUS = 1
_SUMMARY_SECONDS = 10
_HOOK = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hook")

_BROADCAST_SECONDS = 0.05  # a scheduler signals a job's processes one by one
_ECHO_SECONDS = 1
"""The runtime and a rank's shell get such a signal too, and pass it on within this time."""

# A terminal stops its whole process group, and the shell must see this process stop too.
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGSTOP}
_RELAYED = {*range(1, 32), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)} - {*_STOPS, signal.SIGKILL}
"""The supervisor blocks these, and `_Relay` waits for them."""


def run(settings: Settings, command: list[str]) -> NoReturn:
    """Runs the command under watch. If the watch cannot be set up, it runs the command alone."""
    environment = _original_environment()
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, no status is kept
    status_pipe = _StatusPipe(settings.status_pipe)
    take_own_name()

    def become_program() -> NoReturn:
        # Python ignores the first two, and handles the third unless it was ignored.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
        _execute(command, environment)

    if not sys.stderr:
        # The watcher could print nothing, and one of our pipes would take its number.
        become_program()
    try:
        recording = _recording_path()
        notes, notes_in = os.pipe()
        ending, ending_in = os.pipe()
        crashes, crashes_in = os.pipe()
        # A rank's log is a pipe to srun. The user's own choice of fault handler is left alone.
        is_rank = settings.batch and not stat.S_ISREG(os.fstat(2).st_mode)
        if is_rank and b"PYTHONFAULTHANDLER" not in environment:
            environment[b"TFCONTAINER_WATCH_CRASHES"] = _address(crashes_in)
        if b"PYTHONUNBUFFERED" not in environment:  # even an empty one is the user's choice
            environment[b"TFCONTAINER_WATCH_OUTPUT"] = _output_files(settings).encode()
        environment.update(_python_settings(environment, notes_in))
        if settings.batch:
            say(f"{PREFIX}{SAMPLES}{recording}")
        log_size, began = os.fstat(2).st_size, time.monotonic()
        pid = fork(become_program)
    except OSError:  # as at a limit on processes or files
        become_program()
    status_pipe.write_line()

    def become_monitor() -> NoReturn:
        os.close(ending_in)
        status_pipe.close()
        from tfcontainer.node.watch import monitor  # slow, so the program is started first

        program = Program(pid, command, began, log_size, recording, notes, crashes, ending)
        os._exit(monitor.watch(settings, program))

    monitor = None
    with suppress(OSError):
        _release_streams()
        monitor = fork(become_monitor, outlives_parent=True)
    relay = _Relay(pid)
    status, usage = relay.until_exit()
    status_pipe.write_line()
    with suppress(OSError):
        seconds = usage.ru_utime + usage.ru_stime
        os.write(ending_in, f"{status} {usage.ru_maxrss} {seconds} {relay.told_to_end}".encode())
        os.close(ending_in)
    monitor_status = _wait_for_monitor(monitor) if monitor else None
    pass_on_crashes(crashes)  # if the monitor has not lived to do it
    if monitor_status == FAIL_THE_JOB:
        os._exit(_STRICT_STATUS)
    _exit_as(status)


def _original_environment() -> dict[bytes, bytes]:
    """Returns the environment from before Python started, which adds LC_CTYPE in the C locale."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in entries if name and equals}


def _python_settings(environment: dict[bytes, bytes], notes: int) -> dict[bytes, bytes]:
    """Returns the variables that make a Python load the hook, and show where it crashed."""
    path = filter(None, [os.fsencode(_HOOK), environment.get(b"PYTHONPATH")])
    return {
        b"PYTHONFAULTHANDLER": environment.get(b"PYTHONFAULTHANDLER", b"1"),
        b"PYTHONPATH": b":".join(path),
        b"TFCONTAINER_WATCH_NOTES": _address(notes),
    }


def _output_files(settings: Settings) -> str:
    """Names the files to which the hook writes lines early. See `_tfcontainer_output.install`."""
    if not sys.stdout:
        return identity(2)
    # Slurm opens its logs for appending, even those that it empties first.
    is_appended = fcntl.fcntl(1, fcntl.F_GETFL) & os.O_APPEND
    if settings.batch or (is_appended and "SLURM_JOB_ID" in os.environ):
        return f"{identity(2)} {identity(1)}"
    return f"{identity(2)} {identity(1)}:{os.getpid()}"


def _address(pipe: int) -> bytes:
    """Returns INODE:PATH, by which the hook opens a pipe of ours.

    With a path, the program inherits no descriptor. The inode tells the pipe from any other.
    """
    return f"{os.fstat(pipe).st_ino}:/proc/{os.getpid()}/fd/{pipe}".encode()


def _recording_path() -> str:
    from tfcontainer.diagnosis import allocation

    job = allocation.task(os.environ).job or "run"
    name = f"{job}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.jsonl"
    return os.path.join(folder_for_recordings(), name.replace("/", "_"))


def _execute(command: list[str], environment: dict[bytes, bytes]) -> NoReturn:
    with suppress(OSError, ValueError):
        os.execvpe(command[0], command, environment)
    # A shell runs a script that has no #! line, and has the usual words and status for the rest.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)


def _release_streams() -> None:
    """Points our stdin and stdout at /dev/null, so a pipe closes when the program closes it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor, stream in enumerate([sys.stdin, sys.stdout]):
        if stream:  # else it was closed, and its number is now one of our pipes'
            os.dup2(nothing, descriptor)


class _StatusPipe:
    """The pipe that tells the job's script that the program has started, and then ended.

    See `Settings.status_pipe`. The program does not inherit it.
    """

    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = None
        if descriptor is not None:
            with suppress(OSError):  # a runtime may have closed it
                if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                    os.set_inheritable(descriptor, False)
                    self._descriptor = descriptor

    def write_line(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.write(self._descriptor, b"\n")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _wait_for_monitor(monitor: int) -> int | None:
    """Returns the monitor's exit status. Kills a monitor that hangs, as on a dead file system."""
    deadline = time.monotonic() + _SUMMARY_SECONDS
    while time.monotonic() < deadline:
        pid, status = os.waitpid(monitor, os.WNOHANG)
        if pid:
            return os.WEXITSTATUS(status) if os.WIFEXITED(status) else None
        signal.sigtimedwait([signal.SIGCHLD], 0.1)
    os.kill(monitor, signal.SIGKILL)
    return None


def _exit_as(status: int) -> NoReturn:
    """Ends this process with the exit status or the signal that this wait status shows."""
    if os.WIFEXITED(status):
        os._exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's
    with suppress(OSError, ValueError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # a container's first process cannot signal itself


class _Relay:
    """Passes on each signal that was sent to this process alone, so the program gets it once.

    A terminal or a scheduler signals every process, and many programs take a second signal as an
    order to stop at once. A signal does not say who else got it. So an idle child
    keeps all signals blocked: what is pending there, the program has had too.
    """

    def __init__(self, program: int) -> None:
        self._program = program
        self._idle_child = self._new_idle_child()
        self._echoes_until: dict[int, float] = {}
        """For each signal that was sent to every process."""
        self.told_to_end = 0.0
        """When the first SIGTERM came, by the monotonic clock."""

    def until_exit(self) -> tuple[int, resource.struct_rusage]:
        """Relays signals until the program ends. Returns its wait status and resource usage."""
        while True:
            number = signal.sigwait(_RELAYED)
            # Linux gives the lowest number first, so this comes before the SIGCHLD that it causes.
            if number == signal.SIGTERM:
                self.told_to_end = self.told_to_end or time.monotonic()
            if number != signal.SIGCHLD:
                self._pass_on(number)
                continue
            pid, status, usage = os.wait4(self._program, os.WNOHANG)
            if pid:
                self._kill_idle_child()
                return status, usage

    def _pass_on(self, number: int) -> None:
        time.sleep(_BROADCAST_SECONDS)
        pending = signal_set(self._idle_child, "ShdPnd") if self._idle_child else set()
        if pending:
            self._echoes_until.update(dict.fromkeys(pending, time.monotonic() + _ECHO_SECONDS))
            self._kill_idle_child()
            self._idle_child = self._new_idle_child()
        is_broadcast = time.monotonic() < self._echoes_until.get(number, 0)
        with suppress(OSError):
            if not is_broadcast or os.getpgid(self._program) != os.getpgrp():
                os.kill(self._program, number)

    @staticmethod
    def _new_idle_child() -> int | None:
        try:
            return fork(signal.pause)
        except OSError:
            return None

    def _kill_idle_child(self) -> None:
        if self._idle_child:
            os.kill(self._idle_child, signal.SIGKILL)
            os.waitpid(self._idle_child, 0)
