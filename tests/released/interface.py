"""Describes what this checkout offers. `python -m tests.released.interface` prints it."""

import inspect
import re

import click
from invoke import Task

import tasks
from tfcontainer import cli, env, training
from tfcontainer.diagnosis.causes import CAUSES
from tfcontainer.node import check


def describe():
    """One line for each thing that is offered, so that a later release's are a superset."""
    lines = [f"cause {cause}" for cause in CAUSES]
    for name, command in {"": cli.tfcontainer, **cli.tfcontainer.commands}.items():
        lines += [f"tfcontainer {name} {usage}" for usage in _usages(command)]
    lines += [
        f"check {flag}" for flag in re.findall(r"--\w+", check._parser("check", str).format_usage())
    ]
    for task in vars(tasks).values():
        if isinstance(task, Task):
            lines.append(f"inv {task.name}")
            lines += [f"inv {task.name} {' '.join(a.names)}" for a in task.get_arguments()]
    for module in (env, training):
        lines += [f"{module.__name__}.{line}" for line in _public_names(module)]
    return sorted({" ".join(line.split()) for line in lines})


def _usages(command):
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    required = sum(argument.required for argument in arguments)
    for count in range(required, len(arguments) + 1):
        yield " ".join(argument.name.upper() for argument in arguments[:count])
    for option in command.params:
        if isinstance(option, click.Option):
            value = "" if option.is_flag else "VALUE..." if option.multiple else "VALUE"
            for flag in option.opts + option.secondary_opts:
                for choice in getattr(option.type, "choices", [value]):
                    yield f"{flag} {choice}"


def _public_names(module):
    for name, value in vars(module).items():
        if name.startswith("_"):
            continue
        if isinstance(value, int):
            yield f"{name} = {value}"
        elif getattr(value, "__module__", None) == module.__name__:
            yield name
            if inspect.isfunction(value):
                for place, param in enumerate(inspect.signature(value).parameters.values()):
                    default = "" if param.default is param.empty else f"={param.default!r}"
                    yield f"{name} argument {place}: {param.name}{default}"


def fields(value, path=""):
    """Each field of a JSON value with its type, such as `.findings[].cause: str`."""
    if isinstance(value, dict):
        return {line for key, inner in value.items() for line in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(fields(inner, f"{path}[]") for inner in value))
    return {f"{path}: {type(value).__name__}"}


if __name__ == "__main__":
    print("\n".join(describe()))
