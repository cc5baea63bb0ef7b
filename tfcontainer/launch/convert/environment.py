"""Takes out the lines that set up the Python, TensorFlow and CUDA that the image replaces."""

import re
from collections.abc import Sequence
from itertools import pairwise

from tfcontainer.host import shell
from tfcontainer.host.shell import Node, Word
from tfcontainer.launch.convert import programs
from tfcontainer.launch.convert.draft import Draft
from tfcontainer.launch.convert.needs import REBUILD, Needs
from tfcontainer.launch.convert.variables import Variables

_REPLACED = "the image has its own Python, TensorFlow and CUDA."
_BUILD_IT_IN = f"add the packages to the file that lists yours, and {REBUILD}"
_LOADS = ("load", "add", "try-load", "try-add")
_OTHER_ACTIONS = (
    "purge", "list", "unload", "rm", "swap", "switch", "use", "unuse", "reset", "avail", "av",
    "show", "spider", "save",
)  # fmt: skip
_INSTALLS = ("install", "create", "update", "sync", "add")
_ENVIRONMENT_COMMANDS = ("activate", "deactivate", "workon", "virtualenv", "mkvirtualenv")
_DIFFERENT_IN_THE_IMAGE = {
    "PATH": "Python in the image needs the full paths of programs on this PATH.",
    "LD_LIBRARY_PATH": "Python in the image gets this only with `run --env LD_LIBRARY_PATH`.",
    "PYTHONPATH": "the image's packages come first, unless `run` has --env PYTHONPATH.",
}
_MAY_USE_OUTPUT = (
    "command_substitution", "process_substitution", "pipeline", "redirected_statement",
    "function_definition",
)  # fmt: skip


class OldEnvironment:
    """Finds the script's own set-up of Python and CUDA, and removes it from a draft."""

    def __init__(self, draft: Draft, variables: Variables, needs: Needs) -> None:
        self._draft, self._variables, self._needs = draft, variables, needs
        self._folders: set[str] = set()
        """Of the environments that the image replaces."""
        self.settings: list[tuple[int, str, str]] = []
        """The variables that programs get: each one's offset, name and value."""
        self._name = ""
        """Of the first environment that is entered."""

    def command(self, node: Node, words: Sequence[Word]) -> bool:
        """Deals with a command if it belongs to the set-up, and says whether it does."""
        name, arguments = words[0].name, [word.bare for word in words[1:]]
        if name in ("module", "ml") or (name == "spack" and arguments[:1] == ["load"]):
            self._modules(node, words)
        elif _installs(name, arguments):
            self._draft.remove(node, _BUILD_IT_IN, needs_checking=True)
        elif _sets_up(name, words[1:]):
            self._draft.remove(node, _REPLACED)
            if "activate" in (name, *(word.name for word in words[1:2])) or name == "workon":
                self.replaced(node.start_byte, words[-1].bare)
            elif arguments:
                self._needs.tensorflow(node.start_byte, arguments[-1])
        elif _describes_the_host(name, arguments) and _only_prints(node):
            self._draft.remove(node, _REPLACED)
        else:
            return False
        return True

    def replaced(self, offset: int, path: str) -> None:
        """Records an environment that the image replaces, by its name, folder or program."""
        path = self._variables.expand(path)
        self._needs.tensorflow(offset, path)
        folder = re.sub(r"/bin(/[^/]*)?/?$", "", path).rstrip("/")
        if folder in ("", "~", "/usr", "/usr/local", "base", "activate"):
            return
        if "/" in path:
            self._folders.add(folder)
        name = folder.rpartition("/")[2]
        if not programs.INSTALLATION.fullmatch(name):
            self._name = self._name or name
            if name != self._name:
                text = f"the image stands for both {self._name} and {name}, and must suit both."
                self._draft.point_out(offset, text)

    def assignments(self, node: Node) -> None:
        """Deals with an `export`, or with an assignment by itself or before a command."""
        parts = [node] if node.type == "variable_assignment" else node.named_children
        assigned = [shell.assignment(part) for part in parts if part.type == "variable_assignment"]
        is_prefix = bool(node.parent and node.parent.type == "command")
        is_set_up = len(assigned) == len(parts) and all(self._is_set_up(*a) for a in assigned)
        if assigned and is_set_up and not is_prefix:
            runs_a_command = any(part.type == "command" for part in node.walk())
            self._draft.remove(node, _REPLACED, needs_checking=runs_a_command)
            for name, value in assigned:
                if name == "PATH":
                    for folder in _added(name, value):
                        self.replaced(node.start_byte, folder)
            return
        for name, value in assigned:
            if is_prefix or name in self._variables.exported or name in _DIFFERENT_IN_THE_IMAGE:
                self.settings.append((node.start_byte, name, value))

    def expansion(self, node: Node) -> None:
        name = next((part.text for part in node.walk() if part.type == "variable_name"), "")
        is_given = programs.SET_BY_ENVIRONMENTS.fullmatch(name)
        is_lost = is_given and not self._variables.is_assigned(name)
        if is_lost or programs.TOOLKIT_VARIABLE.fullmatch(name):
            self._draft.point_out(node.start_byte, f"${name} may no longer be set.")

    def point_out_settings(self) -> None:
        """Notes the variables that will not mean in the image what they meant on the host."""
        for offset, name, value in self.settings:
            is_stale = any(map(self._is_in_an_environment, _added(name, value)))
            if is_stale and name not in programs.SEARCH_PATHS:
                advice = "The image has its own, in /opt/tf: drop it, or point it there."
                self._draft.leave(offset, f"{name} leads into the old environment. {advice}")
            elif name in _DIFFERENT_IN_THE_IMAGE:
                self._draft.leave(offset, _DIFFERENT_IN_THE_IMAGE[name])

    def _is_in_an_environment(self, path: str) -> bool:
        path = self._variables.expand(path).rpartition("=")[2]
        is_inside = any(f"{path}/".startswith(f"{folder}/") for folder in self._folders)
        is_named_so = "/" in path and programs.ENVIRONMENT_FOLDER.search(path)
        return bool(is_inside or is_named_so or "site-packages" in path)

    def _is_set_up(self, name: str, value: str) -> bool:
        """Whether a variable only leads programs to the host's CUDA or to a Python environment."""
        if name == "XLA_FLAGS":
            return bool(re.fullmatch(r"--xla_gpu_cuda_data_dir=\S*", value))
        if name in programs.SEARCH_PATHS:
            added = _added(name, value)
            is_old, expand = programs.ENVIRONMENT_FOLDER.search, self._variables.expand
            return bool(added) and all(is_old(path) or is_old(expand(path)) for path in added)
        return bool(programs.TOOLKIT_VARIABLE.fullmatch(name))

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
        replaced, kept = [], []
        for word in names:
            values = self._variables.values(word) or [word.bare]
            modules = self._variables.expand(" ".join(values)).split()
            if modules and all(map(programs.is_replaced_module, modules)):
                replaced.append(word)
            else:
                kept.append(word)
            for module in modules:
                self._needs.module(start, module)
        if replaced and not kept:
            self._draft.remove(node, _REPLACED)
        elif replaced:
            for before, word in pairwise(words):
                if word in replaced:
                    self._draft.replace(before.end, word.end, "")
            self._draft.note(start, f"Took out {' '.join(w.text for w in replaced)}: {_REPLACED}")
        if any(programs.PYTHON_2_MODULE.search(word.bare) for word in replaced):
            self._draft.point_out(start, "this was Python 2, and the image has Python 3.")
        if others := [word.text for word in kept if not programs.HOST_MODULE.search(word.bare)]:
            self._draft.leave(start, f"Python in the image cannot use {' '.join(others)}.")


