"""Finds the program that each command runs, and moves it to the image if it is Python."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfcontainer.host import bash, shell
from tfcontainer.host.shell import SHELLS, Node, Word
from tfcontainer.job.convert import programs
from tfcontainer.job.convert.draft import Draft
from tfcontainer.job.convert.environment import OldEnvironment
from tfcontainer.job.convert.variables import REFERENCE, Variables
from tfcontainer.slurm import user_script

_RUN = "`tfcontainer run IMAGE --`"
_PYTHON_COMMAND = re.compile(r"python3?(\s[^;&|<>]*)?\)?")
_PYTHON_PATH = re.compile(r"(\S*/|.*(which|command -v) )python(3[\d.]*)?\W*")


@dataclass(frozen=True)
class Target:
    """How a converted script starts a program in the image."""

    program: tuple[str, ...]
    """The words that start tfcontainer."""
    image: str
    has_cuda: bool = True
    options: tuple[str, ...] = ()
    """For `run`."""


class Converter:
    """Visits a script, and records in a draft what is to change."""

    def __init__(
        self, root: Node, draft: Draft, target: Target, *, asks_for_gpus: bool, keep_set_up: bool
    ) -> None:
        self._draft, self._target, self._variables = draft, target, Variables(root)
        self._old = OldEnvironment(draft, self._variables, keep=keep_set_up)
        self._needs_gpu = asks_for_gpus and not self._variables.may_hide_gpus
        self._source, self._functions = root.source, shell.function_names(root)
        self.in_image = 0
        """How many commands run in the image, with those that did already."""

    def visit(self, top: Node) -> None:
        for node in top.walk():
            above = [each.type for each in node.ancestors()]
            if "ERROR" in above or self._draft.is_removed(node):
                continue
            if node.is_unreadable:
                text = "this could not be read as bash. Check the lines near it for Python."
                self._draft.point_out(node.start_byte, text)
            elif node.type == "command":
                self._command(node)
            elif node.type in ("declaration_command", "variable_assignment"):
                if above[0] not in ("command", "declaration_command", "c_style_for_statement"):
                    self._old.assignments(node)
            elif node.type in ("simple_expansion", "expansion"):
                self._old.expansion(node)
            elif node.type == "heredoc_body" and programs.RUNS_PYTHON.search(node.text):
                text = f"a here-document names Python. If it runs it, put {_RUN} before it."
                self._draft.leave(node.start_byte, text)

    def _command(self, node: Node) -> None:
        """Converts one command, which launchers such as srun or time may come before."""
        whole = shell.words(node)
        words: Sequence[Word] = whole
        while words and self._is_launcher(words):
            words = programs.after_options(words)
        launcher = [word.bare for word in whole[: len(whole) - len(words)]]
        if any(word.startswith(("--container", "--multi-prog")) for word in launcher):
            self._draft.leave(node.start_byte, "it starts a container or programs of its own.")
        elif words:
            self._program(node, words, launcher)
        elif launcher[1:] and launcher[0] not in ("exec", "env"):
            self._leave_unknown(whole[0])

    def _is_launcher(self, words: Sequence[Word]) -> bool:
        if values := self._variables.values(words[0]):
            return all(map(programs.is_only_launcher, values))
        return programs.is_launcher([word.bare for word in words])

    def _program(self, node: Node, words: Sequence[Word], launcher: list[str]) -> None:
        """Converts the program that follows a command's launchers."""
        first, arguments = words[0], [word.bare for word in words[1:]]
        if first.name == "tfcontainer" or arguments[:2] == ["-m", "tfcontainer"]:
            self._already_moved(first, arguments)
        elif first.bare in self._functions or self._old.command(node, words):
            return
        elif first.name in programs.ENVIRONMENT_MANAGERS:  # as in `conda run -n NAME python`
            command = programs.after_options(words[1:])
            if not (command and self._move(command[0], launcher, first.start)):
                self._leave_unknown(first)
        elif script := _inline_script(words):
            self._visit_inside(script, launcher)
        elif not self._move(first, launcher, first.start):
            self._other(words)

    def _move(self, word: Word, launcher: list[str], start: int) -> bool:
        """Moves a program to the image if it is Python's, and returns whether it did.

        What lies between `start` and the program's name is dropped.
        """
        program = self._in_image(word)
        if not program:
            return False
        self._draft.replace(start, word.end, f"{self._run(launcher, start)} {program}")
        change = "" if program.endswith(word.text) else f", with its {program} for {word.text}"
        self._draft.note(start, f"Runs in the image{change}.")
        if program in programs.PYTHON_TOOLS:
            self._draft.point_out(start, f"the image must have {program}.")
        for mpi in sorted(set(launcher) & set(shell.MPI_LAUNCHERS)):
            text = f"{mpi} is the host's. An MPI in the image must be of its kind."
            self._draft.point_out(start, text)
        self.in_image += 1
        return True

    def _in_image(self, word: Word) -> str | None:
        """Returns what takes a program's place in the image, or None if it is not Python's."""
        if programs.PYTHON.fullmatch(word.name):
            return word.text if word.bare in ("python", "python3") else "python"
        if word.name.endswith(".py") and "/" in word.bare:  # its #! line may name the old Python
            return f"python {word.text}"
        if word.name in (*programs.PYTHON_TOOLS, "pip", "pip3"):
            return word.name
        values = self._variables.values(word)
        if values and all(map(_PYTHON_COMMAND.fullmatch, values)):
            return word.text
        return "python" if values and all(map(_PYTHON_PATH.fullmatch, values)) else None

    def _run(self, launcher: Sequence[str], offset: int) -> str:
        """Returns the `tfcontainer run ... --` that goes before the program at this byte."""
        target, before = self._target, " ".join(launcher)
        options = list(target.options)
        if target.has_cuda and (not self._needs_gpu or user_script.NO_GPUS.search(before)):
            options += ["--gpus", "auto"]
        # With --env, `run` binds the path. It would refuse a variable that a launcher has dropped.
        is_mpi = bool(set(launcher) & set(shell.MPI_LAUNCHERS))
        if not (is_mpi or re.search(r"--export|\benv -", before)):
            for name in self._variables.exported_paths(offset):
                options += ["--env", name]
        return bash.join([*target.program, "run", *options, target.image, "--"])

    def _already_moved(self, first: Word, arguments: list[str]) -> None:
        """Counts a command that uses `tfcontainer run`, and notes if its image is another."""
        if "run" not in arguments[:4] or "--" not in arguments:
            return
        self.in_image += 1
        image = arguments[arguments.index("--") - 1]
        is_plain = not re.search(r"[$\\]|^-", image)
        if is_plain and not self._target.image.replace("'", "").endswith(image.lstrip("./~")):
            self._draft.leave(first.start, f"it runs in {image} already.")

    def _visit_inside(self, script: Word, launcher: list[str]) -> None:
        """Converts the quoted argument of `bash -c` or `eval`."""
        needs_quotes = re.search(r"""['"\\$]""", self._run(launcher, script.start))
        if needs_quotes or not script.is_quoted_whole:
            self._leave_unknown(script)
        elif REFERENCE.fullmatch(script.bare):
            variable = Word(script.bare, script.start + 1, script.end - 1)
            if not self._move(variable, launcher, variable.start):
                self._leave_unknown(script)
        else:
            inside = shell.parse(self._source, script.start + 1, script.end - 1)
            if any(node.is_unreadable for node in inside.walk()):
                self._leave_unknown(script)
            else:
                self.visit(inside)

    def _other(self, words: Sequence[Word]) -> None:
        """Leaves a program on the host, with a note if it might need the image."""
        name, start, arguments = words[0].name, words[0].start, words[1:]
        files = [word for word in arguments if not word.bare.startswith("-")]
        if name in programs.RUNTIMES:
            text = f"it uses a container of its own. For the image, write {_RUN} in its place."
            self._draft.leave(start, text)
        elif name.startswith("python2"):
            self._draft.leave(start, "the image has no Python 2.")
        elif name in ("which", "type", "command") and any(
            re.fullmatch(r"python[\d.]*|conda|mamba|nvcc|pip3?", word.bare) for word in arguments
        ):
            self._draft.leave(start, "it looks on the host, and not in the image.")
        elif name in (*SHELLS, "source", ".") and files:
            if not programs.SHELL_SETUP.search(files[0].bare):
                text = f"{files[0].text} was not read. Convert it if it runs Python."
                self._draft.leave(start, text)
        elif name in programs.MAY_RUN_OTHERS:
            if any(programs.MENTIONS_PYTHON.search(word.text) for word in arguments):
                self._leave_unknown(words[0])
        elif name not in programs.RUNS_NOTHING:
            self._leave_unknown(words[0])

    def _leave_unknown(self, word: Word) -> None:
        shown = word.text if len(word.text) < 60 else "this"
        text = f"{shown} runs on the host. If it needs Python or CUDA, put {_RUN} before it."
        self._draft.leave(word.start, text)


def _inline_script(words: Sequence[Word]) -> Word | None:
    """Returns the argument of `eval` or `bash -c`, or None for any other command."""
    if words[0].name == "eval" and len(words) == 2:
        return words[1]
    at = shell.script_index([word.bare for word in words])
    return words[at] if at else None
