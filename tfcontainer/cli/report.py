"""The command that says how a job used what it was given."""

import gc
import sys
from pathlib import Path

import click

from tfcontainer.cli import find_jobs
from tfcontainer.diagnosis import findings


@click.command()
@click.argument("source", metavar="[JOBID... | LOG]", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--html",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Also write one page, with plots over time, that only you can read.",
)
@click.option(
    "--best",
    metavar="METRIC[:min|:max]",
    help="The metric that ranks a sweep's elements. Default: val_loss, else loss.",
)
@find_jobs.clusters_option
def report(
    source: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    best: str | None,
    clusters: str | None,
) -> None:
    """Show how a job used its GPUs, and what to ask for next time.

    A sweep, or several jobs, are one table with each run's values, verdict and metrics.

    Default: your last job. It may still be running. Exits 1 if it finds an error, and 0 if not.

    \b
    Example:
      tfcontainer report 123 --html report.html
      tfcontainer report 123 130 --best val_accuracy
    """
    from tfcontainer.history.report import find, page  # slow to import
    from tfcontainer.history.report.ranking import Ranking

    if html:
        page.require_writable(html)
    if not source:
        last, clusters = find_jobs.source_or_last(None, clusters)
        source = (last,)
    gc.set_threshold(100_000)  # a sweep has millions of samples, and none is garbage
    result = find(source, clusters, Ranking.parse(best) if best else None)
    if html:
        page.write(html, result)
    click.echo(findings.as_json(result.findings, result.facts) if as_json else str(result))
    sys.exit(0 if findings.passed(result.findings) else 1)
