"""Asks Slurm which nodes a job could be given, and reads and writes host lists."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tfcontainer.host.errors import Error, UsageError
from tfcontainer.slurm import client, layout
from tfcontainer.slurm.queries import SEPARATOR, NoAnswer
from tfcontainer.slurm.request import ResourceRequest
from tfcontainer.slurm.site_rules import SiteRules

_COLUMNS = ("%N", "%P", "%a", "%T", "%G", "%f", "%E")
# A star marks a node that does not respond. One that is only powered off is started for a job.
_OUT_OF_SERVICE = re.compile(r"^(down|drain|fail|future|inval|unknown)|\*")
_MIG_TYPE = re.compile(r"\dg\.\d+gb")


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    gpus: Mapping[str, int]
    """A count for each type. The empty type is that of GPUs which the site has given none."""
    features: frozenset[str] = frozenset()
    is_idle: bool = False
    out_of_service: str | None = None
    """Why no job can start there now."""
    in_default_partition: bool = False

    @property
    def kind(self) -> tuple[str, ...]:
        """Its types of GPU. A site that gives them none tells its nodes apart by features."""
        types = sorted(filter(None, self.gpus))
        return tuple(types or [self.partition, *sorted(self.features)])

    def usable_at_once(self, kind: str) -> int:
        """Returns how many of its GPUs of this type one process can use.

        Of MIG instances, it can use only one.
        """
        counts = {name: count for name, count in self.gpus.items() if kind in ("", name)}
        return 1 if any(map(_MIG_TYPE.search, counts)) else max(sum(counts.values()), 1)


def fitting(request: ResourceRequest, rules: SiteRules) -> list[Node]:
    """Returns the nodes of the request's partitions that have its type of GPU and features."""
    asked = request.directives
    listed = _listed(request.clusters)
    names = sorted({node.partition for node in listed if node.in_default_partition})
    if "partition" in asked:
        names = asked["partition"].split(",")
    if unknown := set(names) - {node.partition for node in listed}:
        raise UsageError(
            f"there is no partition {min(unknown)!r}.", fix=_suggest_partitions(listed)
        )
    # A node that is in several of them is taken where it can start a job.
    nodes = [node for node in listed if node.partition in names]
    by_name = {n.name: n for n in sorted(nodes, key=lambda node: not node.out_of_service)}
    wanted = set(_expand(asked["nodelist"]) if "nodelist" in asked else by_name)
    wanted -= set(_expand(asked.get("exclude", "")))
    needs_gpus = request.shape.gpus_per_task > 0 and rules.gpu.request != "partition"
    matching = [
        node
        for node in by_name.values()
        if node.name in wanted
        and _has_features(node, asked.get("constraint", ""))
        and (not needs_gpus or (node.gpus and gpu_type(request) in ("", *node.gpus)))
    ]
    if not matching:
        what = f"{gpu_type(request)} GPUs".strip() if needs_gpus else "nodes"
        where = f"the partition {','.join(names)}" if names else "the default partition"
        raise Error(f"{where} has no {what} that fit the options.", fix=_suggest_partitions(listed))
    return sorted(matching, key=lambda node: _natural_order(node.name))


def gpu_type(request: ResourceRequest) -> str:
    """Returns the type of GPU that is asked for, as the site names it. Empty if any will do."""
    return next(iter(layout.gpus_asked(request.directives)), "")


def hostlist(names: Iterable[str]) -> str:
    """Returns the names as --exclude takes them, such as gpu[01-03,07]."""
    plain = ",".join(sorted(names, key=_natural_order))
    if not plain:
        return ""
    result = client.run("scontrol", "show", "hostlistsorted", plain)
    words = result.output.split()
    return words[0] if len(words) == 1 and not result.status else plain


def _listed(cluster: str | None) -> list[Node]:
    """Returns each node of each partition."""
    if cluster and "," in cluster:
        raise UsageError("nodes are listed for one cluster at a time.", fix="name only one.")
    query = ["--noheader", "--all", "--Node", f"--format={SEPARATOR.join(_COLUMNS)}"]
    result = client.run("sinfo", *client.on_clusters(cluster), *query)
    if result is client.NOT_INSTALLED:
        raise Error(
            "sinfo is not on PATH, so there is no Slurm to ask for its nodes.",
            fix="use the cluster's login node, or check this machine with 'tfcontainer run'.",
        )
    if result.status:
        raise NoAnswer.of("Slurm does not list its nodes.", result.output)
    rows = (line.split(SEPARATOR) for line in result.output.split("\n"))
    return [_node(row) for row in rows if len(row) == len(_COLUMNS)]


def _node(row: list[str]) -> Node:
    name, partition, availability, state, resources, features, reason = row
    is_default = partition.endswith("*")
    partition, out_of_service = partition.removesuffix("*"), None
    if _OUT_OF_SERVICE.search(state):
        out_of_service = state.replace("*", ", not responding")
        if reason != "none":
            out_of_service += f" ({reason})"
    elif availability != "up":
        out_of_service = f"the partition {partition} is {availability}"
    has = frozenset(features.split(",")) - {"(null)"}
    return Node(name, partition, _gpus(resources), has, state == "idle", out_of_service, is_default)


def _gpus(resources: str) -> dict[str, int]:
    """Counts the GPUs of each type in a text such as gpu:a100:4(S:0,1),shard:32."""
    counts = layout.gpus_asked({"gres": re.sub(r"\([^)]*\)|:no_consume\b", "", resources)})
    return {kind: count for kind, count in counts.items() if count}


def _has_features(node: Node, constraint: str) -> bool:
    """Whether the node meets a --constraint.

    Only lists with & alone or | alone are judged here. sbatch judges the others node by node.
    """
    if not constraint or re.search(r"[][()*]|&.*\||\|.*&", constraint):
        return True
    has = (feature in node.features for feature in re.split("[&,|]", constraint))
    return any(has) if "|" in constraint else all(has)


def _suggest_partitions(listed: list[Node]) -> str:
    """Returns a fix that lists the partitions with GPUs."""
    types: dict[str, set[str]] = {}
    for node in listed:
        if node.gpus:
            types.setdefault(node.partition, set()).update(kind or "gpu" for kind in node.gpus)
    if not types:
        return "Slurm lists no GPUs. If the site gives them by partition, say so in its profile."
    offers = (f"{name} ({', '.join(sorted(kinds))})" for name, kinds in sorted(types.items()))
    return f"give a --partition that has GPUs: {'; '.join(offers)}."


def _expand(text: str) -> list[str]:
    """Returns the names in a host list such as gpu[01-03,07]."""
    if not text:
        return []
    result = client.run("scontrol", "show", "hostnames", text)
    if result.status or "Invalid hostlist" in result.output:
        raise UsageError(f"{text!r} is not a list of nodes.", fix="write it as in gpu[01-03,07]")
    return result.output.split()


def _natural_order(name: str) -> list[str]:
    """Returns a sort key that puts node9 before node10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
