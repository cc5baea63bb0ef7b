"""The command that says how a job used what it was given."""

import sys
from pathlib import Path

import click

from tfcontainer.cli import find_jobs
from tfcontainer.diagnosis import findings


@click.command()
@click.argument("source", metavar="[JOBID|LOG]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--html",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Also write one page, with plots over time, that only you can read.",
)
@find_jobs.clusters_option
def report(source: str | None, as_json: bool, html: Path | None, clusters: str | None) -> None:
    """Show how a job used its GPUs, and what to ask for next time.

    Default: your last job. It may still be running. Exits 1 if it finds an error, and 0 if not.

    \b
    Example:
      tfcontainer report 123 --html report.html
    """
    from tfcontainer.history.report import find, page  # slow to import

    if html:
        page.require_writable(html)
    source, clusters = find_jobs.source_or_last(source, clusters)
    result = find(source, clusters)
    if html:
        page.write(html, result)
    click.echo(findings.as_json(result.findings, result.facts) if as_json else str(result))
    sys.exit(0 if findings.passed(result.findings) else 1)
