"""Takes out the lines that set up the Python, TensorFlow and CUDA that the image replaces."""

import re
from collections.abc import Sequence
from itertools import pairwise

from tfcontainer.host import shell
from tfcontainer.host.shell import Node, Word
from tfcontainer.job.convert import programs
from tfcontainer.job.convert.draft import Draft
from tfcontainer.job.convert.variables import Variables

_REPLACED = "the image has its own Python, TensorFlow and CUDA."
_BUILD_IT_IN = "add packages when you build the image: tfcontainer build --requirements FILE"
_LOADS = ("load", "add", "try-load", "try-add")
_OTHER_ACTIONS = (
    "purge", "list", "unload", "rm", "swap", "switch", "use", "unuse", "reset", "avail", "av",
    "show", "spider", "save",
)  # fmt: skip


class OldEnvironment:
    """Finds the script's own set-up of Python and CUDA, and removes it from a draft."""

    def __init__(self, draft: Draft, variables: Variables, *, keep: bool) -> None:
        """With `keep`, lines are recognised and nothing is taken out."""
        self._draft, self._variables, self._keep = draft, variables, keep
        self._unset = {n for n in programs.SET_BY_ENVIRONMENTS if not variables.is_assigned(n)}

    def command(self, node: Node, words: Sequence[Word]) -> bool:
        """Deals with a command if it belongs to the set-up, and says whether it does."""
        name, arguments = words[0].name, [word.text.strip("\"'") for word in words[1:]]
        is_manager = name in programs.ENVIRONMENT_MANAGERS and arguments[:1] != ["run"]
        if name in ("module", "ml") or (name == "spack" and arguments[:1] == ["load"]):
            self._modules(node, words)
        elif _installs(name, arguments):
            self._remove(node, _BUILD_IT_IN, needs_checking=True)
        elif is_manager or _sets_up(name, arguments) or _describes_the_host(node, name, arguments):
            self._remove(node, _REPLACED)
        else:
            return False
        return True

    def assignments(self, node: Node) -> None:
        """Deals with an `export`, or with an assignment that is a statement by itself."""
        parts = [node] if node.type == "variable_assignment" else node.named_children
        assigned = [shell.assignment(part) for part in parts if part.type == "variable_assignment"]
        if assigned and len(assigned) == len(parts) and all(_is_set_up(*a) for a in assigned):
            self._remove(node, _REPLACED)
            self._unset.update(n for n, _ in assigned if programs.TOOLKIT_VARIABLE.fullmatch(n))
        for name, value in assigned:
            if name == "PYTHONPATH" and re.search(r"(^|:)/|site-packages", value):
                advice = "--bind these folders, and drop any that has another Python's packages."
                self._draft.leave(node.start_byte, advice)

    def expansion(self, node: Node) -> None:
        name = node.text.strip("${}")
        if name in self._unset and not self._keep:
            self._draft.point_out(node.start_byte, f"${name} may no longer be set.")

    def _modules(self, node: Node, words: Sequence[Word]) -> None:
        """Removes from a `module load` those modules that the image replaces."""
        start = node.start_byte
        names = [word for word in words[1:] if not word.bare.startswith("-")]
        action = names[0].bare if names else ""
        if action in ("restore", "r"):
            self._draft.leave(start, "a saved collection may load another Python or CUDA.")
            return
        if action in _LOADS:
            names = names[1:]
        elif words[0].name != "ml" or action in _OTHER_ACTIONS:
            return
        if self._keep:
            return
        replaced = [name for name in names if self._is_replaced(name)]
        kept = [name for name in names if name not in replaced]
        if replaced and not kept:
            self._remove(node, _REPLACED)
        elif replaced:
            for before, word in pairwise(words):
                if word in replaced:
                    self._draft.replace(before.end, word.end, "")
            self._draft.note(start, f"Took out {' '.join(w.text for w in replaced)}: {_REPLACED}")
        if any(programs.PYTHON_2_MODULE.search(word.bare) for word in replaced):
            self._draft.point_out(start, "this was Python 2, and the image has Python 3.")
        if others := [word.text for word in kept if not programs.is_host_module(word.bare)]:
            self._draft.leave(start, f"Python in the image cannot use {' '.join(others)}.")

    def _is_replaced(self, module: Word) -> bool:
        names = " ".join(self._variables.values(module) or [module.bare]).split()
        return bool(names) and all(map(programs.is_replaced_module, names))

    def _remove(self, node: Node, reason: str, *, needs_checking: bool = False) -> None:
        if not self._keep:
            self._draft.remove(node, reason, needs_checking=needs_checking)


def _installs(name: str, arguments: list[str]) -> bool:
    if name in programs.ENVIRONMENT_MANAGERS and arguments[:1] != ["run"]:
        return bool({"install", "create", "update", "sync", "add"} & set(arguments[:2]))
    if programs.PYTHON.fullmatch(name) and arguments[:1] == ["setup.py"]:
        return bool({"install", "develop"} & set(arguments))
    is_pip = re.fullmatch(r"pip[\d.]*", name) or (
        programs.PYTHON.fullmatch(name) and arguments[:2] == ["-m", "pip"]
    )
    return bool(is_pip and {"install", "uninstall"} & set(arguments))


def _sets_up(name: str, arguments: list[str]) -> bool:
    """Whether a command makes or enters an environment."""
    if name in ("source", "."):
        return bool(arguments and programs.ACTIVATION.search(arguments[0]))
    if name == "eval":
        return any(map(programs.SHELL_HOOK.match, arguments))
    modules = (["-m", "venv"], ["-m", "virtualenv"], ["-m", "ensurepip"])
    return bool(programs.PYTHON.fullmatch(name)) and arguments[:2] in modules


def _describes_the_host(node: Node, name: str, arguments: list[str]) -> bool:
    """Whether a command only prints which Python or CUDA the host has. With none, it would fail."""
    if name == "nvcc":
        return arguments in (["-V"], ["--version"])
    is_statement = bool(node.parent and node in node.parent.statements)
    names_one = bool(arguments) and all(re.match("python|pip|conda|nvcc", a) for a in arguments)
    return name == "which" and is_statement and names_one


def _is_set_up(name: str, value: str) -> bool:
    """Whether a variable only leads programs to the host's CUDA or to a Python environment."""
    if name == "XLA_FLAGS":
        return bool(re.fullmatch(r"--xla_gpu_cuda_data_dir=\S*", value))
    if name in programs.SEARCH_PATHS:
        added = [entry for entry in value.split(":") if entry.strip("${}") not in (name, "")]
        return bool(added) and all(map(programs.ENVIRONMENT_FOLDER.search, added))
    return bool(programs.TOOLKIT_VARIABLE.fullmatch(name))
