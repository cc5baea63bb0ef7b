"""A site profile says, in TOML, how one cluster wants to be used."""

import difflib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from tfcontainer.host import paths, tomlfile
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.launch import binds, network
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.network import Network
from tfcontainer.node.watch.settings import is_idle_limit
from tfcontainer.runtime import apptainer
from tfcontainer.slurm import site_rules
from tfcontainer.slurm.site_rules import SiteRules

FORMAT = 1
WatchMode = Literal["report", "strict", "off"]
WATCH_MODES: tuple[WatchMode, ...] = get_args(WatchMode)
_KEYS = {
    "format": int,
    "runtime": str,
    "arch": str,
    "setup": list,
    "binds": list,
    "bind-command": str,
    "watch": str,
    "idle-limit": int,
    "network": dict,
    **site_rules.KEYS,
}


@dataclass(frozen=True)
class Site:
    """One cluster's profile."""

    name: str = "generic"
    runtime: str | None = None
    arch: str | None = None
    """Of the compute nodes, where it is not the login node's."""
    setup: tuple[str, ...] = ()
    binds: tuple[Bind, ...] = ()
    bind_command: str | None = None
    rules: SiteRules = field(default_factory=SiteRules)
    watch: WatchMode = "report"
    idle_minutes: float | None = None
    network: Network = field(default_factory=Network)

    @property
    def has_runtime(self) -> bool:
        """Whether its jobs can be expected to find Apptainer or Singularity without our help."""
        return bool(self.runtime or self.setup or apptainer.site_runtime())


def find(choice: str | None) -> Site:
    """Reads the profile with this name or path.

    With neither, it is the environment's, else the user's, else the system's.
    """
    choice = choice or os.environ.get("TFCONTAINER_SITE")
    if not choice:
        defaults = [folder / "site.toml" for folder in paths.configuration()]
        return read(next(filter(os.path.exists, defaults), paths.SITES / "generic.toml"))
    if "/" in choice or choice.endswith(".toml"):
        return read(Path(os.path.expanduser(choice)))
    profiles = known()
    if choice.lower() not in profiles:
        nearest = difflib.get_close_matches(choice.lower(), profiles) or sorted(profiles)
        raise UsageError(
            f"there is no site profile {choice!r}.",
            fix=f"choose {' or '.join(nearest)}, or give the path of a profile.",
        )
    return read(profiles[choice.lower()])


def known() -> dict[str, Path]:
    """Returns the profiles that have a name: the user's, the system's and our own."""
    folders = [*(folder / "sites" for folder in paths.configuration()), paths.SITES]
    return {path.stem.lower(): path for folder in folders[::-1] for path in folder.glob("*.toml")}


def read(path: Path) -> Site:
    """Reads a profile. Raises an Error, which names the file, for any value that is wrong."""
    table = tomlfile.read(path, fix="correct the site profile, or name another with --site.")
    tomlfile.require_format(table, FORMAT, path)
    tomlfile.check_keys(table, _KEYS, path)
    try:
        return Site(
            name=path.stem,
            runtime=table.get("runtime"),
            arch=tomlfile.one_of(table, "arch", ("x86_64", "aarch64", "ppc64le")),
            setup=tuple(table.get("setup", ())),
            binds=tuple(map(_bind, table.get("binds", ()))),
            bind_command=table.get("bind-command"),
            rules=site_rules.read(table, path),
            watch=tomlfile.one_of(table, "watch", WATCH_MODES) or "report",
            idle_minutes=idle_minutes(table.get("idle-limit"), "idle-limit"),
            network=network.read(table.get("network", {}), path),
        )
    except UsageError as error:
        raise Error(f"in {path}, {error.summary}", fix=error.fix) from error


def idle_minutes(given: float | None, name: str) -> float | None:
    """Returns the idle limit, or raises UsageError for the setting `name` if it is not one."""
    if given is not None and not is_idle_limit(given):
        raise UsageError(f"{name} cannot be {given:g}.", fix="give a number of minutes above 0.")
    return given


def _bind(text: str) -> Bind:
    if not text.startswith(("/", "~", "$")):
        raise UsageError(f"{text!r} is not a full path.", fix="start it with / or a $VARIABLE.")
    if "$" in binds.VARIABLE.sub("", text):
        raise UsageError(
            f"{text!r} has more than plain variables.", fix="for shell code, use bind-command."
        )
    return binds.parse(text)
