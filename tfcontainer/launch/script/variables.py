"""The lines that carry --env into the container.

Every user of a node can read a process's arguments, and only its owner can read its environment. So
the values travel in one variable, as the arguments of an `export` that runs in the container.
"""

from collections.abc import Mapping

from tfcontainer.host.bash import Lines, quote
from tfcontainer.launch.script.binds import CERTIFICATE_VARIABLES
from tfcontainer.slurm import environment

# The runtime's prefixes get it past --cleanenv. Apptainer warns unless the two are equal.
_CARRIERS = ("APPTAINERENV_TFCONTAINER_ENV", "SINGULARITYENV_TFCONTAINER_ENV")

# Runtimes evaluate such a variable as if it were in double quotes, unless they are set not to.
# Octal escapes come through either way.
_PASS_ENV = r"""# Takes NAME VALUE. In a command line, other users could read the value.
pass_env() {
    local text=${2//\\/\\0134}
    text=${text//\'/\'\\0134\'\'} text=${text//\"/\\0042} text=${text//\$/\\0044}
    text=${text//\`/\\0140} text=${text//$'\n'/\\0012} text=${text//$'\r'/\\0015}
    tfc_env+=" $1='$text'"
}"""

_EXPORT = 'eval "export $(printf %b "${TFCONTAINER_ENV:?}")"'
UNPACK = ["/bin/sh", "-c", f'{_EXPORT}; unset TFCONTAINER_ENV {_CARRIERS[0]}; exec "$@"', "sh"]
"""In the container, these words set the variables and then run the command that follows them."""


def pack(env: Mapping[str, str | None]) -> Lines:
    """Returns the lines that read the values. They go first, as a site's set-up may change some."""
    if not env:
        return []
    lines = [*_PASS_ENV.splitlines(), "tfc_env="]
    aliases = []
    for name, value in env.items():
        if value is None:
            alias = environment.alias(name)
            aliases.append(alias)
            unset = f"error: --env needs {name}, which is not set. [variable-not-set]"
            fix = f"  Fix: export {name}. If sbatch has an --export, name {name} there too."
            lines.append(f"[[ ${{{alias}+1}}${{{name}+1}} ]] ||")
            lines.append(f'    {{ echo "{unset}" >&2; echo "{fix}" >&2; exit 1; }}')
            word = f'"${{{alias}-${name}}}"'
        else:
            word = quote(value)
        lines.append(f"pass_env {name} {word}")
        if name in CERTIFICATE_VARIABLES:
            lines.append(f"export {name}={word}  # to be bound")
    lines.append("export " + " ".join(f"{carrier}=$tfc_env" for carrier in _CARRIERS))
    lines.append(" ".join(["unset tfc_env", *aliases]))
    return lines
