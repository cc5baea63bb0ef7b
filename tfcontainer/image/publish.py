"""`push` and `pull`."""

import os
from dataclasses import dataclass
from pathlib import Path

from tfcontainer import apptainer, engine, labels, paths, progress
from tfcontainer.errors import Error, UsageError
from tfcontainer.image import contents, output
from tfcontainer.image.formats import definition, sif
from tfcontainer.image.squashfs import blocks
from tfcontainer.image.verify import Verification, verify_file
from tfcontainer.registry import credentials, manifest, transfer
from tfcontainer.registry.reference import Reference


@dataclass(frozen=True)
class Pulled:
    reference: Reference
    """By digest."""
    verification: Verification | None
    """None for an image that others built."""


def push(image: str, address: str, *, plain_http: bool) -> Reference:
    """Returns the address by digest."""
    reference = Reference.parse(address)
    if reference.is_pinned:
        raise UsageError(
            "a digest comes from the image; it cannot be chosen.", fix="push to a tag."
        )
    if reference.scheme == "docker":
        return reference.at(_push_docker(image, reference))
    if Path(image).is_dir():
        raise UsageError(f"{image} is a folder.", fix="push a SIF: tfcontainer build --format sif")
    labels.read(Path(image))
    manifest.require_access(reference, plain_http=plain_http)
    with paths.scratch(paths.cache_folder("tmp"), "push") as work:
        transfer.upload(Path(image), reference, work=work, plain_http=plain_http)
    return reference.at(manifest.fetch(reference, plain_http=plain_http).digest)


def _push_docker(image: str, reference: Reference) -> str:
    if os.path.isfile(image):
        raise UsageError(f"{image} is a file, not a Docker image.", fix="push a SIF to oras://.")
    if not engine.has(image):
        raise Error(f"the engine has no image {image}.", fix="see what it has: docker images")
    login, digest = credentials.find(reference.host), ""
    layers: dict[str, tuple[int, int]] = {}
    engine.tag(image, reference.name)
    try:
        with progress.step(f"Pushing {image}") as report:
            for event in engine.push(reference.name, login._asdict() if login else None):
                digest = event.get("aux", {}).get("Digest") or _digest_in(event) or digest
                if "total" in (detail := event.get("progressDetail") or {}):
                    layers[event["id"]] = detail["current"], detail["total"]
                    report(*map(sum, zip(*layers.values(), strict=True)))
    except Error as error:
        if "HTTP response to HTTPS" in error.evidence:
            error.fix = f"add {reference.host} to the engine's insecure-registries."
            raise
        raise transfer.failure(reference, error.evidence) from error
    if not digest:
        raise transfer.failure(reference, "The engine gave no digest.")
    return digest


def _digest_in(event: dict[str, str]) -> str:
    """Podman gives it only in words."""
    return event.get("status", "").partition("digest: ")[2].partition(" ")[0]


def pull(address: str, target: Path, *, plain_http: bool, folder: bool = False) -> Pulled:
    reference, target = Reference.parse(address), Path(os.path.realpath(target))
    output.require_replaceable(target, folder=folder)
    definition.require_plain_path(paths.cache())
    found = manifest.fetch(reference, plain_http=plain_http)
    pinned = reference.at(found.digest)
    with (
        output.replacing(target, folder=folder) as image,
        paths.scratch(paths.cache_folder("tmp"), "pull") as work,
    ):
        size = found.size / 1e9
        output.warn_of_space(
            {target: size * (3 if folder else 1), work: size * (1 if found.sif else 3)}
        )
        packed = work / "image.sif" if folder else image
        if found.sif:
            transfer.download(reference, found, packed, work=work, plain_http=plain_http)
        else:
            transfer.unpack(str(pinned), work / "root", work=work, plain_http=plain_http)
            _pack(work / "root", packed, work)
        if folder:
            with progress.step("Unpacking the image"):
                apptainer.unpack(packed, image)
        image.chmod(0o755)
        return Pulled(pinned, verify_file(image, work=work) if labels.read(image).own else None)


def _pack(root: Path, image: Path, work: Path) -> None:
    held = labels.read(root)
    if not (held.own and held.packages):
        with progress.step("Packing the image"):
            apptainer.call(apptainer.provision(), ["build", image, root], work=work).require(
                "Apptainer could not pack the image.", fix="check your quota and the free space."
            )
    else:
        # The runscript that Apptainer writes for a Docker image evaluates its arguments.
        paths.remove(root / ".singularity.d")
        found = {name: v for name, v in held.labels.items() if "label-schema" not in name}
        with image.open("w+b") as out:
            sif.seek_data(out)
            files, index = contents.scan(root), blocks.Index("gzip")
            sif.finish(out, index, files, root.joinpath, work=work, found=found)
    paths.remove(root)
