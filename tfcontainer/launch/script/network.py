"""The lines that prepare a GPU job for the network between nodes."""

from tfcontainer.host.bash import Lines, quote
from tfcontainer.launch.network import Network
from tfcontainer.launch.script import binds


def settings(network: Network) -> Lines:
    """Returns the lines for the site's NCCL libraries and variables. The user's own win."""
    lines = [binds.if_there(library) for library in network.libraries]
    for name, value in network.variables.items():
        lines.append(f"[[ ${{{name}+set}} ]] || export {name}={quote(value)}")
    if network.interface:
        # NCCL fails if it is told of an interface that this node lacks.
        leave_alone = f"${{NCCL_SOCKET_IFNAME+set}} || -z {_address(network.interface)}"
        lines.append(f"[[ {leave_alone} ]] || export NCCL_SOCKET_IFNAME='={network.interface}'")
    return lines


def workers_host(network: Network) -> tuple[Lines, str]:
    """Returns lines to run first, and a bash word for where other workers reach this node."""
    if not network.interface:
        return [], "$(uname -n)"
    lacking = f"warning: $host has no address on {network.interface}. [nccl-wrong-interface]"
    lines = [
        f"host={_address(network.interface)}",
        f'[[ $host ]] || {{ host=$(uname -n); echo "{lacking}" >&2; }}',
    ]
    return lines, "$host"


def _address(interface: str) -> str:
    """Returns a bash word for the interface's first IPv4 address, empty if it has none."""
    listing = f"PATH=$PATH:/usr/sbin:/sbin ip -4 -o address show dev {interface} 2>/dev/null"
    return f"$({listing} | sed -n '1s/.* inet \\([0-9.]*\\).*/\\1/p')"
