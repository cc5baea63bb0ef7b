"""Reads a Dockerfile: its last stage, and those that it takes packages from."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers import variables
from tfcontainer.resolve.readers.containers import shell
from tfcontainer.resolve.readers.containers.recipe import Recipe
from tfcontainer.resolve.readers.reading import Reading, require_short

# A COPY --from of such a path, as of /opt/venv, brings in an earlier stage's packages.
_PACKAGE_PATHS = re.compile(
    r"venv|conda|mamba|-packages|\.local|/install|wheel|/usr/local/?(\s|lib)"
)


@dataclass(frozen=True)
class _Instruction:
    line: shell.Line
    keyword: str
    options: str
    arguments: str


@dataclass
class _Stage:
    start: _Instruction
    image: str
    name: str
    steps: list[_Instruction] = field(default_factory=list)


def read(path: Path, reading: Reading) -> None:
    text = textfile.read(path, fix="check the path.", limit=textfile.SMALL)
    recipe = Recipe(path, reading)
    stages: list[_Stage] = []
    for line in shell.lines(list(enumerate(text.split("\n"), 1))):
        reading.count(recipe.place(line.number))
        instruction = _instruction(line)
        if instruction.keyword == "FROM" and instruction.arguments:
            image, _, name = re.sub("(?i) as ", " AS ", instruction.arguments).partition(" AS ")
            image = recipe.expand(image, line.number).replace('"', "")
            stages.append(_Stage(instruction, image, name.lower() or str(len(stages))))
        elif stages:
            stages[-1].steps.append(instruction)
        else:
            _follow(instruction, recipe, is_final=False)
    if not stages:
        raise Error(f"{path} has no FROM line.", fix="name a Dockerfile.")
    used = _used_stages(stages, copied=True)
    names = {stage.name for stage in stages}
    final = _used_stages(stages, copied=False)
    for index, stage in enumerate(stages):
        if index not in used:
            for step in (stage.start, *stage.steps):
                shown = "ENV ..." if step.keyword == "ENV" else step.line.text
                recipe.leave_out(step.line.number, shown)
            continue
        if stage.image.lower() not in names - {stage.name}:
            recipe.start_from(stage.image, stage.start.line.number)
        for step in stage.steps:
            _follow(step, recipe, is_final=index in final)
    recipe.finish()


def _instruction(line: shell.Line) -> _Instruction:
    keyword, *words = line.text.split() or [""]
    count = next((n for n, word in enumerate(words) if not word.startswith("--")), len(words))
    return _Instruction(line, keyword.upper(), " ".join(words[:count]), " ".join(words[count:]))


def _used_stages(stages: list[_Stage], *, copied: bool) -> set[int]:
    """Returns the last stage and those that it builds on; with `copied`, or takes packages from."""
    used, wanted = set(), {str(len(stages) - 1)}
    for index, stage in reversed(list(enumerate(stages))):
        if {str(index), stage.name} & wanted:
            used.add(index)
            wanted.add(stage.image.lower())
            for step in stage.steps:
                if copied and _PACKAGE_PATHS.search(f"{step.options} {step.arguments}"):
                    wanted.update(re.findall(r"from=([\w.-]+)", step.options.lower()))
    return used


def _follow(step: _Instruction, recipe: Recipe, *, is_final: bool) -> None:
    """Applies one instruction to the recipe, and records what of it is not carried over.

    `is_final` says whether its ENV reaches the final image.
    """
    number = step.line.number
    if step.keyword == "RUN" and step.arguments:
        _run(step, recipe)
    elif step.keyword == "ENV":
        _set_variables(step, recipe, is_final=is_final)
    elif step.keyword == "ARG":
        for name, value in variables.ASSIGNMENT.findall(step.arguments):
            recipe.variables[name] = recipe.expand(value.strip("'\""), number)
    else:
        if step.keyword in ("COPY", "ADD") and "--from" not in step.options:
            words = " ".join(_json_words(step.arguments) or [step.arguments])
            *sources, target = recipe.expand(words, number).split(" ")
            for source in sources:
                recipe.files.copy(source, target)
        elif step.keyword == "WORKDIR":
            recipe.files.change_folder(recipe.expand(step.arguments.strip("'\""), number))
        for line in (step.line, *step.line.document):
            recipe.leave_out(line.number, line.text)


def _set_variables(step: _Instruction, recipe: Recipe, *, is_final: bool) -> None:
    """Reads `ENV A=1 B="2 3"`, or the old form `ENV A 1 2`."""
    number = step.line.number
    require_short(len(step.line.text), recipe.place(number))
    try:
        words = shlex.split(step.line.text)[1:]
    except ValueError:
        words = []
    if words and "=" not in words[0]:
        words = [f"{words[0]}={' '.join(words[1:])}"]
    settings = dict(word.partition("=")[::2] for word in words)
    if not (is_final and settings):
        recipe.leave_out(number, f"ENV {' '.join(settings)}")
    for name, written in settings.items() if is_final else ():
        recipe.export(name, written, number)
    recipe.variables |= {name: recipe.expand(text, number) for name, text in settings.items()}


def _run(step: _Instruction, recipe: Recipe) -> None:
    working, script = recipe.files.working, step.arguments
    if words := _json_words(script):
        script = shlex.join(words)
    if re.fullmatch(r"(\S*sh )?<<\S+( \S*sh)?", script):  # the here-document is the script
        for line in step.line.document:
            recipe.run(line)
    else:
        recipe.run(replace(step.line, text=script))
    recipe.files.working = working


def _json_words(arguments: str) -> list[str]:
    """Returns the words of the form ["a", "b"], or none for the other form."""
    try:
        words = json.loads(arguments) if arguments.startswith("[") else []
    except (ValueError, RecursionError):
        return []
    return [str(word) for word in words]
