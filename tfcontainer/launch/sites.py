"""A site profile says, in TOML, how one cluster wants to be used."""

import difflib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from tfcontainer.host import paths, tomlfile
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.launch import binds
from tfcontainer.launch.binds import Bind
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
_NETWORK_KEYS = {"interface": str, "plugin": str, "libraries": list, "variables": list}
_NCCL_FOLDER = "/.tfcontainer-nccl"  # in the container; node/task.sh puts it on the library path


@dataclass(frozen=True)
class Network:
    """How jobs use the network between nodes."""

    interface: str | None = None
    libraries: tuple[Bind, ...] = ()
    """NCCL's plugin and what it needs. Whole folders would bring the host's glibc too."""
    variables: tuple[str, ...] = ()
    """Each is NAME=VALUE."""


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
            network=_network(table.get("network", {}), path),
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


def _network(table: dict[str, Any], profile: Path) -> Network:
    tomlfile.check_keys(table, _NETWORK_KEYS, profile)
    interface = table.get("interface")
    if interface is not None and not re.fullmatch(r"\w[\w.-]{0,14}", interface, re.ASCII):
        raise UsageError(
            f"{interface!r} is not the name of an interface.",
            fix="give one whole name, as 'ip address' lists it on a GPU node, such as ib0.",
        )
    libraries = [_library(path, os.path.basename(path)) for path in table.get("libraries", ())]
    if "plugin" in table:
        # Every version of NCCL looks for this name. NCCL_NET_PLUGIN takes a path only from 2.21.
        libraries.append(_library(table["plugin"], "libnccl-net.so"))
    variables = tuple(table.get("variables", ()))
    for setting in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*=[^\0]*", setting, re.ASCII):
            raise UsageError(f"{setting!r} does not set a variable.", fix="write NAME=VALUE.")
    return Network(interface, tuple(libraries), variables)


def _library(path: str, name: str) -> Bind:
    if not (path.startswith("/") and ".so" in os.path.basename(path)) or "$" in path:
        raise UsageError(
            f"{path!r} is not the full path of a library.",
            fix="name the file itself, with no variables, as in /opt/nccl/lib/libnccl-net.so.",
        )
    return Bind(path, f"{_NCCL_FOLDER}/{name}", read_only=True)
