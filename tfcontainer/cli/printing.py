"""Prints results, progress and warnings."""

import json
import os
import sys
from collections.abc import Sequence

import click

from tfcontainer.host import wording
from tfcontainer.host.errors import writing_to


def out(message: str) -> None:
    """Prints a result, on standard output."""
    _print(message, err=False)


def script(text: str) -> None:
    """Prints a script, which the shell usually sends to a file."""
    with writing_to(os.path.realpath("/dev/stdout")):
        try:
            click.echo(text.encode(errors="surrogateescape"), nl=False)
        except OSError:  # Python would try the rest again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def status(message: str) -> None:
    """Prints progress or advice, on standard error."""
    _print(message, err=True)


def warn(message: object) -> None:
    status(f"warning: {message}")


def json_report(**fields: object) -> None:
    out(json.dumps({"schema": 1, **fields}, indent=2))


def table(rows: Sequence[Sequence[str]]) -> None:
    """Prints rows in aligned columns."""
    click.echo("\n".join(wording.columns(rows)))


def _print(message: str, *, err: bool) -> None:
    """Prints a line. If its reader has gone, as `head` does, the command still runs to its end."""
    try:
        click.echo(message, err=err)
    except BrokenPipeError:
        stream = sys.stderr if err else sys.stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
