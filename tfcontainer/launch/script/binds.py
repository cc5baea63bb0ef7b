"""The lines that add binds to `options`, the array of the runtime's arguments."""

from collections.abc import Iterable
from pathlib import Path

from tfcontainer.host.bash import Lines, array, function, quote
from tfcontainer.launch.binds import IMAGE_FOLDERS, VARIABLE, Bind

ADD_BIND = "add_bind"
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_HOST_FOLDERS = Path(__file__).with_name("host_folders.sh").read_text("utf-8").splitlines()[1:]


def required(bind: Bind) -> Lines:
    """Returns the lines that add a bind, without which the job fails."""
    checks = [
        f"[[ -n ${{{name}-}} ]] || "
        + _fail(f"--bind needs {name}, which is not set in the job. [bind-source-missing]")
        for name in bind.variables
    ]
    return [*checks, adding(bind)]


def if_there(bind: Bind) -> str:
    """Returns the line that adds a bind, or skips it on a node that lacks its source."""
    if not bind.has_variables:
        return f"[[ ! -e {quote(bind.source)} ]] || {adding(bind)}"
    unset = " || ".join(f"-z ${{{name}-}}" for name in bind.variables)
    return f"[[ {unset} || ! -e {_expanded(bind.source)} ]] || {adding(bind)}"


def adding(bind: Bind) -> str:
    """Returns the command that adds a bind, unchecked."""
    if not bind.has_variables:
        return f"options+=({array(bind.arguments())})"
    mode = " ro" if bind.read_only else ""
    return f"{ADD_BIND} {_expanded(bind.source)} {_expanded(bind.destination)}{mode}"


def _expanded(path: str) -> str:
    """Returns one bash word, in which variables are expanded and all else stays text."""
    # split() gives text, a bare name, a name in braces, and text again.
    text, *rest = VARIABLE.split(path)
    word = quote(text) if text else ""
    for bare, braced, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        word += f'"${bare or braced}"'
        word += quote(text) if text else ""
    return word


def _fail(reason: str) -> str:
    """Returns a command that exits with 255, as the runtime does for a bind that fails."""
    return f'{{ echo "error: {reason}" >&2; exit 255; }}'


def definitions(binds: Iterable[Bind]) -> Lines:
    """Defines the bash functions that bind the node's folders, and any that these binds need."""
    if any(bind.has_variables for bind in binds):
        return [*_HOST_FOLDERS, "", *_add_bind()]
    return list(_HOST_FOLDERS)


def _add_bind() -> Lines:
    """Defines the bash function that checks and adds a bind whose paths only the job knows."""
    missing = "cannot bind $source, which does not exist. [bind-source-missing]"
    hiding = "the host's $source would hide the image's own $target. [container-start-failed]"
    return [
        "# Takes SOURCE TARGET [ro].",
        *function(
            ADD_BIND,
            "local source=$1 target=$2",
            "[[ $source == /* ]] || source=$PWD/$source",
            "[[ $target == /* ]] || target=$PWD/$target",
            f"[[ -e $source ]] || {_fail(missing)}",
            'if [[ $source == "$target" && $(readlink -f "$source") != "${source%/}" ]]; then',
            "    # The container may see the link itself, which must lead somewhere.",
            f'    {ADD_BIND} "$(readlink -f "$source")" "$(readlink -f "$source")" "${{3-}}"',
            "fi",
            "case ${target%/}/ in",
            f"{' | '.join(folder.rstrip('/') + '/' for folder in IMAGE_FOLDERS)})",
            f"    {_fail(hiding)} ;;",
            "esac",
            'mount_option "$source" "$target" "${3-}"',
        ),
    ]


def certificates() -> Lines:
    """Returns the lines that bind the CA bundles that the usual variables name.

    In the system's folders an image has its own, which lack a site's authority.
    """
    values = " ".join(f'"${{{name}-}}"' for name in CERTIFICATE_VARIABLES)
    is_new = '" ${options[*]} " != *":$tfc_file:"*'
    return [
        f"for tfc_bundle in {values}; do",
        "    [[ -f $tfc_bundle ]] || continue",
        '    for tfc_file in "$tfc_bundle" "$(readlink -f "$tfc_bundle")"; do',
        f"        if [[ $tfc_file =~ ^/(etc|usr|lib|lib64)/ && {is_new} ]]; then",
        '            mount_option "$tfc_file" "$tfc_file" ro',
        "        fi",
        "    done",
        "done",
    ]
