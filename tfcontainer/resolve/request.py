"""What a user asks of a build."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfcontainer.image.formats.blocks import Compression
from tfcontainer.resolve.stack import ARCHES, Stack

Format = Literal["sif", "sandbox", "docker"]


@dataclass(frozen=True, kw_only=True)
class Request:
    stack: Stack | None
    """None leaves the choice to the user's requirements."""
    output: Path
    """For a Docker image, only its lock goes by this name."""
    arch: str = ARCHES[0]
    form: Format = "sif"
    compression: Compression = "gzip"
    tag: str = ""
    """Of a Docker image. Empty names it after its stack."""
    project: Path | None = None
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    install_project: bool = False
    requirements: Sequence[str | Path] = ()
    environment: Path | None = None
    base: str | None = None
    plain_http: bool = False
    lock_only: bool = False
    keep_cache: bool = True
    force: bool = False

    def docker_tag(self, stack: Stack) -> str:
        return self.tag or f"tfcontainer:{stack.name}"

    @property
    def target(self) -> Path:
        """The file or folder that the output names, through any links."""
        return Path(os.path.realpath(self.output))
