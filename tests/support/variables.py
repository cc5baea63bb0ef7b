"""A project that sets variables in each way that conda has."""

import json

from tests.support import packages

PRINT = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
ONE_LINE = """a'b  "c" (d) \\f,g;* #é \\"""
LINES = f"{ONE_LINE}\n$(echo e) `echo f` $HOME\r\n\tsecond\n"
EXPECTED = {
    "FROM_THE_FILE": "1",
    "FILES_TEXT": ONE_LINE,
    "PACKAGES_TEXT": LINES,
    "PACKAGES_LINE": "$HOME `echo g` ${h}",
    "ACTIVATED": "/opt/tf/share",
    "ACTIVATED_TEXT": LINES,
    "ACTIVATIONS": "x",
    "IN_BOTH": "the user's",
}

_UNRULY_SCRIPT = """
set -eu
echo "to the output"; echo "to the errors" >&2; cat; cd /; false
export IN_BOTH=script ACTIVATIONS=${ACTIVATIONS-}x SSL_CERT_FILE=/absent
"""
_SCRIPT = """
[[ -d $CONDA_PREFIX/bin ]] && export ACTIVATED=$CONDA_PREFIX/share
export PATH=$CONDA_PREFIX/more:$PATH LD_LIBRARY_PATH=$CONDA_PREFIX/more$UNSET
export ACTIVATED_TEXT=$PACKAGES_TEXT
"""


def write_project(folder, toy_stack):
    """Writes env.yml, and the channel of its one package."""
    fixed = {"PACKAGES_TEXT": LINES, "IN_BOTH": "package", "CUDA_VISIBLE_DEVICES": "0"}
    fixed["PACKAGES_LINE"] = EXPECTED["PACKAGES_LINE"]
    files = {
        "etc/conda/activate.d/a.sh": _UNRULY_SCRIPT,
        "etc/conda/activate.d/b.sh": _SCRIPT,
        "etc/conda/env_vars.d/labtool.json": json.dumps(fixed),
        "share/labtool": "labtool",
    }
    packages.channel(folder / "lab", "labtool", files)
    environment = {
        "channels": [toy_stack.with_name("channel").as_uri()],
        "dependencies": [f"{folder.as_uri()}/lab::labtool"],
        "variables": {"FROM_THE_FILE": "1", "FILES_TEXT": ONE_LINE, "IN_BOTH": "the user's"},
    }
    (folder / "env.yml").write_text(json.dumps(environment))
