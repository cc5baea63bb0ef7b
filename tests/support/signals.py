"""Interrupting a command as a user or a scheduler would."""

import signal
import subprocess

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


def start(command, **options):
    """With Ctrl-C working, which a shell turns off for what it runs in the background."""
    return subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    )


def interrupt(command, stage, number, cwd):
    """Sends the signal when the command announces the stage, and requires a clean end."""
    left = set(cwd.iterdir())  # by an earlier SIGKILL
    with start(command, stderr=subprocess.PIPE, text=True, cwd=cwd) as process:
        next(line for line in process.stderr if line.startswith(stage))
        process.send_signal(number)
        said = process.stderr.read()
    if number != signal.SIGKILL:
        assert (process.returncode, said.splitlines()[-1]) == (128 + number, "error: interrupted.")
        assert set(cwd.iterdir()) <= left
