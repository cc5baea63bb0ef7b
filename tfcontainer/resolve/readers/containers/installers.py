"""Understands the command lines of pip, conda, apt and their kin."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.packages import addresses
from tfcontainer.resolve.readers import (
    conda_specs,
    environment,
    metadata,
    python_project,
    requirements,
    tool_locks,
)
from tfcontainer.resolve.readers.containers import apt
from tfcontainer.resolve.readers.containers.files import Files
from tfcontainer.resolve.readers.reading import Reading, quoted

_PIP_KEPT = (*requirements.LOCATION_OPTIONS, "trusted-host", "no-binary", "only-binary")
_PIP_WITH_VALUE = (
    *_PIP_KEPT,
    *("requirement", "constraint", "editable", "t", "target", "prefix", "root", "src", "proxy"),
    *("timeout", "default-timeout", "retries", "cache-dir", "progress-bar", "upgrade-strategy"),
    *("use-feature", "use-deprecated", "root-user-action", "python", "p", "cert", "log"),
    *("global-option", "install-option", "config-settings", "C", "index-strategy", "exists-action"),
)
_CONDA_WITH_VALUE = ("n", "name", "p", "prefix", "c", "channel", "f", "file", "solver", "r")
_PIP_ITSELF = ("pip", "setuptools", "wheel", "uv", "poetry", "virtualenv", "pipenv")
_CONDA_ITSELF = ("conda", "mamba", "pip", "conda-libmamba-solver", "conda-pack", "anaconda")
_UNEXPANDED = re.compile(r"[$`]|\{\{")
"""What only a shell, or a build's arguments, could fill in."""


class Installer:
    """Reads install commands. Each method returns the arguments that it did not carry over."""

    def __init__(self, place: str, files: Files, reading: Reading) -> None:
        self._place = place
        self._files = files
        self._reading = reading

    def pip(self, arguments: Sequence[str]) -> list[str]:
        lines, left_out = [], []
        for option, value in parse(arguments, _PIP_WITH_VALUE, requirements.SHORT_OPTIONS):
            if option in ("index-url", "extra-index-url") and _UNEXPANDED.search(value):
                lines.append(f"--{option} {self._from_environment(value)}")
            elif _UNEXPANDED.search(value):
                left_out.append(value)
            elif option in ("requirement", "constraint"):
                if file := (value if "://" in value else self._files.find(value)):
                    lines.append(f"--{option} {file}")
                else:
                    left_out.append(f"--{option} {value}")
            elif option == "find-links" and "://" not in value:
                if folder := self._files.find(value, os.path.isdir):
                    lines.append(f"--{option} {folder.resolve().as_uri()}")
                else:
                    left_out.append(f"--{option} {value}")
            elif option in (*_PIP_KEPT, "pre"):
                lines.append(f"--{option} {value}")
            elif option == "no-deps":
                left_out.append("--no-deps")
            elif option not in ("", "editable") or value in _PIP_ITSELF:
                continue
            elif re.match(r"pip[=<>~]", value):  # the image has a pip that suits its Python
                left_out.append(value)
            elif "://" in value or not re.match(r"[.~]|.*(/|\.(whl|gz|zip)$)", value):
                lines.append(value)
            elif not self._local_package(value, lines, dependencies="--no-deps" not in arguments):
                left_out.append(value)
        requirements.read_lines(((self._place, line) for line in lines), Path(), self._reading)
        return left_out

    def conda(self, arguments: Sequence[str]) -> list[str]:
        specs, channels, left_out = [], [], []
        for option, value in parse(arguments, _CONDA_WITH_VALUE, {"c": "channel", "f": "file"}):
            if option not in ("", "channel", "file"):
                continue
            file = self._files.find(value) if option == "file" else None
            if _UNEXPANDED.search(value) or (option == "file" and not file):
                left_out.append(value)
            elif file and file.suffix in (".yml", ".yaml"):
                environment.read(file, self._reading)
            elif file:
                text = textfile.read(file, fix=f"correct {self._place}.")
                conda_specs.read_list(text, str(file), self._reading)
            elif option == "channel":
                channels.append(value)
            elif re.split("[=<> ]", value)[0] not in _CONDA_ITSELF:
                specs.append((self._place, value))
        conda_specs.add(specs, channels, self._place, self._reading)
        return left_out

    def conda_env(self, arguments: Sequence[str]) -> list[str]:
        options = parse(arguments, _CONDA_WITH_VALUE, {"f": "file"})
        return self.conda(["--file", dict(options).get("file", "environment.yml")])

    def apt(self, arguments: Sequence[str]) -> list[str]:
        names = [value for option, value in parse(arguments, ("o", "t"), {}) if not option]
        specs = [(self._place, spec) for spec in map(apt.equivalent, names) if spec]
        conda_specs.add(specs, (), self._place, self._reading)
        return [name for name in names if apt.equivalent(name) is None]

    def sync(self, lock_name: str, arguments: Sequence[str]) -> list[str]:
        """Reads `uv sync` or `poetry install`."""
        project = self._files.find("pyproject.toml")
        if not project:
            return ["pyproject.toml"]
        options = parse(arguments, ("extra", "extras", "E", "group", "with"), {"E": "extra"})
        self._reading.extras = _values(options, ("extra", "extras"))
        self._reading.groups = _values(options, ("group", "with"))
        if (lock := project.with_name(lock_name)).is_file():
            tool_locks.read(lock, self._reading)
        else:
            python_project.read(project, self._reading)
        return [f"--{option}" for option, _ in options if option.startswith("all-")]

    def _from_environment(self, index: str) -> str:
        """Returns an index's URL, with ${NAME} for each variable that the recipe leaves open.

        To go on without that index would be to install PyPI's packages of the same names.
        """
        index = addresses.with_braces(index)
        if _UNEXPANDED.search(addresses.expand(index)):
            raise Error(
                f"{self._place} names an index that is not known here: {quoted(index)}",
                fix="export each variable in it, or write out its address.",
            )
        return index

    def _local_package(self, value: str, lines: list[str], *, dependencies: bool) -> bool:
        """Adds a local archive, or a local folder's dependencies. Returns whether it could.

        The folder itself is not installed, since setup.py is never run.
        """
        path, _, extras = value.partition("[")
        if path.endswith((".whl", ".gz", ".zip")) and (local := self._files.find(path)):
            lines.append(os.path.abspath(local))
            return True
        local = self._files.find(path, python_project.is_installable)
        if local and dependencies and (project := python_project.in_folder(local)):
            metadata.add_dependencies(project, re.findall(r"[\w.-]+", extras), (), self._reading)
            return True
        return False


def parse(
    arguments: Sequence[str], with_value: Collection[str], short: dict[str, str]
) -> list[tuple[str, str]]:
    """Returns each option's long name and its value. An operand has no name."""
    pairs, rest = [], iter(arguments)
    for word in rest:
        name, value = "", word
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-"):
            # Flags may be joined, as in -Ur FILE.
            letters = [short.get(letter, letter) for letter in word[1:]] or ["-"]
            at = next((n for n, letter in enumerate(letters) if letter in with_value), 0)
            name = letters[at]
            value = word[at + 2 :] if name in with_value else ""
        if name in with_value and not value:
            value = next(rest, "")
        if name or value.strip("-"):
            pairs.append((name, value.strip()))
    return pairs


def _values(options: Sequence[tuple[str, str]], names: Collection[str]) -> list[str]:
    return [part for name, value in options if name in names for part in re.split("[ ,]", value)]
