"""What an image is made of, whatever its format."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tfcontainer import __version__
from tfcontainer.host import paths
from tfcontainer.image.base import Base
from tfcontainer.image.formats import table
from tfcontainer.node.labels import LABEL_PREFIX
from tfcontainer.packages import core
from tfcontainer.packages.lock import Lock, digest
from tfcontainer.resolve.resolve import Resolution
from tfcontainer.resolve.stack import ARCHES, Stack
from tfcontainer.runtime.labels import IMAGE_FORMAT, OCI_PREFIX, WATCHER_VERSION

SHIPPED = ("__init__.py", "env.py", "training", "diagnosis", "node")
"""The parts of this package that go into images."""


@dataclass(frozen=True)
class Recipe:
    resolution: Resolution
    base: Base | None = None
    more_labels: Mapping[str, str] = field(default_factory=dict)
    """The project's, and those of --label."""

    @property
    def stack(self) -> Stack:
        return self.resolution.stack

    @property
    def lock(self) -> Lock:
        """Every package of the image."""
        return self.resolution.lock

    @property
    def arch(self) -> str:
        return self.stack.pins.arch

    @property
    def is_native(self) -> bool:
        """Whether the image's programs run on the machine that builds it."""
        return self.arch == ARCHES[0]

    @property
    def python(self) -> str:
        return self.versions["python"]

    @property
    def versions(self) -> dict[str, str]:
        """The versions of TensorFlow and Python, and in a GPU image of CUDA and cuDNN."""
        wanted = ["tensorflow", "python"]
        if self.stack.gpu:
            wanted += ["cuda", "cudnn"]
        locked = core.versions(self.lock)
        return {name: version for name, version in locked.items() if name in wanted}

    def key(self) -> str:
        """Returns a digest of all that could change the image."""
        code = [paths.PACKAGE / name for name in (*SHIPPED, "image", "packages")]
        files = digest_of_files([*code, paths.IMAGES / "rootfs", paths.SINGULARITY])
        base = self.base and table.digest(self.base.files)
        variables = self.resolution.requirements.variables
        return digest(self.lock.text(), self.stack.omit, base, self.labels(""), variables, files)

    def labels(self, content_digest: str) -> dict[str, str]:
        ours = {"stack": self.stack.name, **self.versions}
        if self.stack.gpu:
            ours |= self.stack.gpu.labels
        ours["arch"] = self.arch
        if self.base:
            ours["base"] = self.base.name
        ours |= {"content-digest": content_digest, "version": __version__}
        ours |= {"format": str(IMAGE_FORMAT), "watcher": WATCHER_VERSION}
        return {
            f"{OCI_PREFIX}title": "TensorFlow",
            f"{OCI_PREFIX}description": "TensorFlow, built and verified by tfcontainer",
            f"{OCI_PREFIX}version": ours["tensorflow"],
            **{LABEL_PREFIX + name: value for name, value in ours.items()},
            **self.more_labels,
        }


def digest_of_files(places: Iterable[Path]) -> str:
    files = [file for place in places for file in source_files(place)]
    texts = (file.name.encode() + b"\0" + file.read_bytes() for file in files)
    return hashlib.sha256(b"\0".join(texts)).hexdigest()


def source_files(place: Path) -> list[Path]:
    """Returns one of tfcontainer's own files, or all those in a folder of them."""
    found = [place, *sorted(place.rglob("*"))]
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]
