"""Commands that say why something does not work: `check` and `explain`."""

import fcntl
import os
import select
import stat
import sys
import termios
from contextlib import suppress

import click

from tfcontainer.cli import find_jobs
from tfcontainer.diagnosis import findings

_PIPE_SECONDS = 5


@click.command(
    add_help_option=False,
    context_settings={"ignore_unknown_options": True},
    short_help="Check that a Python or a libtensorflow computes on the GPU.",
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def check(arguments: tuple[str, ...]) -> None:
    """The same `check` that images have, with the same parser."""
    from tfcontainer.node.check import main  # slow to import

    sys.exit(main(arguments, prog="tfcontainer check"))


@click.command()
@click.argument("source", metavar="[LOG|JOBID|-]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@find_jobs.clusters_option
def explain(source: str | None, as_json: bool, clusters: str | None) -> None:
    """Say how a job ended, and why, from its output.

    Default: what is piped in, else your last job. The log may be compressed.
    Exits 1 if it finds an error, and 0 if not.

    \b
    Example:
      tfcontainer explain slurm-123.out
    """
    from tfcontainer.history.explain import explain  # slow to import

    if source is None and _has_piped_input():
        source = "-"
    result = explain(*find_jobs.source_or_last(source, clusters))
    click.echo(findings.as_json(result.findings, result.facts) if as_json else str(result))
    sys.exit(0 if findings.passed(result.findings) else 1)


def _has_piped_input() -> bool:
    """Whether a pipe or a file brings something for this command in particular."""
    with suppress(OSError):
        ours = os.fstat(0)
        if not (stat.S_ISFIFO(ours.st_mode) or stat.S_ISREG(ours.st_mode)):
            return False
        with suppress(OSError):
            # The shell's own input may be the script that it is reading.
            if os.path.samestat(ours, os.stat(f"/proc/{os.getppid()}/fd/0")):
                return False
        select.select([0], [], [], _PIPE_SECONDS)  # ssh leaves an empty pipe open
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
