"""The lines that start a container, in a job's script and in a module's wrappers."""

import re

from tfcontainer.host import paths
from tfcontainer.host.bash import Lines, join, quote
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.job import Container
from tfcontainer.launch.script import binds, variables
from tfcontainer.launch.sites import Site
from tfcontainer.runtime import apptainer

_ENTRYPOINT = "/opt/tf/bin/tfcontainer-entrypoint"
GUEST = Bind(str(paths.PACKAGE), "/.tfcontainer/tfcontainer", read_only=True)
_PYTHONPATH_HOOK = Bind(
    str(paths.IMAGES / "rootfs/opt/tf/etc/tfcontainer/pythonpath"),
    "/.tfcontainer-pythonpath",
    read_only=True,
)
# The runtime covers an image's /tmp and /var/tmp in any case.
_LIST_OWN_PATHS = (
    "for path in /*/* /*/.[!.]*; do case $path in "
    "/bin/*|/dev/*|/etc/*|/lib/*|/proc/*|/sbin/*|/sys/*|/tmp/*|/var/tmp) ;; "
    '*) [ ! -e "$path" ] || printf "%s\\n" "$path" ;; esac; done'
)

INTRODUCTION = """echo "$(date '+%F %T') on $(uname -n), with $("$runtime" --version)" >&2"""

_FIND_MODULE = """\
# shellcheck source=/dev/null
for init in /etc/profile.d/{*lmod,modules}.sh {"${MODULESHOME-}",/usr/share/lmod/lmod}/init/bash; do
    if ! command -v module >/dev/null && [[ -r $init ]]; then source "$init"; fi
done"""


# $BASH_COMMAND would name a command inside the function `module`, so the line itself is read.
# In a trap, $LINENO is right only on the first line.
_ON_FAILURE = """\
trap 'sed -n "${LINENO}s/^/error: the set-up in the site profile failed at: /p" >&2 \\
    <<<"${BASH_EXECUTION_STRING:-$(<"$0")}"; exit 1' ERR"""


def setup(site: Site) -> Lines:
    """Returns the site's own lines. They go before `set -eu`, which breaks module systems."""
    if not site.setup:
        return []
    uses_modules = re.search(r"\b(module|ml)\b", "\n".join(site.setup))
    return [
        "# The site's set-up. A job does not always inherit `module`, or stop when it fails.",
        *([_FIND_MODULE] if uses_modules else []),
        *_ON_FAILURE.splitlines(),
        *site.setup,
        "trap - ERR",
    ]


def runtime(container: Container) -> Lines:
    """Returns the lines that set $runtime to Apptainer or Singularity, or fail."""
    names = [container.site.runtime] if container.site.runtime else list(apptainer.NAMES)
    candidates = list(names)
    if container.fallback_runtime:
        candidates.append(str(container.fallback_runtime))
    return [
        f"runtime=$({' || '.join(f'command -v {quote(name)}' for name in candidates)}) ||",
        _fail(f"this node has no {' or '.join(names)}. Fix: load its module first.", 127),
    ]


def options(container: Container) -> Lines:
    """Returns the lines that start the runtime's array `options`, with the site's binds."""
    site = container.site
    lines = [
        "# These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.",
        "unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}",
        f'options=({apptainer.NO_PRIVILEGES} --pwd "$(pwd -P)")',
        *map(binds.if_there, site.binds),
    ]
    if site.bind_command:
        lines += [
            f"binds=$({site.bind_command}) ||",
            _fail("the site's bind-command failed.", 1),
            "options+=(${binds:+--bind \"${binds//$'\\n'/,}\"})",
        ]
    if not container.own_image:
        lines += binds.required(GUEST)
    if container.has_watcher is False:  # then it lacks this hook too
        hook = _PYTHONPATH_HOOK
        lines += [
            f"if [[ ${{PYTHONPATH-}} && -e {quote(hook.source)} ]]; then",
            f"    {binds.adding(hook)}",
            f"    PYTHONPATH={hook.destination}:$PYTHONPATH  # puts the image's packages first",
            "fi",
        ]
    return lines


def host_folders(container: Container) -> Lines:
    """Returns the lines that show the node's files in the container. They follow other binds."""
    if not container.has_other_folders:
        return [*binds.certificates(), "bind_host_folders /opt/tf"]
    listing = join([str(container.image), "/bin/sh", "-c", _LIST_OWN_PATHS])
    bare = f'"$runtime" exec {apptainer.NO_PRIVILEGES} --contain --no-home --pwd /'
    unlisted = "warning: cannot list the image's folders, so it gets only those that you bind."
    return [
        *binds.certificates(),
        f"if tfc_listing=$({bare} {listing} </dev/null 2>/dev/null); then",
        '    mapfile -t tfc_paths <<<"$tfc_listing"',
        '    bind_host_folders "${tfc_paths[@]}"',
        "else",
        f'    echo "{unlisted}" >&2',
        "fi",
    ]


def start(container: Container, *, has_env: bool = False, nv: bool = False) -> str:
    """Returns the words that run, in the container, the command that follows them."""
    before = list(variables.UNPACK) if has_env else []
    if not container.own_image:
        before += ["/bin/sh", f"{GUEST.destination}/node/guest.sh"]
    elif has_env:
        before.append(_ENTRYPOINT)
    image = join([str(container.image), *before])
    action = "exec --nv" if nv else "exec"
    return f'"$runtime" {action} "${{options[@]}}" {image}'


def _fail(reason: str, status: int) -> str:
    text = f"error: {reason}"
    quoted = f'"{text}"' if re.fullmatch(r"[\w .:'/-]+", text) else quote(text)
    return f"    {{ echo {quoted} >&2; exit {status}; }}"
