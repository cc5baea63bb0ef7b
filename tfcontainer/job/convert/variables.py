"""What a script puts in its variables."""

import re
from collections import defaultdict

from tfcontainer.host import shell
from tfcontainer.host.shell import Node, Word
from tfcontainer.job.convert import programs

REFERENCE = re.compile(r"\$\{?(\w+)(?:\[[@*]\])?\}?")
DEFAULT = re.compile(r"\$\{\w+:?[-=]([^{}]*)\}")

_HIDES_GPUS = re.compile(r"""^[^#\n]*CUDA_VISIBLE_DEVICES=(""|''|["']?-1["']?)?(\s|;|$)""", re.M)
_PATH = re.compile(r"(/|\$\{?(?!HOME|PWD)\w+\}?/)[^:\s]*")
_NOT_DATA = re.compile(r"(PYTHON|LD_\w*|MAN|MODULE)?PATH|HOME|TMPDIR|(APPTAINER|SINGULARITY)\w*")


class Variables:
    def __init__(self, root: Node) -> None:
        self._values: dict[str, list[str]] = defaultdict(list)
        self._exported_paths: dict[str, int] = {}
        """For each variable, the byte from which it is surely set."""
        script = root.text
        self.may_hide_gpus = bool(_HIDES_GPUS.search(script))
        unset = set(" ".join(re.findall(r"\bunset (.*)", script)).split())
        for node in root.walk():
            if node.type != "variable_assignment":
                continue
            name, value = shell.assignment(node)
            if default := DEFAULT.fullmatch(value):
                self._values[name].append(default[1])
            elif not re.match(rf"\w+\+=|\w+=\W*\$\{{?{re.escape(name)}\b", node.text):
                self._values[name].append(value.strip("( \n"))
            if _is_always_exported(node, root) and name not in unset and _is_data(name, value):
                self._exported_paths.setdefault(name, node.end_byte)

    def is_assigned(self, name: str) -> bool:
        return name in self._values

    def values(self, word: Word) -> list[str]:
        """Returns what is assigned to the word, if it is a variable. Appended text is left out."""
        if default := DEFAULT.fullmatch(word.bare):
            return [default[1]]
        variable = REFERENCE.fullmatch(word.bare)
        return self._values.get(variable[1], []) if variable else []

    def exported_paths(self, offset: int) -> list[str]:
        """Returns the variables that name a path for the programs after this byte."""
        return [name for name, start in self._exported_paths.items() if start <= offset]


def _is_always_exported(assignment: Node, root: Node) -> bool:
    statement = assignment.parent
    return bool(statement and statement.parent == root and statement.children[0].type == "export")


def _is_data(name: str, value: str) -> bool:
    if _NOT_DATA.fullmatch(name) or programs.TOOLKIT_VARIABLE.fullmatch(name):
        return False
    is_search_path = name in programs.SEARCH_PATHS
    return bool(_PATH.fullmatch(value)) and not (
        is_search_path or programs.MENTIONS_PYTHON.search(value)
    )
