"""Tells whether two starts of a program are the same run.

A fingerprint holds only digests. Where it cannot tell, it says that the runs differ: starting
afresh costs time, but resuming another run gives wrong results.
"""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Iterable, NamedTuple

from tfcontainer.node import requeue, sources
from tfcontainer.node.labels import LABELS_FILE
from tfcontainer.node.probes.files import read_text
from tfcontainer.training import process

_ARRAY_INDICES = (
    "SLURM_ARRAY_TASK_ID",
    "PBS_ARRAY_INDEX",
    "PBS_ARRAYID",
    "LSB_JOBINDEX",
    "SGE_TASK_ID",
)
_DIFFERS_BY_JOB = re.compile(
    r"(SLURM|PBS_|LS[BF]?_|SGE_|OMPI_|PMI|TFCONTAINER_|APPTAINER|SINGULARITY|SSH_|XDG_).*"
    r"|.*(_THREADS|TMPDIR|_VISIBLE_DEVICES)"
    r"|TF_CONFIG|HOSTNAME|HOST|JOB_ID|NCPUS|NSLOTS|OLDPWD|PWD|PATH|DISPLAY|TERM|SHLVL|TMP|TEMP|_"
)
_QUOTED_NAME = re.compile(r"""["'](\w+)["']""")
_EXPANDED_NAME = re.compile(r"(?:\$\{?|env:)(\w+)")
_CHANGING = "changed since the program started"


class Fingerprint(NamedTuple):
    arguments: list[str]
    parts: dict[str, str]
    """The variables, the image and the like, by the words that name them in the log."""
    files: dict[str, str]
    """Sources and settings files, by their paths from the working folder."""


class Run:
    """This start of the program."""

    def __init__(self) -> None:
        self.folder = os.getcwd()
        self._started = process.start_time()
        command = list(sys.argv)
        if command[0] == "-c":  # Python leaves the program out of sys.argv
            command.append(read_text("/proc/self/cmdline"))
        passed = _variables(requeue.passed_variables(), is_passed=True)
        named = [*command, *passed.values(), *sorted(process.read_files)]
        found = sources.find(self.folder, named, ":".join(sys.path))
        contents = {
            path: sources.read(path) or b""
            for path in found.files
            if path not in process.written_files
        }
        texts = {
            path: os.fsdecode(content)
            for path, content in contents.items()
            if found.files[path] is not sources.Kind.OTHER
        }
        self._text = "\n".join([*named, *texts.values()])
        names = _EXPANDED_NAME.findall(self._text)
        for code in [*command, *(texts[path] for path in texts if path.endswith(".py"))]:
            names += _QUOTED_NAME.findall(code)
        variables = {**_variables(names, is_passed=False), **passed}
        files = {}
        for path, content in contents.items():
            if path in texts or os.path.basename(path) in self._text:
                is_settled = _changed_at(path) < self._started
                files[self._relative(path)] = _digest(content) if is_settled else _CHANGING
        parts = {f"the variable {name}": value for name, value in variables.items()}
        parts["the job's command"] = requeue.command_digest()
        parts["the array's index"] = repr([os.environ.get(name) for name in _ARRAY_INDICES])
        parts["the image"] = _image()
        self.fingerprint = Fingerprint(
            [digest(word) for word in command],
            {name: digest(value) for name, value in parts.items()},
            files,
        )

    def outputs(self) -> list[str]:
        """Returns the files that the program has written, which say nothing of what run it is."""
        return sorted(map(self._relative, set(process.written_files)))

    def differences(self, other: Fingerprint, outputs: Iterable[str], ended: float) -> list[str]:
        """Names what differs from an earlier run, which wrote `outputs` and last saved at `ended`.

        A file that only one of them has may be any job's output. It counts if the program names
        it, unless it appeared while the other ran.
        """
        own = self.fingerprint
        names = [] if own.arguments == other.arguments else ["the command"]
        for name in sorted({*own.parts, *other.parts}):
            if own.parts.get(name) != other.parts.get(name):
                names.append(name)
        for path in sorted({*own.files, *other.files} - {*outputs, *self.outputs()}):
            absolute = os.path.join(self.folder, path)
            if path in own.files and path in other.files:
                differs = own.files[path] != other.files[path]
            elif path in own.files:
                differs = self._names(path) and ended < _changed_at(absolute) < self._started
            else:
                differs = self._names(path) and not os.path.exists(absolute)
            if differs:
                names.append(path)
        return names

    def _names(self, path: str) -> bool:
        """Whether the command or a source names this file, or imports it."""
        if path.endswith(".py"):
            return bool(re.search(rf"\bimport .*\b{re.escape(Path(path).stem)}\b", self._text))
        return path in self._text

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self.folder)


def digest(text: str) -> str:
    return _digest(text.encode(errors="backslashreplace"))


def _digest(content: bytes) -> str:
    return sources.digest(content)[:16]


def _variables(names: Iterable[str], *, is_passed: bool) -> dict[str, str]:
    """Returns those of the variables that are set, but for any that differ between all jobs."""
    job = os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID")
    variables = {}
    for name in set(names) & set(os.environ):
        value = os.environ[name]
        if is_passed:
            counts = not name.startswith("TFCONTAINER_")
        else:
            is_scratch = job and value.startswith("/") and job in re.split(r"[/_-]", value)
            counts = not (is_scratch or _DIFFERS_BY_JOB.fullmatch(name))
        if counts:
            variables[name] = value
    return variables


def _changed_at(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


def _image() -> str:
    """Our labels hold a digest of all the image's files. Others' hold the time of its build."""
    labels = read_text(f"/opt/tf/{LABELS_FILE}") or read_text("/.singularity.d/labels.json")
    libraries = (sys.modules.get(name) for name in ("tensorflow", "numpy"))
    return repr([labels, *(getattr(library, "__version__", "") for library in libraries)])
