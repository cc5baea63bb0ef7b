"""Reads conda's environment.yml, written by hand or by `conda env export`."""

from pathlib import Path

import yaml

from tfcontainer.host import textfile, tomlfile
from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers import conda_specs, requirements, variables
from tfcontainer.resolve.readers.reading import Reading, quoted

_KEYS = ("name", "channels", "dependencies", "prefix", "variables", "platforms", "category")
_FIX_LAYOUT = "write it as conda does: 'dependencies:', then a line '  - name=version' for each."


def read(path: Path, reading: Reading) -> None:
    text = textfile.read(path, fix="check the path.", limit=textfile.SMALL)
    if conda_specs.is_list(text) or (path.suffix == ".txt" and "dependencies" not in text):
        conda_specs.read_list(text, str(path), reading)
        return
    sections = _sections(path, text)
    for name in sections:
        if name not in _KEYS and "dependencies" not in sections:
            raise tomlfile.unknown_key(name, _KEYS, path)
        if name not in _KEYS:
            reading.note(f"{path}: {quoted(name)!r} is ignored, as it is by conda.")
    if (node := sections.get("variables")) and node.value:
        _add_variables(path, node, reading)
    channels = [_text(path, node) for node in _items(path, sections.get("channels"), reading)]
    specs, pip_lines = [], []
    for node in _items(path, sections.get("dependencies"), reading):
        if isinstance(node, yaml.MappingNode):
            pip_lines += _pip_lines(path, node, reading)
        else:
            specs.append((_place(path, node), _text(path, node)))
    conda_specs.add(specs, channels, str(path), reading)
    requirements.read_lines(pip_lines, path.parent, reading)


def _sections(path: Path, text: str) -> dict[str, yaml.Node]:
    """Returns each top-level key's YAML node. A node knows its line, and keeps 3.10 as it is."""
    try:
        top = yaml.compose("\n".join(map(str.rstrip, text.split("\n"))), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        place = f"{path} line {mark.line + 1}" if mark else path
        raise Error(
            f"{place} is not valid YAML: {problem or 'unreadable'}.", fix=_FIX_LAYOUT
        ) from error
    if not isinstance(top, yaml.MappingNode):
        raise Error(f"{path} is not an environment file.", fix=_FIX_LAYOUT)
    sections = {}
    for key, value in top.value:
        if (name := _text(path, key).lower()) in sections:
            raise Error(f"{_place(path, key)} has {name!r} a second time.", fix="join the two.")
        sections[name] = value
    return sections


def _add_variables(path: Path, node: yaml.Node, reading: Reading) -> None:
    if not isinstance(node, yaml.MappingNode):
        summary = f"{_place(path, node)} is not a table of variables."
        raise Error(summary, fix="write a line '  NAME: value' for each.")
    reading.count(_place(path, node), len(node.value))
    for key, value in node.value:
        text = _text(path, value)
        if value.style in ("'", '"'):  # its spaces are meant
            text = value.value
        variables.add(_text(path, key), text, _place(path, key), reading)


def _pip_lines(path: Path, node: yaml.MappingNode, reading: Reading) -> list[tuple[str, str]]:
    lines = []
    reading.count(_place(path, node), len(node.value))
    for key, value in node.value:
        if _text(path, key).lower() != "pip":
            raise Error(f"{_place(path, key)} has a section other than 'pip:'.", fix=_FIX_LAYOUT)
        lines += [(_place(path, item), _text(path, item)) for item in _items(path, value, reading)]
    return lines


def _items(path: Path, node: yaml.Node | None, reading: Reading) -> list[yaml.Node]:
    if node is None or node.value == "":
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise Error(f"{_place(path, node)} is not a list.", fix=_FIX_LAYOUT)
    reading.count(_place(path, node), len(node.value))
    return [item for item in node.value if item.value != ""]


def _text(path: Path, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise Error(f"{_place(path, node)} is not a single name.", fix=_FIX_LAYOUT)
    return str(node.value).strip()


def _place(path: Path, node: yaml.Node) -> str:
    return f"{path} line {node.start_mark.line + 1}"
