"""What a script puts in its variables."""

import re
from collections import defaultdict

from tfcontainer.host import shell
from tfcontainer.host.shell import Node, Word

REFERENCE = re.compile(r"\$\{?(\w+)(?:\[[@*]\])?\}?")
DEFAULT = re.compile(r"\$\{\w+:?[-=]([^{}]*)\}")

_HIDES_GPUS = re.compile(r"""^[^#\n]*CUDA_VISIBLE_DEVICES=(""|''|["']?-1["']?)?(\s|;|$)""", re.M)
_LONGEST_PATH = 4096


class Variables:
    def __init__(self, root: Node) -> None:
        self._values: dict[str, list[str]] = defaultdict(list)
        self._appended: dict[str, str] = defaultdict(str)
        self.exported: set[str] = set()
        self.may_hide_gpus = bool(_HIDES_GPUS.search(root.text))
        for node in root.walk():
            if node.type == "for_statement":
                name = node.with_role("variable")[0].text
                self._values[name] += [value.text.strip("\"'") for value in node.with_role("value")]
            elif node.type == "export" and node.parent:
                self.exported.update(part.text.partition("=")[0] for part in node.parent.children)
            elif node.type == "variable_assignment":
                self._assign(node)

    def _assign(self, node: Node) -> None:
        name, value = shell.assignment(node)
        if default := DEFAULT.fullmatch(value):
            self._values[name].append(default[1])
        elif re.match(rf"\w+\+=|\w+=\W*\$\{{?{re.escape(name)}\b", node.text):
            self._appended[name] += f" {value}"
        else:
            self._values[name].append(value.strip("( \n"))

    def is_assigned(self, name: str) -> bool:
        return name in self._values

    def values(self, word: Word) -> list[str]:
        """Returns what is assigned to the word, if it is a variable. Appended text is left out."""
        if default := DEFAULT.fullmatch(word.bare):
            return [default[1]]
        variable = REFERENCE.fullmatch(word.bare)
        return self._values.get(variable[1], []) if variable else []

    def appended(self, word: Word) -> str:
        """Returns all the text that is appended to the word, if it is a variable."""
        variable = REFERENCE.fullmatch(word.bare)
        return self._appended.get(variable[1], "") if variable else ""

    def expand(self, text: str) -> str:
        """Fills in each variable that has one value, three deep, and writes $HOME as ~."""

        def value(reference: re.Match[str]) -> str:
            values = self._values.get(reference[1], ["~"] if reference[1] == "HOME" else [])
            return values[0][:_LONGEST_PATH] if len(values) == 1 else reference[0]

        for _ in range(3):
            text = REFERENCE.sub(value, text[:_LONGEST_PATH]) + text[_LONGEST_PATH:]
        return text
