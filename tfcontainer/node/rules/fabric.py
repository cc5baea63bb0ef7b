"""Whether NCCL will use the fast network between a job's nodes.

A job runs without that network, so these are warnings.
"""

from __future__ import annotations

from typing import Iterator, Mapping, NamedTuple

from tfcontainer.diagnosis.causes import USE_ANOTHER_NODE, Cause, Setting
from tfcontainer.diagnosis.findings import Finding, warning
from tfcontainer.node.facts import Fabric, Facts, Port

ENOUGH_LOCKED_KIB = 1 << 20
"""NCCL locks megabytes for each of its many connections. An image's adapt.sh has the same limit."""
_KINDS_THAT_NEED_NO_PLUGIN = ("InfiniBand", "RoCE")


class _Obstacle(NamedTuple):
    evidence: str
    fix: str


def findings(facts: Facts, setting: Setting) -> Iterator[Finding]:
    fabric, env = facts.fabric, facts.host.environment
    if not fabric or not fabric.ports or not facts.has_several_nodes:
        return
    active = [port for port in fabric.ports if port.is_active]
    if not active:
        # An Ethernet adapter's spare port is often left unplugged.
        down = [port for port in fabric.ports if port.kind == "InfiniBand"]
        if down:
            evidence = f"No port is active: {', '.join(map(str, down))}."
            yield _sockets_finding(down, evidence, setting.fill(USE_ANOTHER_NODE))
        return
    limit = fabric.locked_memory_kib
    if limit is not None and limit < ENOUGH_LOCKED_KIB:
        effect = "NCCL uses plain sockets" if _is_infiniband_disabled(env) else "NCCL may fail"
        summary = f"The limit on locked memory is too low for {active[0].kind}, so {effect}."
        yield warning(Cause.MEMLOCK_TOO_LOW, f"ulimit -l is {limit} KiB.", summary=summary)
        return
    obstacle = _obstacle(fabric, active, env)
    if obstacle:
        yield _sockets_finding(active, obstacle.evidence, obstacle.fix)
    elif fabric.plugin and fabric.plugin.error:
        summary = "NCCL's network plugin does not load, so NCCL goes on without it."
        yield warning(Cause.NCCL_PLUGIN_UNUSABLE, fabric.plugin.error, summary=summary)


def _sockets_finding(ports: list[Port], evidence: str, fix: str) -> Finding:
    summary = f"NCCL will use plain sockets between nodes, though this one has {ports[0].kind}."
    return warning(Cause.NCCL_SLOW_TRANSPORT, evidence, summary=summary, fix=fix)


def _obstacle(fabric: Fabric, active: list[Port], env: Mapping[str, str]) -> _Obstacle | None:
    """Returns what keeps NCCL off these ports. It tries a plugin, then libibverbs, then sockets."""
    if env.get("NCCL_NET", "").lower() == "socket":
        return _Obstacle(f"NCCL_NET is {env['NCCL_NET']}.", "unset NCCL_NET")
    if fabric.plugin and not fabric.plugin.error:
        return None
    ports = [port for port in active if port.kind in _KINDS_THAT_NEED_NO_PLUGIN]
    if not ports:
        plugin_error = fabric.plugin.error if fabric.plugin else None
        return _Obstacle(
            plugin_error or "There is no libnccl-net.so.",
            "Ask support for the site's NCCL plugin, and put it and what it needs on "
            "LD_LIBRARY_PATH. A site profile can do so for every job.",
        )
    if _is_infiniband_disabled(env):
        return _Obstacle(f"NCCL_IB_DISABLE is {env['NCCL_IB_DISABLE']}.", "unset NCCL_IB_DISABLE")
    if fabric.verbs and fabric.verbs.error:
        return _Obstacle(
            fabric.verbs.error,
            "Install rdma-core, as from conda-forge. A newly built image has it.",
        )
    if fabric.opened is not None:
        ports = [port for port in ports if port.device in fabric.opened]
        if not ports:
            return _Obstacle(
                "libibverbs opens none of the adapters.",
                "Check that /dev/infiniband exists, and that you may open its files. If the "
                "container has a /dev of its own, add: --bind /dev/infiniband",
            )
    setting = env.get("NCCL_IB_HCA")
    if setting and not any(nccl_setting_allows(setting, p.device, p.number) for p in ports):
        return _Obstacle(
            f"NCCL_IB_HCA is {setting}; there are {', '.join(map(str, ports))}.",
            "Name one of those in NCCL_IB_HCA, or unset it.",
        )
    return None


def _is_infiniband_disabled(env: Mapping[str, str]) -> bool:
    return env.get("NCCL_IB_DISABLE", "").strip("0") != ""


def nccl_setting_allows(setting: str, name: str, port: str = "") -> bool:
    """Whether NCCL_SOCKET_IFNAME or NCCL_IB_HCA lets NCCL use an interface or an adapter's port.

    Each is a list of PREFIX[:PORT]. A leading ^ excludes them, and a = makes them whole names.
    """
    listed = setting.lstrip("^")
    is_named = False
    for item in listed.lstrip("=").split(","):
        prefix, wanted_port = [*item.split(":"), ""][:2]
        has_name = name == prefix if listed.startswith("=") else name.startswith(prefix)
        has_port = not port or wanted_port in ("", port)
        if has_name and has_port:
            is_named = True
    return not is_named if setting.startswith("^") else is_named
