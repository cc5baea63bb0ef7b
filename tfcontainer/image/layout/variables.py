"""Has the image set the variables of the user's files and of conda's packages as it starts."""

import json
import shlex
from collections.abc import Mapping

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.image.formats.table import Entry
from tfcontainer.image.layout.tree import IN_PREFIX, OWN, PREFIX, Tree
from tfcontainer.packages.variables import why_not_settable

# Apptainer reads this after defaults.sh, and before it applies --env and reads adapt.sh.
_SCRIPT = f"{IN_PREFIX}etc/tfcontainer/variables.sh"
# Under --nv, Apptainer 1.5 puts the image's libraries on an LD_LIBRARY_PATH that nobody has set.
# They would then outrank those that a venv's TensorFlow brings with it.
_KEEP_LIBRARY_PATH = 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:-/.singularity.d/libs}"\n'


def lay_out(tree: Tree, users: Mapping[str, str]) -> dict[str, str]:
    """Adds the script that sets the variables. Returns the variables whose values are fixed."""
    variables = _settable({**_of_packages(tree), **users})
    lines = [f"export {name}={_quote(value)}\n" for name, value in variables.items()]
    if tree.has(f"{IN_PREFIX}etc/conda/activate.d"):
        lines.append(f'eval "$({PREFIX}/bin/bash {PREFIX}/etc/tfcontainer/activate.bash)"\n')
    lines.append(_KEEP_LIBRARY_PATH)
    tree.add(_SCRIPT, Entry.of("".join(lines).encode(), owner=OWN))
    return variables


def _of_packages(tree: Tree) -> dict[str, str]:
    variables = {}
    for path in tree.below(f"{IN_PREFIX}etc/conda/env_vars.d"):
        try:
            for name, value in json.loads(tree.files[tree.follow(path)].read()).items():
                variables[name] = str(value)
        except (ValueError, AttributeError, KeyError) as error:
            raise Error(
                f"/{path} of {tree.files[path].owner} is not a JSON object of variables.",
                fix="choose another version of that package.",
            ) from error
    return variables


def _settable(variables: Mapping[str, str]) -> dict[str, str]:
    settable = {}
    for name, value in sorted(variables.items()):
        if reason := why_not_settable(name, value):
            progress.note(f"{name!r} is not set in the image: {reason}.")
        else:
            settable[name] = value
    return settable


def _quote(value: str) -> str:
    """Quotes for Apptainer's built-in shell, which drops a carriage return before a newline."""
    return shlex.quote(value).replace("\r\n", "\r''\n")
