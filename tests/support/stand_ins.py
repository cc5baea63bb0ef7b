"""Runs a job script and its conversion with a stand-in for every program, and compares the work.

It knows nothing of how `convert` reads a script: bash runs both, and each stand-in records its
program, its arguments and its folder.
"""

import re
import shlex
from collections import Counter
from typing import NamedTuple

from tests.support.commands import run

LAUNCHER, IMAGE = "tfcontainer", "/i/tf.sif"

_STAND_INS = r"""
record() {
    local IFS=$'\x1f' && local words="$*"
    printf '%s\x1f%s\x1f%s\n' "${BASH_LINENO[1]}" "$FOLDER" "${words//$'\n'/;}" >>calls
}
command_not_found_handle() { record "$@"; }
source() { record source "$@"; }
.() { record source "$@"; }
exec() { record exec "$@"; }
ls() { record ls "$@"; echo 1; }  # so that a loop over its output runs
seq() { record seq "$@"; echo 1; }
sleep() { record sleep "$@"; ((++SLEPT < 50)) || exit; }  # it may wait for a stand-in
kill() { record kill "$@"; }
cd() { FOLDER=$FOLDER/${1-}; }
pushd() { cd "$@"; }
popd() { cd -; }
FOLDER=. SLEPT=0 PATH=/no-programs
"""
_RUN = re.compile(rf"{LAUNCHER} run ((?:--\w+ \S+ )*){IMAGE} -- ")
_PYTHON = re.compile(r"(?<![^ ;])(\S*/)?python(3[\d.]*)?(?![^ ;])")
_OLD_WAY_IN = re.compile(
    r"\b((micro)?mamba|conda|uv|poetry|pyenv)( -n \S+| --offline)* (run|exec)"
    r"( -n \S+| --no-capture-output)* (?=python)"
)
_SET_UP = re.compile(
    r"(source (\S*/)?((de)?activate|conda\.sh)|(conda|(micro)?mamba) (de)?activate|deactivate"
    r"|conda (shell\.bash hook|info|list|env list)|which (python|pip|conda|nvcc)\S*|nvcc --version"
    r"|workon|virtualenv|python -m (venv|virtualenv))( .*)?"
)
_MODULES = re.compile(r"(?:module (?:load|add)|ml(?: load)?) (.*)")
_IN_EVERY_IMAGE = re.compile(
    r"(\w+/)*(python|(ana|mini)conda|cuda|cudatoolkit|cudnn|nccl|(py-)?(tensorflow|tensorboard|numpy|pip))"
    r"(\d*|-gpu)([-/].*)?",
    re.IGNORECASE,
)


class Call(NamedTuple):
    statement: int
    folder: str
    command: str


def calls(script, folder, start=run):
    """What the script runs. `start` runs bash in `folder`."""
    paths = set()
    while True:
        # A program that is named by its path is first seen to be missing, and then stood in for.
        by_path = "".join(f'{path}() {{ record {shlex.quote(path)} "$@"; }}\n' for path in paths)
        (folder / "stand-ins").write_text(_STAND_INS + by_path)
        (folder / "job").write_text(script, errors="surrogateescape")
        (folder / "calls").write_text("")
        settings = {"BASH_ENV": "./stand-ins", "HOME": "/home/me", "LC_ALL": "C"}
        errors = start("/bin/bash", "job", cwd=folder, env=settings, status=None).stderr
        missing = set(re.findall(r"line \d+: ([\w./+-]*/[\w.+-]+): No such file", errors))
        if missing <= paths:
            break
        paths |= missing
    statements = _statements(script)
    rows = (
        row.split("\x1f") for row in (folder / "calls").read_bytes().decode("latin-1").split("\n")
    )
    return [Call(statements[int(row[0])], row[1], " ".join(row[2:])) for row in rows if row[1:]]


def _statements(script):
    """For each line, the number of its statement. A continued line has that of the one before."""
    numbers = [0, 1]
    for line in script.split("\n"):
        numbers.append(numbers[-1] + (not line.endswith("\\")))
    return numbers


def differences(script, conversion, tensorflow, folder, start=run):
    """The work that only one of the two scripts does, and that is not marked CHECK."""
    converted = re.sub(r"(?m)^[ \t]*# tfcontainer: .*\n", "", conversion.script)
    before, after = calls(script, folder, start), calls(converted, folder, start)
    old, new = _work(before, tensorflow), _work(after, tensorflow)
    found = [("lost", call) for call in old - new] + [("added", call) for call in new - old]
    for call in after:
        if conversion.in_image and _runs_python(call.command) and not _RUN.search(call.command):
            found.append(("on the host", call))
    statements = _statements(script)
    to_check = {statements[note.line] for note in conversion.notes if note.needs_checking}
    return [(what, call) for what, call in found if call.statement not in to_check]


def _runs_python(command):
    program = command.partition(" ")[0]
    return _PYTHON.search(command) and program not in (
        "module",
        "ml",
        "cp",
        "ls",
        "mkdir",
        "source",
    )


def _work(calls, tensorflow):
    """Counts the calls, but for the set-up that the image replaces and the way into Python."""
    work = Counter()
    for call in calls:
        command = _PYTHON.sub("python", _OLD_WAY_IN.sub("", _RUN.sub("", call.command)))
        command = re.sub(r"\bpython (?=\S*/\S+\.py\b)", "", command)
        if modules := _MODULES.fullmatch(call.command):
            for name in modules[1].split():
                if not _IN_EVERY_IMAGE.fullmatch(name) or _is_other_release(name, tensorflow):
                    work[call._replace(command=f"module {name}")] += 1
        elif not _SET_UP.fullmatch(command) or _is_other_release(command, tensorflow):
            work[call._replace(command=command)] += 1
    return work


def _is_other_release(name, tensorflow):
    release = re.search(r"tensorflow.*?(?<![\d.])([012]\.\d+)", name, re.IGNORECASE)
    return release and not tensorflow.startswith(f"{release[1]}.")
