"""Runs a job's script with a stand-in for the runtime, for tests of what it would start."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.commands import run

NO_NODE_FOLDERS = {"BASH_FUNC_timeout%%": "() { false; }"}
"""For speed: none of the node's folders seems usable."""


def runtimes_arguments(script, body='printf "%s\\0" "$@"'):
    """What the script passes to the runtime; or, with a `body`, the words which that prints."""
    with TemporaryDirectory() as folder:
        runtime = Path(folder, "apptainer")
        runtime.write_text(f"#!/bin/bash\n[[ $1 == exec ]] || exit 0\n{body}\n")
        runtime.chmod(0o755)
        env = NO_NODE_FOLDERS | {"PATH": f"{folder}:{os.environ['PATH']}"}
        return run("bash", input=script, env=env).stdout.split("\0")[:-1]
