"""How jobs use one site's network between nodes, as the [network] of its profile says."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfcontainer.host import tomlfile
from tfcontainer.host.errors import UsageError
from tfcontainer.launch.binds import Bind

_KEYS = {"interface": str, "plugin": str, "libraries": list, "variables": list}
_FOLDER = "/.tfcontainer-nccl"
"""In the container. node/task.sh puts it on the library path."""


@dataclass(frozen=True)
class Network:
    interface: str | None = None
    """The one by which workers reach each other."""
    libraries: tuple[Bind, ...] = ()
    """NCCL's plugin and what it needs. Whole folders would bring the host's glibc too."""
    variables: Mapping[str, str] = field(default_factory=dict)


def read(table: dict[str, Any], profile: Path) -> Network:
    """Reads a profile's [network]. Raises UsageError for a value that cannot be used."""
    tomlfile.check_keys(table, _KEYS, profile)
    interface = table.get("interface")
    if interface is not None and not re.fullmatch(r"\w[\w.-]{0,14}", interface, re.ASCII):
        raise UsageError(
            f"{interface!r} is not the name of an interface.",
            fix="give one whole name, as 'ip address' lists it on a GPU node, such as ib0.",
        )
    libraries = [_library(path, posixpath.basename(path)) for path in table.get("libraries", ())]
    if "plugin" in table:
        # Every version of NCCL looks for this name. NCCL_NET_PLUGIN takes a path only from 2.21.
        libraries.append(_library(table["plugin"], "libnccl-net.so"))
    variables = dict(map(_variable, table.get("variables", ())))
    return Network(interface, tuple(libraries), variables)


def _library(path: str, name: str) -> Bind:
    if not (path.startswith("/") and ".so" in posixpath.basename(path)) or "$" in path:
        raise UsageError(
            f"{path!r} is not the full path of a library.",
            fix="name the file itself, with no variables, as in /opt/nccl/lib/libnccl-net.so.",
        )
    return Bind(path, f"{_FOLDER}/{name}", read_only=True)


def _variable(setting: str) -> tuple[str, str]:
    match = re.fullmatch(r"([A-Za-z_]\w*)=([^\0]*)", setting, re.ASCII)
    if not match:
        raise UsageError(f"{setting!r} does not set a variable.", fix="write NAME=VALUE.")
    return match[1], match[2]
