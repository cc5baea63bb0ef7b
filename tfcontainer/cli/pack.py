"""The command that packs a folder of data: `pack`."""

from pathlib import Path

import click

from tfcontainer.cli import printing
from tfcontainer.host import bash, parallel, progress
from tfcontainer.host.wording import file_size
from tfcontainer.slurm import client


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The pack. Default: FOLDER.sqfs, beside the folder.",
)
@click.option("--force", is_flag=True, help="Replace a file that is not this folder's pack.")
def pack(folder: Path, output: Path | None, force: bool) -> None:
    """Pack a folder of many small files into one, which a job reads much faster.

    With --data, a job sees the pack where the folder was, so the program needs no edit.

    \b
    Example:
      tfcontainer pack data
      tfcontainer submit --data data.sqfs tf.sif -- python train.py
    """
    from tfcontainer.image import data_pack  # slow to import

    if client.is_login_node():
        parallel.be_polite()
    output = output or data_pack.default_output(folder)
    packed = data_pack.pack(folder, output, force=force)
    if packed.links_out:
        progress.warn(
            f"{packed.links_out:,} symlink(s) lead out of {folder}. They stay links, and a job "
            "reads what they lead to from its own place. To have that too, pack a folder above."
        )
    status = output.stat()
    printing.out(
        f"Packed {packed.files:,} file(s) of {file_size(packed.size)} into {output} "
        f"({file_size(status.st_size)})."
    )
    if not status.st_mode & 0o044:
        printing.out("Only you can read it. To share all that it holds, use chmod.")
    printing.out(f"Next: add --data {bash.quote(str(output))} to submit, run, shell or notebook.")
