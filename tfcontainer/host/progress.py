"""Shows long steps on standard error: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfcontainer.diagnosis.findings import without_secrets

Report = Callable[[float, float], None]
"""Takes how much is done, and out of how much."""


def note(message: str) -> None:
    print(f"note: {without_secrets(message)}", file=sys.stderr)


def warn(message: str) -> None:
    print(f"warning: {without_secrets(message)}", file=sys.stderr)


@contextmanager
def step(description: str) -> Iterator[Report]:
    from rich.console import Console  # slow to import
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    started = time.monotonic()
    if not console.is_interactive:
        console.print(f"{description} ...")
    with Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_interactive,
    ) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
    seconds = f"{time.monotonic() - started:.0f} s"
    console.print(f"{description}: {seconds}" if console.is_interactive else f"  done in {seconds}")
