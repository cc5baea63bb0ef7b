"""Works out which Python a command will run, since that is the one to check.

Checking any other could stop a sound job. So where it cannot be told, the answer is the image's.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, pairwise, takewhile
from pathlib import Path

_IMAGES = "/opt/tf/bin/python"
_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PREFIXES = ("env", "exec", "export", "nice", "nohup", "time")
_OPERATORS = "();&|\n"


def python_of(command: Sequence[str], env: Mapping[str, str], folder: Path) -> str | None:
    """The Python that `command` runs in `folder`, if that is certain and is not the image's."""
    if "/" in command[0] and _PYTHON.fullmatch(Path(command[0]).name):
        return command[0]  # an earlier job may yet make it
    shell = _Shell(folder, env["PATH"].split(":") if "PATH" in env else [])
    commands = simple_commands(command)
    pythons = {shell.run(words, is_last=words is commands[-1]) for words in commands} - {None}
    python = pythons.pop() if len(pythons) == 1 else None
    return None if python == _IMAGES else python


def simple_commands(command: Sequence[str]) -> list[list[str]]:
    """The words of each command in `bash -c '...'`. Any other command stands for itself."""
    program, *arguments = command
    if Path(program).name in ("bash", "sh", "zsh"):
        for option, script in pairwise(arguments):
            if re.fullmatch(r"-[a-z]*c[a-z]*", option):
                return _split(script)
    return [list(command)]


def _split(script: str) -> list[list[str]]:
    lexer = shlex.shlex(script.replace("\\\n", ""), posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        groups = groupby(list(lexer), key=lambda word: bool(word) and not word.strip(_OPERATORS))
    except ValueError:  # an open quote, as in a here-document
        return []
    commands = (
        [_at_home(word) for word in takewhile(lambda word: not word.startswith("#"), words)]
        for is_operator, words in groups
        if not is_operator
    )
    return list(filter(None, commands))


def _at_home(word: str) -> str:
    return re.sub(r"(?<![^=:])(~|\$HOME|\$\{HOME\})(?=/)", lambda _: os.path.expanduser("~"), word)


@dataclass
class _Shell:
    """Follows what a line of shell does to the choice of Python."""

    folder: Path
    path: list[str] = field(default_factory=list)
    """PATH's folders. After them, or in place of an unknown one, come the image's."""
    moved_to: str = ""

    def run(self, words: Sequence[str], *, is_last: bool) -> str | None:
        """The Python that one simple command runs, if it runs one."""
        path, rest = self.path, list(words)
        while rest and (rest[0] in _PREFIXES or _ASSIGNMENT.fullmatch(rest[0])):
            if (word := rest.pop(0)).startswith("PATH="):
                path = self._new_path(word.removeprefix("PATH="))
        if not rest:
            self.path = path
        elif rest[0] in (".", "source") and rest[1:] and rest[1].endswith("bin/activate"):
            # With an argument, conda's script activates another environment than its own.
            known = [] if rest[2:] else [os.path.dirname(self._from_here(rest[1])), *self.path]
            self.path = known
        elif rest[0] in (".", "source", "deactivate", "conda", "mamba", "micromamba", "module"):
            self.path = []
        elif rest[0] == "cd":
            self.moved_to = self._from_here(rest[1] if rest[1:] else "$HOME")
        elif _PYTHON.fullmatch(os.path.basename(rest[0])):
            return self._find(rest[0], path) or _IMAGES
        elif is_last and (program := self._find(rest[0], path)):
            return self._interpreter(program, path)  # an earlier one may be any tool
        return None

    def _new_path(self, value: str) -> list[str]:
        folders = []
        for entry in value.split(":"):
            folders += self.path if entry in ("$PATH", "${PATH}") else [self._from_here(entry)]
            if "$" in entry:
                break
        return folders

    def _from_here(self, path: str) -> str:
        return os.path.join(self.moved_to, path)

    def _find(self, name: str, path: Sequence[str]) -> str | None:
        """The file that the shell would run, unless it is the image's, or not yet made."""
        if "/" in name:
            candidates = [self._from_here(name)]
        else:
            candidates = [os.path.join(entry, name) for entry in path]
        for candidate in candidates:
            if "$" in candidate or candidate.startswith("/opt/tf/"):
                return None
            # A virtual environment's Python is a link into the image, which dangles on the host.
            if _is_in_an_environment(self.folder / candidate):
                return candidate
            # Of the system's folders, the container has the image's. Others' images have Python.
            if re.match(r"/(usr/(local/)?)?bin/", candidate):
                return None
        return None

    def _interpreter(self, program: str, path: Sequence[str]) -> str | None:
        """The Python of a program that pip has installed. Others, such as ffmpeg, have none."""
        with suppress(OSError), (self.folder / program).open("rb") as file:
            head = file.read(512)
            if re.match(rb"#!\s*\S*/env python", head):
                return self._find("python", path)
            # Where the path is long, pip puts it on the second line.
            if re.match(rb"#!(/bin/sh\n'''exec'.*|.*)/python", head):
                return os.path.join(os.path.dirname(program), "python")
        return None


def _is_in_an_environment(program: Path) -> bool:
    return os.path.lexists(program) and environment_of(program) is not None


def environment_of(program: Path) -> Path | None:
    """The virtual or conda environment that has this program in its bin folder."""
    prefix = program.parent.parent
    is_environment = any(os.path.exists(prefix / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return prefix if is_environment else None