def _installs(name: str, arguments: list[str]) -> bool:
    if name in programs.ENVIRONMENT_MANAGERS:
        verbs = arguments[1:2] if arguments[:1] in (["env"], ["pip"]) else arguments[:1]
        return any(verb in _INSTALLS for verb in verbs)
    if programs.PYTHON.fullmatch(name) and arguments[:1] == ["setup.py"]:
        return bool({"install", "develop"} & set(arguments))
    is_pip = re.fullmatch(r"pip[\d.]*", name) or (
        programs.PYTHON.fullmatch(name) and arguments[:2] == ["-m", "pip"]
    )
    return bool(is_pip and {"install", "uninstall"} & set(arguments))


def _sets_up(name: str, words: Sequence[Word]) -> bool:
    """Whether a command with these arguments makes or enters an environment."""
    arguments = [word.bare for word in words]
    if name in ("source", "."):
        return bool(arguments and programs.ACTIVATION.match(arguments[0]))
    if name == "eval":
        return len(words) == 1 and bool(programs.SHELL_HOOK.match(words[0].text.lstrip('"')))
    if name in programs.ENVIRONMENT_MANAGERS:
        return arguments[:1] in (["activate"], ["deactivate"])
    if programs.PYTHON.fullmatch(name):
        return arguments[:2] in (["-m", "venv"], ["-m", "virtualenv"], ["-m", "ensurepip"])
    return name in _ENVIRONMENT_COMMANDS


def _describes_the_host(name: str, arguments: list[str]) -> bool:
    """Whether a command only prints which Python or CUDA the host has. With none, it would fail."""
    if name == "which":
        return bool(arguments) and all(re.match("python|pip|conda|nvcc", a) for a in arguments)
    if name in programs.CONDAS and re.match(r"(list|info|env list|init)\b", " ".join(arguments)):
        return True
    return name in ("nvcc", *programs.CONDAS) and arguments in (["-V"], ["--version"])


def _only_prints(command: Node) -> bool:
    """Whether nothing in the script uses a command's output or status."""
    is_statement = bool(command.parent and command in command.parent.statements)
    return is_statement and not any(above.type in _MAY_USE_OUTPUT for above in command.ancestors())


def _added(name: str, value: str) -> list[str]:
    """Returns the entries of a list of paths, without the variable's own earlier value."""
    value = re.sub(rf"\$\{{{re.escape(name)}:[+-]([^{{}}]|\{{\w+\}})*\}}", ":", value)
    return [entry for entry in value.split(":") if entry.strip("${}") not in (name, "")]
