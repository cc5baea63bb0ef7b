"""Reads what a SIF or a folder image says of itself."""

import json
import struct
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import BinaryIO

import tomli

from tfcontainer.host.errors import Error
from tfcontainer.node.labels import own_labels
from tfcontainer.packages.lock import Lock
from tfcontainer.runtime import sif

PACKAGES = "opt/tf/etc/tfcontainer/packages.lock"
"""In the image's files. A SIF has a copy beside them, under the same file name."""
OCI_PREFIX = "org.opencontainers.image."
IMAGE_FORMAT = 1
WATCHER_VERSION = "4"
"""The label `watcher` of an image that has all that job scripts ask of it."""
DAMAGE = (ValueError, KeyError, TypeError, struct.error)
"""What reading a damaged image may raise."""


class LaterFormatError(Error):
    """The image is sound, for all that is known, but a later tfcontainer built it."""


class ImageKind(Enum):
    """Says whether a job uses the image's own check and watcher, or this machine's."""

    CURRENT = "current"
    """Built by this release. The only kind that uses its own."""
    EARLIER = "earlier"
    THIRD_PARTY = "third-party"
    UNBUILT = "unbuilt"
    """A script may be written before its image is built."""


@dataclass(frozen=True)
class Description:
    """What an image says of itself."""

    labels: dict[str, str]
    packages: str | None = None
    """The text of its lock."""
    arch: str | None = None
    compression: str | None = None
    has_overlay: bool = False

    @property
    def own(self) -> dict[str, str]:
        """tfcontainer's labels, by their short names. Empty for a third-party image."""
        return own_labels(self.labels)

    @property
    def is_ours(self) -> bool:
        """Whether tfcontainer built the image."""
        return bool(self.own)

    @property
    def has_gpu(self) -> bool:
        """Whether it is one of tfcontainer's GPU images."""
        return "cuda" in self.own

    @property
    def is_cpu_only(self) -> bool:
        """Whether it is known to have no CUDA. Of a third-party image, nothing is known."""
        return self.is_ours and not self.has_gpu

    def lock(self, image: object) -> Lock | None:
        """Returns its packages, if it lists them. `image` names it in an error."""
        if not self.packages:
            return None
        try:
            return Lock.parse(tomli.loads(self.packages), Path(PACKAGES))
        except (tomli.TOMLDecodeError, Error) as error:
            summary = f"{image} has a list of packages that this tfcontainer cannot read."
            raise Error(summary, fix="upgrade tfcontainer, or build the image again.") from error

    @property
    def kind(self) -> ImageKind:
        if self.own.get("watcher") == WATCHER_VERSION:
            return ImageKind.CURRENT
        return ImageKind.EARLIER if self.is_ours else ImageKind.THIRD_PARTY


def is_image(path: Path) -> bool:
    if path.is_dir():
        return (path / ".singularity.d" / "env").is_dir()
    return path.is_file() and sif.is_sif(path)


def read(image: Path) -> Description:
    """Returns the description of a SIF or a folder image. This needs no runtime."""
    if not image.exists():
        raise Error(
            f"there is no image {image}.", fix="check the path, or make one: tfcontainer build"
        )
    if not is_image(image):
        raise Error(
            f"{image} is neither a SIF nor a folder image.",
            fix="name the image first, as in: tfcontainer run tf.sif -- python train.py",
        )
    try:
        if image.is_dir():
            description = _read_folder(image)
        else:
            with image.open("rb") as file:
                description = of_sif(file)
    except DAMAGE as error:
        raise Error(
            f"{image} is damaged: {error}. [sif-truncated]",
            fix="copy or build it again; check your disk quota.",
        ) from error
    require_known_format(description, image)
    return description


def require_known_format(description: Description, image: object) -> None:
    written = description.own.get("format", str(IMAGE_FORMAT))
    if written != str(IMAGE_FORMAT):
        raise LaterFormatError(
            f"{image} has format {written!r}, and this tfcontainer reads format {IMAGE_FORMAT}.",
            fix="upgrade tfcontainer.",
        )


def _read_folder(image: Path) -> Description:
    stored, packages = image / ".singularity.d" / "labels.json", image / PACKAGES
    labels = texts(json.loads(stored.read_bytes())) if stored.exists() else {}
    lock = packages.read_text(encoding="utf-8") if packages.exists() else None
    return Description(labels, lock, own_labels(labels).get("arch"))


def of_sif(file: BinaryIO) -> Description:
    """Returns the description of an open SIF, or raises one of DAMAGE."""
    parts = sif.Sif(file)
    metadata, lock = parts.read("inspect-metadata.json"), parts.read(Path(PACKAGES).name)
    labels = dict(json.loads(metadata)["data"]["attributes"]).get("labels") if metadata else {}
    text = lock.decode() if lock else None
    return Description(texts(labels), text, parts.arch, parts.compression, parts.has_overlay)


def texts(labels: dict[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in dict(labels or {}).items()}
