"""Interrupting a command as a user or a scheduler would."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def stop_ignoring():
    """Lets these reach the tests' commands, which would inherit what `nohup` and `&` ignore."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited


@contextmanager
def raising():
    """Requires that Ctrl-C ends the block, whatever this process would otherwise do with it."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, usual)


def interrupt(command, stage, number, cwd):
    """Sends the signal when the command announces the stage, and requires a clean end."""
    left = set(cwd.iterdir())  # by an earlier SIGKILL
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=cwd) as process:
        next(line for line in process.stderr if line.startswith(stage))
        process.send_signal(number)
        said = process.stderr.read()
    if number != signal.SIGKILL:
        assert (process.returncode, said.splitlines()[-1]) == (128 + number, "error: interrupted.")
        assert set(cwd.iterdir()) <= left
