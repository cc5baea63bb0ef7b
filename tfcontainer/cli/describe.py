"""Commands that describe stacks and images: `stacks` and `inspect`."""

import json
from pathlib import Path

import click

from tfcontainer.cli import image_summary, printing
from tfcontainer.host.errors import Error
from tfcontainer.image import sbom
from tfcontainer.packages import core
from tfcontainer.resolve import stack
from tfcontainer.runtime import labels

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_COLUMNS = {"name": "Stack", **core.TITLES, "oldest-driver": "Oldest driver", "gpus": "GPUs"}


@click.command()
@click.option("--gpu", help="Only those for this GPU: V100, Ampere or 8.0, say.")
@click.option("--driver", metavar="VERSION", help="Only those for this driver: 470.82, say.")
@_json_option
def stacks(gpu: str | None, driver: str | None, as_json: bool) -> None:
    """List what can be built, the newest first.

    \b
    Example:
      tfcontainer stacks --gpu V100 --driver 470.82
    """
    matches = stack.for_gpu(gpu, driver)
    if as_json:
        listed = [
            {"name": each.name, **each.summary(), "arches": each.arches, "lacks": each.lacks}
            for each in matches
        ]
        click.echo(json.dumps(listed, indent=2))
    elif matches:
        rows = [
            {"name": each.name, **each.summary(), "gpus": _span(each.gpu)}
            for each in matches
            if each.gpu
        ]
        printing.table([[row.get(key, "") for key in _COLUMNS] for row in [_COLUMNS, *rows]])
        if not (gpu or driver):
            click.echo(f"\nEach has a smaller form without CUDA, such as {stack.DEFAULT}-cpu.")
            click.echo("For Blackwell there is also nightly: see tfcontainer stacks --gpu B200.")
        elif gpu and stack.needs_compiling(gpu):
            click.echo("\nNone has code for that GPU: the driver compiles it in the first job.")
    else:
        raise Error("no stack has code for that GPU and driver.", fix="see all: tfcontainer stacks")


def _span(gpu: stack.GpuSupport) -> str:
    also = f"; compiles for {', '.join(gpu.compiles_for)}" if gpu.compiles_for else ""
    return f"{gpu.generations[0]} to {gpu.generations[-1]}{also}"


@click.command()
@click.argument("image", type=click.Path(path_type=Path))
@_json_option
@click.option("--sbom", "as_sbom", is_flag=True, help="Print a CycloneDX bill of materials.")
def inspect(image: Path, as_json: bool, as_sbom: bool) -> None:
    """Show what an image holds and needs: its labels, content digest and packages.

    \b
    Example:
      tfcontainer inspect tf.sif
    """
    description = labels.read(image)
    packages = sbom.packages(image, description)
    if as_sbom:
        click.echo(json.dumps(sbom.cyclonedx(image, description), indent=2))
    elif as_json:
        report = {
            "schema": 1,
            "image": str(image),
            "labels": description.labels,
            "packages": packages,
        }
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo(f"{image_summary.describe(image, description.own)}\n")
        printing.table(
            [list(label) for label in description.labels.items()] or [["It has no labels."]]
        )
        if packages:
            click.echo()
        printing.table(
            [[p["source"], p["name"], p["version"], p["sha256"] or p["origin"]] for p in packages]
        )
