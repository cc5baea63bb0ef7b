"""Reads an Apptainer or Singularity definition file. Only its last stage is carried over."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers.containers import shell
from tfcontainer.resolve.readers.containers.recipe import CLOSING, OPENING, Recipe
from tfcontainer.resolve.readers.reading import Reading, require_short

_SECTION = re.compile(
    r"\s*%(arguments|setup|files|environment|pre|post|runscript|startscript|test|labels|help|app\w+)"
    r"(\s.*)?",
    re.IGNORECASE,
)
_HEADER = ""
_READ = (_HEADER, "post", "environment", "arguments")
_Stage = dict[str, list[tuple[int, str]]]
"""The numbered lines of each section."""


def read(path: Path, reading: Reading) -> None:
    stages = _stages(textfile.read(path, fix="check the path.", limit=textfile.SMALL))
    if not stages:
        raise Error(f"{path} has no Bootstrap line.", fix="name a definition file.")
    reading.count(str(path), sum(len(lines) for stage in stages for lines in stage.values()))
    recipe, last = Recipe(path, reading), stages[-1]
    arguments = {}
    for stage in stages:
        for line in shell.lines(stage["arguments"]):
            name, _, value = line.text.partition("=")
            arguments[f"argument_{name.strip()}"] = value.strip(" '\"")

    def with_arguments(section: str) -> Iterator[shell.Line]:
        for line in shell.lines(last[section]):
            if "{{" in line.text:
                # As variables of the shell's, arguments come under its limit on a line's length.
                text = re.sub(r"\{\{\s*(\w+)\s*\}\}", r"${argument_\1}", line.text)
                text = shell.expand(text, arguments, recipe.place(line.number))
                line = replace(line, text=re.sub(r"\$\{argument_(\w+)\}", r"{{\1}}", text))
            yield line

    for line in with_arguments(_HEADER):
        if base := re.match(r"from\s*:([^#]*)", line.text.lower()):
            recipe.start_from(base[1].strip().removeprefix("docker://"), line.number)
    for line in with_arguments("files"):
        if paths := shell.split(line.text):
            recipe.files.copy(paths[0], paths[-1])
    for line in with_arguments("post"):
        recipe.run(line)
    _export(with_arguments("environment"), recipe)
    for stage in stages:
        read_sections = _READ if stage is last else ("arguments",)
        for section in stage.keys() - read_sections:
            for line in shell.lines(stage[section], documents=False):
                recipe.leave_out(line.number, line.text)
    recipe.finish()


def _export(lines: Iterable[shell.Line], recipe: Recipe) -> None:
    """Reads %environment: what it exports, unless only on a condition."""
    recipe.variables = {}  # it runs when the container starts, in a shell of its own
    written: dict[str, str] = {}
    exported, open_blocks = set(), 0
    for line in lines:
        require_short(len(line.text), recipe.place(line.number))
        commands = list(shell.commands(line.text))
        for command in commands:
            words = shell.split(command.text) or [""]
            is_export = words[0] == "export"
            settings = words[1:] if is_export else words
            open_blocks += (words[0] in OPENING) - (words[0] in CLOSING and open_blocks > 0)
            is_conditional = open_blocks or (len(commands) > 1 and re.search(r"&&|\|\|", line.text))
            if is_conditional or not (is_export or all("=" in word for word in settings)):
                recipe.leave_out(line.number, command.text)
                continue
            for name, equals, value in (word.partition("=") for word in settings):
                if equals:
                    written[name] = value
                if is_export:
                    exported.add(name)
                if name in exported and name in written:
                    recipe.export(name, written[name], line.number)
                if equals:
                    recipe.variables[name] = recipe.expand(value, line.number)


def _stages(text: str) -> list[_Stage]:
    """Splits the file at each Bootstrap line, and each stage into its sections."""
    stages: list[_Stage] = []
    section = _HEADER
    early: _Stage = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        if re.match(r"\s*bootstrap\s*:", line, re.IGNORECASE):
            stages.append(defaultdict(list) if stages else early)
            section = _HEADER
        elif start := _SECTION.fullmatch(line):
            section = start[1].lower()
            if "from" in (start[2] or "").split()[:1]:
                section += " from another stage"
        else:
            (stages[-1] if stages else early)[section].append((number, line))
    return stages
