"""A site profile says, in TOML, how one cluster wants to be used."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfcontainer import paths, tomlfile
from tfcontainer.errors import Error, UsageError
from tfcontainer.job import directives
from tfcontainer.job.binds import Bind

FORMAT = 1
_KEYS = {
    "format": int,
    "runtime": str,
    "arch": str,
    "setup": list,
    "binds": list,
    "bind-command": str,
    "required": list,
    "defaults": dict,
    "gpu": dict,
}
_GPU_KEYS = {"request": str, "type": str, "default-type": str, "names": dict, "defaults": dict}
_REQUESTS = ("gpus", "gpus-per-node", "gres", "partition")
_TYPES = ("inline", "constraint", "partition")


@dataclass(frozen=True)
class GpuRules:
    request: str | None = None
    """The option that asks for GPUs. None leaves it as the user wrote it."""
    type: str = "inline"
    """Where their type goes."""
    default_type: str = ""
    names: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)

    def name(self, kind: str) -> str:
        """What the site calls a type of GPU."""
        kind = kind or self.default_type
        return self.names.get(tomlfile.plain(kind), kind)


@dataclass(frozen=True)
class Site:
    name: str = "generic"
    runtime: str | None = None
    arch: str | None = None
    """Of the compute nodes, where it is not the login node's."""
    setup: tuple[str, ...] = ()
    binds: tuple[Bind, ...] = ()
    bind_command: str | None = None
    required: tuple[str, ...] = ()
    defaults: Mapping[str, str] = field(default_factory=dict)
    gpu: GpuRules = field(default_factory=GpuRules)
    path: Path | None = None

    def sets(self, name: str, value: str) -> bool:
        """Whether a job's directive is one that this profile gives."""
        is_type = name == self.gpu.type and value in (self.gpu.name(""), *self.gpu.names.values())
        return is_type or value in (self.defaults.get(name), self.gpu.defaults.get(name))


def find(choice: str | None) -> Site:
    """By name or path. With neither: the environment's, else the user's, else the system's."""
    choice = choice or os.environ.get("TFCONTAINER_SITE")
    if not choice:
        defaults = [folder / "site.toml" for folder in paths.configuration()]
        return read(next(filter(os.path.exists, defaults), paths.SITES / "generic.toml"))
    if "/" in choice or choice.endswith(".toml"):
        return read(Path(os.path.expanduser(choice)))
    folders = [*(folder / "sites" for folder in paths.configuration()), paths.SITES]
    known = {path.stem.lower(): path for folder in folders[::-1] for path in folder.glob("*.toml")}
    if choice.lower() not in known:
        nearest = difflib.get_close_matches(choice.lower(), known) or sorted(known)
        raise UsageError(
            f"there is no site profile {choice!r}.",
            fix=f"choose {' or '.join(nearest)}, or give the path of a profile.",
        )
    return read(known[choice.lower()])


def read(path: Path) -> Site:
    table = tomlfile.read(path, fix="correct the site profile, or name another with --site.")
    tomlfile.require_format(table, FORMAT, path)
    tomlfile.check_keys(table, _KEYS, path)
    tomlfile.check_keys(table.get("gpu", {}), _GPU_KEYS, path)
    try:
        return Site(
            name=path.stem,
            path=path,
            runtime=table.get("runtime"),
            arch=_one_of(table, "arch", ("x86_64", "aarch64", "ppc64le")),
            setup=tuple(table.get("setup", ())),
            binds=tuple(map(_bind, table.get("binds", ()))),
            bind_command=table.get("bind-command"),
            required=tuple(name.strip(" -").lower() for name in table.get("required", ())),
            defaults=_directives(table.get("defaults", {})),
            gpu=_gpu_rules(table.get("gpu", {})),
        )
    except UsageError as error:
        raise Error(f"in {path}, {error.summary}", fix=error.fix) from error


def _bind(text: str) -> Bind:
    if "$" in text or not text.startswith(("/", "~")):
        raise UsageError(f"{text!r} is not a full path.", fix="for variables, use bind-command.")
    return Bind.parse(text)


def _gpu_rules(table: dict[str, Any]) -> GpuRules:
    request = _one_of(table, "request", _REQUESTS)
    place = _one_of(table, "type", _TYPES) or ("partition" if request == "partition" else "inline")
    if (request, place) == ("partition", "inline"):
        raise UsageError("a request by partition has no inline type.", fix="remove the type.")
    names = {kind: str(name) for kind, name in table.get("names", {}).items()}
    for name in filter(None, [*names.values(), table.get("default-type")]):
        directives.check(*(("gpus", f"{name}:1") if place == "inline" else (place, name)))
    defaults = _directives(table.get("defaults", {}))
    return GpuRules(request, place, table.get("default-type", ""), names, defaults)


def _one_of(table: dict[str, Any], key: str, choices: Sequence[str]) -> str | None:
    if key not in table:
        return None
    if (value := str(table[key]).strip().lower()) not in choices:
        raise UsageError(f"{key} cannot be {value!r}.", fix=f"choose {' or '.join(choices)}.")
    return value


def _directives(table: dict[str, Any]) -> directives.Directives:
    for name, value in table.items():
        if value is False or not isinstance(value, str | int):
            raise UsageError(f"{name} has a wrong value.", fix="quote it; for a flag, write true.")
        is_request = name in directives.GPU_REQUESTS or (name == "gres" and "gpu" in str(value))
        if is_request and re.search(r"(^|:)0+(,|$)", str(value)):
            raise UsageError(f"{name} would put GPU jobs on the CPU.", fix="remove that default.")
    texts = {name: "" if value is True else str(value).strip() for name, value in table.items()}
    return {name: directives.check(name, text) for name, text in texts.items()}
