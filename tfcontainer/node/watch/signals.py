"""Passes signals on to the program, so that it gets each one exactly once."""

from __future__ import annotations

import os
import resource
import signal
import time
from contextlib import suppress

from tfcontainer.node.watch.system import fork, signal_set

_BROADCAST_SECONDS = 0.05  # a scheduler signals a job's processes one by one

# A terminal stops its whole process group, and the shell must see this process stop too.
_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGSTOP}
RELAYED = {*range(1, 32), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)} - {*_STOPS, signal.SIGKILL}
"""The supervisor blocks these, and `Relay` waits for them."""


class Relay:
    """Passes on each signal that was sent to this process alone.

    A terminal or a scheduler signals every process, and many programs take a second signal as an
    order to stop at once. A signal does not say who else got it. So an idle child
    keeps all signals blocked: what is pending there, the program has had too.
    """

    def __init__(self, program: int) -> None:
        self._program = program
        self._idle_child = self._new_idle_child()
        self._broadcast: set[int] = set()

    def until_exit(self) -> tuple[int, resource.struct_rusage]:
        """Relays signals until the program ends. Returns its wait status and resource usage."""
        while True:
            number = signal.sigwait(RELAYED)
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
            self._broadcast |= pending
            self._kill_idle_child()
            self._idle_child = self._new_idle_child()
        with suppress(OSError):
            if number not in self._broadcast or os.getpgid(self._program) != os.getpgrp():
                os.kill(self._program, number)
        self._broadcast &= signal.sigpending() - {number}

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
