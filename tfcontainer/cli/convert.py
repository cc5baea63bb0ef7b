"""The command that moves a user's own job script to an image."""

from pathlib import Path

import click

from tfcontainer.cli import printing
from tfcontainer.cli.job_options import SITE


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
    printing.script(conversion.script)
    for note in conversion.notes:
        printing.status(f"{script}:{note.line}: {note}")
    if moved := conversion.in_image:
        to_check = {note.line for note in conversion.notes if note.needs_checking}
        printing.status(f"{moved} command(s) run in the image; {len(to_check)} line(s) to check.")
    else:
        printing.warn(f"{script} has no Python command that could be moved, so it runs as before.")
    for warning in warnings:
        printing.warn(warning)
