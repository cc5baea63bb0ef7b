"""Commands that share images: `push`, `pull` and `inspect`."""

import json
from pathlib import Path

import click

from tfcontainer.cli import image_summary, printing
from tfcontainer.cli.build import output_option, plain_http_option
from tfcontainer.image import sbom
from tfcontainer.resolve import stack
from tfcontainer.runtime import labels


@click.command()
@click.argument("image")
@click.argument("reference", metavar="REF")
@plain_http_option
def push(image: str, reference: str, plain_http: bool) -> None:
    """Send a SIF to oras://, or a Docker image to docker://.

    \b
    Example:
      tfcontainer push tf.sif oras://registry.example.org/lab/tf:2.22
    """
    from tfcontainer.image.publish import push  # slow to import

    pushed = push(image, reference, plain_http=plain_http)
    click.echo(f"Pushed {reference}\nDigest: {pushed.version}")


@click.command()
@click.argument("reference", metavar="REF")
@output_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["sif", "sandbox"], case_sensitive=False),
    default="sif",
    show_default=True,
    help="One file; or a folder, for machines that cannot mount a SIF.",
)
@click.option(
    "--arch",
    type=click.Choice(stack.ARCHES),
    help="The nodes' CPU architecture, if the address has several.  [default: this machine's]",
)
@plain_http_option
@click.option("--force", is_flag=True, help="Replace an image that tfcontainer did not put there.")
def pull(
    reference: str, output: Path | None, form: str, arch: str | None, plain_http: bool, force: bool
) -> None:
    """Fetch an image from oras:// or docker://, by tag or digest, as a SIF or a folder.

    A pull that is cut or killed goes on from where it stopped when you run it again.

    \b
    Example:
      tfcontainer pull oras://registry.example.org/lab/tf:2.22
    """
    from tfcontainer.image.publish import pull  # slow to import

    output = output or Path(f"tf.{form}")
    folder = form == "sandbox"
    pulled = pull(reference, output, plain_http=plain_http, folder=folder, arch=arch, force=force)
    description = labels.read(output)
    click.echo(f"\nPulled {image_summary.describe(output, description.own)}")
    click.echo(f"Digest: {pulled.reference.version}\n")
    if pulled.verification:
        image_summary.verified(pulled.verification, gpu=description.has_gpu)
    else:
        click.echo("tfcontainer did not build it, so nothing in it has been verified.")
    image_summary.next_steps(output, pulled.verification, gpu=not description.is_cpu_only)


@click.command()
@click.argument("image", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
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
