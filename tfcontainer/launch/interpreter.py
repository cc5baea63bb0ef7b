"""Works out which Python a command will run, since that is the one to check.

Checking any other could stop a sound job. So where it cannot be told, the answer is the image's.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tfcontainer.host import shell

_IMAGE_PYTHON = "/opt/tf/bin/python"
_PYTHON = re.compile(r"python[\d.]*")
_WITHOUT_PYTHON = (
    "cat", "cp", "date", "echo", "hostname", "ln", "ls", "mkdir", "mv", "nvidia-smi", "pwd", "rm",
    "rsync", "set", "sleep", "tar", "tee", "true", "unset",
)  # fmt: skip


def python_of(command: Sequence[str], env: Mapping[str, str], folder: Path) -> str | None:
    """Returns the Python that `command` runs, if that is certain and is not the image's."""
    if "/" in command[0] and _PYTHON.fullmatch(Path(command[0]).name):
        return command[0]  # an earlier job may yet make it
    state = _Shell(folder, env["PATH"].split(":") if "PATH" in env else [])
    pythons = {state.run(words) for words in _followed_commands(command)} - {None}
    python = pythons.pop() if len(pythons) == 1 else None
    return None if python == _IMAGE_PYTHON else python


def _followed_commands(command: Sequence[str]) -> list[list[str]]:
    """Returns the commands that choose or run the Python, or none if they cannot be followed."""
    start = shell.program_index(command)
    at = shell.script_index(command[start:])
    if not at:
        return [list(command)]
    script = command[start + at]
    if any(
        n.is_unreadable or n.type == "subshell" for n in shell.parse(shell.encode(script)).walk()
    ):
        return []
    found = [[word for word in command[:start] if word.startswith("PATH=")]]
    for each in shell.commands(script):
        if all(above.type != "command_substitution" for above in each.node.ancestors()):
            found.append(list(map(_expand_home, each.words)))
    return found


def _expand_home(word: str) -> str:
    """Expands ~ and $HOME at the start of a path."""
    return re.sub(r"(?<![^=:])(~|\$HOME|\$\{HOME\})(?=/)", lambda _: os.path.expanduser("~"), word)


@dataclass
class _Shell:
    """Follows what a line of shell does to the choice of Python."""

    folder: Path
    path: list[str] = field(default_factory=list)
    """PATH's folders. After them, or in place of an unknown one, come the image's."""
    moved_to: str = ""

    def run(self, words: Sequence[str]) -> str | None:
        """Follows one simple command. Returns the Python that it may run, or None."""
        if words and words[0] == "export":
            words = [word for word in words if shell.ASSIGNMENT.fullmatch(word)]
        start = shell.program_index(words)
        path, rest = self.path, words[start:]
        for word in words[:start]:
            if word.startswith("PATH="):
                path = self._new_path(word.removeprefix("PATH="))
        if not rest:
            self.path = path
        elif rest[0] in (".", "source") and rest[1:] and rest[1].endswith("bin/activate"):
            # With an argument, conda's script activates another environment than its own.
            self.path = [] if rest[2:] else [os.path.dirname(self._from_here(rest[1])), *self.path]
        elif rest[0] in (".", "source", "deactivate", "conda", "mamba", "micromamba", "module"):
            self.path = []
        elif rest[0] == "cd":
            self.moved_to = self._from_here(rest[1] if rest[1:] else "$HOME")
        elif rest[0] not in _WITHOUT_PYTHON:
            return self._python_for(rest[0], path) or _IMAGE_PYTHON
        return None

    def _python_for(self, name: str, path: Sequence[str]) -> str | None:
        """Returns the Python outside the image that a program is, has, or will find."""
        if _PYTHON.fullmatch(os.path.basename(name)):
            return self._find(name, path)
        if name in shell.SHELLS or name.endswith(".sh"):
            return self._find("python", path)
        program = self._find(name, path)
        return self._interpreter(program, path) if program else None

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
        """Returns the file that the shell would run, unless it is the image's or not yet made."""
        if "/" in name:
            candidates = [self._from_here(name)]
        else:
            candidates = [os.path.join(entry, name) for entry in path]
        for candidate in candidates:
            if "$" in candidate or candidate.startswith("/opt/tf/"):
                return None
            if is_in_an_environment(self.folder / candidate):
                return candidate
            # In the container these folders are the image's, and may hold a third party's Python.
            if re.match(r"/(usr/(local/)?)?bin/", candidate):
                return None
        return None

    def _interpreter(self, program: str, path: Sequence[str]) -> str | None:
        """Returns the Python of a program that pip has installed. Others have none."""
        with suppress(OSError), (self.folder / program).open("rb") as file:
            head = file.read(512)
            if re.match(rb"#!\s*\S*/env python", head):
                return self._find("python", path)
            # Where the path is long, pip puts it on the second line.
            if re.match(rb"#!(/bin/sh\n'''exec'.*|.*)/python", head):
                return os.path.join(os.path.dirname(program), "python")
        return None


def is_in_an_environment(program: Path) -> bool:
    """Whether the program is in the bin folder of a virtual or conda environment."""
    # A virtual environment's Python is a link into the image, which dangles on the host.
    if not os.path.lexists(program):
        return False
    prefix = program.parent.parent
    return any(os.path.exists(prefix / mark) for mark in ("pyvenv.cfg", "conda-meta"))
