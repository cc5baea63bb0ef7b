"""Commands that say why something does not work."""

import sys

import click

from tfcontainer.node import findings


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
@click.argument("source", metavar="LOG|JOBID|-")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--clusters",
    "-M",
    metavar="NAME",
    help="The job's cluster. Default: the one where you last had a job with this id.",
)
def explain(source: str, as_json: bool, clusters: str | None) -> None:
    """Say how a job ended, and why, from its output.

    The log may be compressed. Exits 1 if it finds an error, and 0 if not.

    \b
    Example:
      tfcontainer explain slurm-123.out
    """
    from tfcontainer.job.explain import explain  # slow to import

    result = explain(source, clusters)
    click.echo(findings.as_json(result.findings, result.facts) if as_json else str(result))
    sys.exit(0 if findings.passed(result.findings) else 1)
