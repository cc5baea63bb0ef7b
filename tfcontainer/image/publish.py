"""Carries out `tfcontainer push` and `tfcontainer pull`."""

import os
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import paths, progress
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.image import output
from tfcontainer.image.formats import apptainer_image, table
from tfcontainer.image.verify import Verification, verify_file
from tfcontainer.registry import docker_push, sif_push
from tfcontainer.registry.pull import RemoteImage, pulling
from tfcontainer.registry.reference import Reference
from tfcontainer.runtime import apptainer, engine, labels


@dataclass(frozen=True)
class Pulled:
    reference: Reference
    """The image's address, pinned to its digest."""
    verification: Verification | None
    """None for a third-party image."""


def push(image: str, address: str, *, plain_http: bool) -> Reference:
    """Pushes a SIF or a Docker image, and returns its address, pinned to its digest."""
    reference = Reference.parse(address)
    if reference.is_pinned:
        raise UsageError(
            "a digest comes from the image; it cannot be chosen.",
            fix="push to a tag, as in oras://HOST/NAME:TAG",
        )
    if reference.scheme == "docker":
        if os.path.isfile(image):
            raise UsageError(
                f"{image} is a file, not a Docker image.", fix="push a SIF to oras://."
            )
        if not engine.has(image):
            raise Error(f"the engine has no image {image}.", fix="see what it has: docker images")
        return reference.at(docker_push.push(image, reference))
    if Path(image).is_dir():
        raise UsageError(f"{image} is a folder.", fix="push a SIF: tfcontainer build --format sif")
    labels.read(Path(image))
    return reference.at(sif_push.push_sif(Path(image), reference, plain_http=plain_http))


def pull(
    address: str,
    target: Path,
    *,
    plain_http: bool,
    folder: bool = False,
    arch: str | None = None,
    force: bool = False,
) -> Pulled:
    """Downloads an image as a SIF or a folder, and verifies it if tfcontainer built it."""
    reference, target = Reference.parse(address), Path(os.path.realpath(target))
    output.require_replaceable(target, folder=folder, force=force)
    apptainer_image.require_plain_path(paths.cache())
    with (
        pulling(reference, plain_http=plain_http, arch=arch) as source,
        output.replacing(target, folder=folder, force=force) as image,
        paths.temporary("pull") as work,
    ):
        _warn_of_space(source, target, folder=folder)
        packed = work / "image.sif" if folder else image
        if source.image.sif:
            source.download_sif(packed, link=folder)
        else:
            source.unpack(work / "root", work=work)
            _pack(work / "root", packed, work)
        if folder:
            with progress.step("Unpacking the image"):
                apptainer.unpack(packed, image)
        verification = None
        if labels.read(image).is_ours:
            verification = verify_file(image, work=work, force=force)
        output.remember_pulled(image)
        return Pulled(reference.at(source.digest), verification)


def _warn_of_space(source: RemoteImage, target: Path, *, folder: bool) -> None:
    """Warns if a disk may be too full. Unpacked, an image is about twice its download's size."""
    packed = source.image.size / 1e9
    in_cache = source.missing_bytes / 1e9 + (0 if source.image.sif else 2 * packed)
    output.warn_of_space({target: 2 * packed if folder else packed, paths.cache(): in_cache})


def _pack(root: Path, image: Path, work: Path) -> None:
    """Packs a Docker image's unpacked files into a SIF, and deletes them."""
    description = labels.read(root)
    if not (description.own and description.packages):
        with progress.step("Packing the image"):
            apptainer.call(apptainer.provision(), ["build", image, root], work=work).require(
                "Apptainer could not pack the image.", fix="check your quota and the free space."
            )
    else:
        # The runscript that Apptainer writes for a Docker image evaluates its arguments.
        paths.remove(root / ".singularity.d")
        image_labels = {
            name: value for name, value in description.labels.items() if "label-schema" not in name
        }
        apptainer_image.write_sif(image, table.scan(root), image_labels, "gzip", work)
    paths.remove(root)
