"""Carries out `tfcontainer push` and `tfcontainer pull`."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import paths, progress
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.image import damage, local_parts, output, unverified
from tfcontainer.image.formats import apptainer_image, table
from tfcontainer.image.verify import Launcher, Verification, verify_in_place, verify_new
from tfcontainer.registry import docker_push, sif_push
from tfcontainer.registry.pull import RemoteImage, pulling
from tfcontainer.registry.reference import Reference
from tfcontainer.registry.sif_push import Pushed
from tfcontainer.runtime import apptainer, engine, labels


@dataclass(frozen=True)
class Pulled:
    digest: str
    verification: Verification | None = None
    """None for a third-party image, and for one that was here and verified already."""
    downloaded_bytes: int = 0
    was_current: bool = False


def push(image: str, address: str, *, plain_http: bool) -> Pushed:
    """Pushes a SIF or a Docker image."""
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
        earlier = docker_push.digest_now(reference, plain_http=plain_http)
        return Pushed(docker_push.push(image, reference), earlier)
    if Path(image).is_dir():
        raise UsageError(f"{image} is a folder.", fix="push a SIF: tfcontainer build --format sif")
    labels.read(Path(image))
    if damaged := damage.find(Path(image)):
        raise damage.error(image, damaged, fix="build it again, and push that.")
    return sif_push.push_sif(Path(image), reference, plain_http=plain_http)


def pull(
    address: str,
    target: Path,
    launcher: Launcher,
    *,
    plain_http: bool,
    folder: bool = False,
    arch: str | None = None,
    force: bool = False,
) -> Pulled:
    """Downloads an image as a SIF or a folder, and verifies it if tfcontainer built it."""
    reference, target = Reference.parse(address), Path(os.path.realpath(target))
    output.require_replaceable(target, folder=folder, force=force)
    with (
        pulling(reference, plain_http=plain_http, arch=arch) as source,
        paths.temporary("pull") as work,
    ):
        if _is_current(target, source):
            is_due = unverified.read(target) and labels.read(target).is_ours
            verification = verify_in_place(target, launcher, force=force) if is_due else None
            return Pulled(source.digest, verification, was_current=True)
        with output.replacing(target, folder=folder, force=force) as image:
            _warn_of_space(source, target, folder=folder)
            packed = work / "image.sif" if folder else image
            if source.image.sif:
                _download_sif(source, packed, earlier=target, link=folder)
            else:
                source.unpack(work / "root", work=work)
                _pack(work / "root", packed, work)
            if folder:
                with progress.step("Unpacking the image"):
                    apptainer.unpack(packed, image)
            verification = None
            if labels.read(image).is_ours:
                verification = verify_new(image, target, launcher, unverified.Wanted(), force=force)
            else:
                unverified.remove(target)
            output.remember_pulled(image)
        return Pulled(source.digest, verification, source.client.downloaded_bytes)


def _is_current(target: Path, source: RemoteImage) -> bool:
    """Whether the file is the registry's SIF, byte for byte."""
    layer = source.image.sif
    if not (layer and target.is_file() and target.stat().st_size == layer.size):
        return False
    with progress.step(f"Comparing {target.name} with the registry's image"):
        return paths.sha256(target) == layer.hex


def _download_sif(source: RemoteImage, image: Path, *, earlier: Path, link: bool) -> None:
    """Downloads the parts that are neither in the earlier image nor in the cache."""
    with earlier.open("rb") if earlier.is_file() else nullcontext() as file:
        source.download_sif(image, link=link, pieces=local_parts.find(source, file))
    if damaged := damage.find(image):
        source.forget()
        fix = "it arrived as it was pushed, so have it built and pushed again."
        raise damage.error(source.reference.name, damaged, fix=fix)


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
