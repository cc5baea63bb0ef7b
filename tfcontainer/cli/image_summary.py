"""What the commands say about an image."""

import json
import os
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfcontainer.packages import core
from tfcontainer.runtime import apptainer

if TYPE_CHECKING:
    from tfcontainer.image.build import Built, Options
    from tfcontainer.image.verify import Verification
    from tfcontainer.resolve.resolve import Resolution


def built(options: "Options", result: "Built") -> None:
    """Prints what was built, what was verified, and what to type next."""
    resolution, is_docker = result.recipe.resolution, options.form == "docker"
    stack, tag = resolution.stack, options.docker_tag(resolution.stack)
    what = describe(tag if is_docker else options.output, result.recipe.versions)
    click.echo(f"\n{'Up to date:' if result.was_current else 'Built'} {what}")
    if resolution.requirements:
        count = len(resolution.added)
        click.echo(
            f"Stack {stack.name} with {count} package(s) of yours, locked in {resolution.lock_path}"
        )
    for lack in stack.lacks:
        click.echo(f"This stack lacks {lack}")
    click.echo()
    verified(result.verification, gpu=bool(stack.gpu))
    if is_docker:
        gpus = "--gpus all " if stack.gpu else ""
        click.echo(f"\nNext:\n  docker run --rm {gpus}{tag} check")
        return
    next_steps(options.output, result.verification, gpu=bool(stack.gpu))
    site = apptainer.site_runtime()
    is_gzip_sif = options.form == "sif" and options.compression == "gzip"
    if is_gzip_sif and site and apptainer.mounts_zstd(site):
        click.echo("\nThis site's Apptainer also runs --compression zstd, which starts faster.")


def locked(resolution: "Resolution") -> None:
    """Prints what `build --lock-only` resolved."""
    lock = resolution.lock
    click.echo(f"\nLocked {describe(f'stack {resolution.stack.name}', core.versions(lock))}")
    click.echo(f"{len(lock.packages)} packages, in {resolution.lock_path}")


def as_json(resolution: "Resolution") -> str:
    """Returns what `build --json` prints."""
    lock, versions = resolution.lock, core.versions(resolution.lock)
    fields = {
        "schema": 1,
        "stack": resolution.stack.name,
        "tensorflow": versions["tensorflow"],
        "python": versions["python"],
        "packages": [{"name": p.name, "version": p.version} for p in lock.packages],
    }
    return json.dumps(fields, indent=2)


def describe(image: Path | str, versions_by_key: Mapping[str, str]) -> str:
    """Returns one line with the image's name, size and main versions."""
    is_file = isinstance(image, Path) and image.is_file()
    size = f" ({os.path.getsize(image) / 1e9:.2f} GB)" if is_file else ""
    versions = ", ".join(
        f"{title} {versions_by_key[key]}"
        for key, title in core.TITLES.items()
        if key in versions_by_key
    )
    return f"{image}{size}: {versions}" if versions else f"{image}{size}"


def verified(verification: "Verification", *, gpu: bool) -> None:
    """Prints what the verification proved, and what it could not."""
    if not verification.proved:
        click.echo(
            "Not verified: its programs do not run on this machine. Run its check on a node."
        )
        return
    click.echo("Verified in its unpacked tree:" if verification.mount_error else "Verified:")
    for line in verification.proved:
        click.echo(f"  {line}")
    if gpu:
        click.echo("Nothing has computed on a GPU yet.")
    for warning in verification.warnings:
        click.echo(f"warning: {warning}", err=True)
    if verification.mount_error:
        click.echo(
            f"\nYou cannot mount a SIF on this machine:\n  {verification.mount_error}\n"
            "Compute nodes may differ. A folder image needs no mount: --format sandbox makes one."
        )


def next_steps(output: Path, verification: "Verification | None", *, gpu: bool) -> None:
    """Prints the commands with which to try the image."""
    # ./inv does not put its environment on PATH, and the site may have no runtime.
    launcher = shlex.quote(_launcher())
    site, image = apptainer.site_runtime(), shlex.quote(str(output))
    click.echo("\nNext:")
    if verification and verification.mount_error:
        unpack, image = apptainer.unpack_command(output)
        click.echo(f"  {unpack}    # makes a folder of it")
    if gpu:
        click.echo(f"  {launcher} submit --gpus 1 --time 10 {image} -- check")
        click.echo(f"  {launcher} submit --gpus 1 {image} -- python train.py")
        if site:
            click.echo(f"  {site.name} run --nv {image} check    # on a GPU node")
    else:
        click.echo(f"  {launcher} run {image} -- check")
        click.echo(f"  {launcher} submit {image} -- python train.py")


def _launcher() -> str:
    """Returns how to type tfcontainer in this shell."""
    installed = Path(sysconfig.get_path("scripts"), "tfcontainer")
    if shutil.which("tfcontainer") or not installed.exists():
        return "tfcontainer"
    return os.path.relpath(installed) if installed.is_relative_to(Path.cwd()) else str(installed)
