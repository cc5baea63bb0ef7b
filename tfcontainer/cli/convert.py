"""The command that moves a user's own job script to an image."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfcontainer.cli import printing
from tfcontainer.cli.job_options import SITE

if TYPE_CHECKING:
    from tfcontainer.launch.convert import Conversion


@click.command(params=[SITE])
@click.argument("image", type=click.Path(path_type=Path))
@click.argument("script", type=click.Path(path_type=Path))
@click.option(
    "--bind",
    "-B",
    "binds",
    multiple=True,
    metavar="SOURCE[:DEST[:ro]]",
    help="Show a host path to each command that is moved. Repeatable.",
)
def convert(image: Path, script: Path, site: str | None, binds: tuple[str, ...]) -> None:
    """Print your own job script, with its Python moved to an image.

    Each change gets a comment. What is not understood is left alone, and marked CHECK.

    \b
    Example:
      tfcontainer convert tf.sif job.sbatch > new.sbatch
    """
    from tfcontainer.launch.convert.on_host import convert_file  # slow to import

    conversion, warnings = convert_file(script, image, site, binds)
    click.echo(conversion.script.encode(errors="surrogateescape"), nl=False)
    _summarise(conversion, script)
    for warning in warnings:
        printing.warn(warning)


def _summarise(conversion: "Conversion", script: Path) -> None:
    for note in conversion.notes:
        click.echo(f"{script}:{note.line}: {note}", err=True)
    if not conversion.in_image:
        printing.warn(
            f"{script} has no Python command that could be moved, so it runs as it did before."
        )
        return
    to_check = len({note.line for note in conversion.notes if note.needs_checking})
    click.echo(
        f"{conversion.in_image} command(s) run in the image; {to_check} line(s) to check.",
        err=True,
    )
