"""The types that describe a job. `plan` makes them, and `script` renders them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tfcontainer.history.grid import Grid
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.sites import Site
from tfcontainer.node.record.files import Options
from tfcontainer.runtime.labels import ImageKind
from tfcontainer.slurm.request import ResourceRequest

Check = Literal["quick", "full", "off"]


@dataclass(frozen=True)
class Container:
    """An image, and how to start it at a site."""

    image: Path
    site: Site = field(default_factory=Site)
    kind: ImageKind = ImageKind.CURRENT
    fallback_runtime: Path | None = None
    has_other_folders: bool = False
    """Whether it may have files outside /opt/tf and the system's folders, as a --base may."""


@dataclass(frozen=True)
class Watch:
    """The watcher's settings."""

    strict: bool = False
    idle_minutes: float | None = None
    """None for the watcher's default."""


@dataclass(frozen=True)
class Job:
    """All that a script is rendered from."""

    container: Container
    command: tuple[str, ...]
    folder: Path
    request: ResourceRequest = field(default_factory=ResourceRequest)
    check: Check = "quick"
    watch: Watch | None = None
    python: str | None = None
    """The Python to check, if the command does not use the image's."""
    binds: tuple[Bind, ...] = ()
    env: Mapping[str, str | None] = field(default_factory=dict)
    """None for a bare --env NAME, whose value the script takes from its own environment."""
    warnings: tuple[str, ...] = ()
    grid: Grid = field(default_factory=Grid)
    """Its values go into the command and `env` when an element starts."""
    is_frozen: bool = False
    typed: Options = field(default_factory=dict)
    """The options that gave it, for its record."""

    @property
    def is_batch(self) -> bool:
        """Whether it goes to Slurm's queue. If not, it runs on this machine."""
        return self.request.logs is not None
