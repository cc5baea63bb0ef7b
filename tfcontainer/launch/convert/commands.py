"""Finds the program that each command runs, and moves it to the image if it is Python."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfcontainer.host import bash, shell
from tfcontainer.host.shell import SHELLS, Node, Word
from tfcontainer.launch.binds import IMAGE_FOLDERS
from tfcontainer.launch.convert import programs
from tfcontainer.launch.convert.draft import Draft
from tfcontainer.launch.convert.environment import OldEnvironment
from tfcontainer.launch.convert.needs import REBUILD, Contents, Needs
from tfcontainer.launch.convert.variables import REFERENCE, Variables
from tfcontainer.slurm import user_script

_RUN = "`tfcontainer run IMAGE --`"
_LOOKUPS = ("which", "type", "command")
_OLD_PROGRAM = re.compile(r"python[\d.]*|conda|mamba|nvcc|pip3?")
_PYTHON_COMMAND = re.compile(r"python3?(\s[^;&|<>]*)?\)?")
_PYTHON_ARGUMENT = re.compile(r"-[umc]$|.*\.py$|\$")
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
    contents: Contents = field(default_factory=Contents)


class Converter:
    """Visits a script, and records in a draft what is to change."""

    def __init__(
        self, root: Node, draft: Draft, target: Target, *, asks_for_gpus: bool, keep_set_up: bool
    ) -> None:
        self._draft, self._target, self._variables = draft, target, Variables(root)
        self._needs = Needs(target.image, target.contents)
        self._old = OldEnvironment(draft, self._variables, self._needs)
        if keep_set_up:  # it is still recognised, but changed in a draft that is thrown away
            self._old = OldEnvironment(Draft(root), self._variables, Needs("", Contents()))
        self._needs_gpu = asks_for_gpus and not self._variables.may_hide_gpus
        self._source, self._functions = root.source, shell.function_names(root)
        self.in_image = 0
        """How many commands run in the image, with those that did already."""

    def convert(self, root: Node) -> None:
        self._visit(root)
        self._old.point_out_settings()
        self._needs.point_out(self._draft)

    def _visit(self, top: Node) -> None:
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
                if above[0] not in ("declaration_command", "c_style_for_statement"):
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
        before = " ".join(word.bare for word in whole[: len(whole) - len(words)])
        launcher = self._variables.expand(before).split()
        if any(word.startswith(("--container", "--multi-prog")) for word in launcher):
            self._draft.leave(node.start_byte, "it starts a container or programs of its own.")
        elif words:
            for setting in filter(None, map(shell.ASSIGNMENT.fullmatch, launcher)):  # as of env
                self._old.settings.append((node.start_byte, setting[1], setting[2]))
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
        elif first.name in programs.ENVIRONMENT_MANAGERS:
            self._manager(words, launcher)
        elif first.name in programs.RUNTIMES:
            self._container(words, launcher)
        elif first.name == "eval" and len(words) == 2:
            self._visit_inside(words[1], launcher)
        elif at := shell.script_index([first.bare, *arguments]):
            self._visit_inside(words[at], launcher)
        elif first.name in _LOOKUPS and any(map(_OLD_PROGRAM.fullmatch, arguments)):
            self._draft.leave(first.start, "it looks on the host, and not in the image.")
        elif first.name in programs.RUNS_NOTHING or first.name == "command":
            return
        elif self._move(first, launcher, first.start):
            subcommand = "-".join([first.name, *arguments[:1]])  # as jupyter runs jupyter-lab
            if subcommand != first.name and subcommand in programs.PYTHON_TOOLS:
                self._needs.program(first.start, subcommand, programs.PYTHON_TOOLS[subcommand])
        elif wrapped := _wrapped_python(words):
            text = "this script was not read. It must run its arguments as a command."
            self._draft.point_out(first.start, text)
            self._program(node, wrapped, launcher)
        else:
            self._other(words)

    def _manager(self, words: Sequence[Word], launcher: list[str]) -> None:
        """Converts `conda run -n NAME python` and its like."""
        manager, command = words[0], programs.after_manager(words)
        if not (command and self._move(command[0], launcher, manager.start)):
            advice = f"If it starts Python, write {_RUN} in its place."
            self._draft.leave(manager.start, f"{manager.name} works on the host. {advice}")
            return
        options = " ".join(word.bare for word in words[1 : -len(command)])
        for name in re.findall(r"(?:-n|--name|-p|--prefix)[ =](\S+)", options):
            self._old.replaced(manager.start, name)
        if manager.name in ("pipenv", "pixi"):
            text = f"variables from {manager.name}'s files, such as .env, are no longer set."
            self._draft.point_out(manager.start, text)

    def _container(self, words: Sequence[Word], launcher: list[str]) -> None:
        """Converts `apptainer exec OLD.sif python`."""
        start = words[0].start
        binds, rest = programs.after_runtime(words)
        is_plain = len(rest) > 1 and all(map(self._is_plain_bind, binds))
        if is_plain and self._move(rest[1], launcher, start, binds):
            self._needs.tensorflow(start, self._variables.expand(rest[0].bare))
            text = f"the image replaces {rest[0].text}, and must have its packages and files."
            self._draft.point_out(start, text)
        else:
            text = f"it uses a container of its own. For the image, write {_RUN} in its place."
            self._draft.leave(start, text)

    def _is_plain_bind(self, bind: str) -> bool:
        """Whether `run` takes this for one bind, and allows it."""
        text = self._variables.expand(bind.strip("\"'"))
        destination = text.split(":")[:2][-1]
        return not (re.search(r"[,\s]", text) or posixpath.normpath(destination) in IMAGE_FOLDERS)

    def _move(self, word: Word, launcher: list[str], start: int, binds: Sequence[str] = ()) -> bool:
        """Moves a program to the image if it is Python's, and returns whether it did.

        What lies between `start` and the program's name is dropped.
        """
        program = self._in_image(word)
        if not program:
            return False
        self._draft.replace(start, word.end, f"{self._run(launcher, binds)} {program}")
        change = ""
        if not program.endswith(word.text):
            change = f", with its {program} for {word.text}"
            if "/" in self._variables.expand(word.bare):
                self._old.replaced(start, word.bare)
        self._draft.note(start, f"Runs in the image{change}.")
        if program in programs.PYTHON_TOOLS:
            self._needs.program(start, program, programs.PYTHON_TOOLS[program])
        elif program in self._target.contents.tools:
            self._draft.point_out(start, f"this is now the image's {program}, and not the host's.")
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
        is_installed = word.bare == word.name or word.bare.endswith(f"/bin/{word.name}")
        is_known = word.name in (*programs.PYTHON_TOOLS, "pip", "pip3")
        contents = self._target.contents
        if (is_installed and is_known) or word.bare in contents.programs | contents.tools:
            return word.name
        values, appended = self._variables.values(word), self._variables.appended(word)
        if not values or re.search("[;&|]", appended):
            return None
        if all(map(_PYTHON_COMMAND.fullmatch, values)):
            return word.text
        return "python" if all(map(_PYTHON_PATH.fullmatch, values)) and not appended else None

    def _run(self, launcher: Sequence[str], binds: Sequence[str] = ()) -> str:
        """Returns the `tfcontainer run ... --` that goes before a program. `binds` are as typed."""
        target = self._target
        start = [*target.program, "run", *target.options]
        hides_gpus = user_script.NO_GPUS.search(" ".join(launcher))
        if target.has_cuda and (hides_gpus or not self._needs_gpu):
            start += ["--gpus", "auto"]
        options = [f"--bind {bind}" for bind in binds]
        return " ".join([bash.join(start), *options, bash.quote(target.image), "--"])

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
        needs_quotes = re.search(r"""['"\\$]""", self._run(launcher))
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
                self._visit(inside)

    def _other(self, words: Sequence[Word]) -> None:
        """Leaves a program on the host, with a note if it might need the image."""
        name, start, arguments = words[0].name, words[0].start, words[1:]
        files = [word for word in arguments if not word.bare.startswith("-")]
        if name.startswith("python2"):
            self._draft.leave(start, "the image has no Python 2.")
        elif name in (*SHELLS, "source", ".") and files:
            if not programs.SHELL_SETUP.search(files[0].bare):
                text = f"{files[0].text} was not read. Convert it if it runs Python."
                self._draft.leave(start, text)
        elif any(programs.MENTIONS_PYTHON.search(word.text) for word in arguments):
            self._leave_unknown(words[0])
        elif name in programs.MAY_RUN_OTHERS:
            return
        elif self._target.contents.programs and re.fullmatch(r"[\w.+-]+", words[0].bare):
            fix = f"add its package to the file that lists yours, and {REBUILD}"
            advice = f"If it came with the old environment, {fix}"
            self._draft.leave(start, f"{name} runs on the host. {advice}")
        else:
            self._leave_unknown(words[0])

    def _leave_unknown(self, word: Word) -> None:
        shown = word.text if len(word.text) < 60 else "this"
        text = f"{shown} runs on the host. If it needs Python or CUDA, put {_RUN} before it."
        self._draft.leave(word.start, text)


def _wrapped_python(words: Sequence[Word]) -> Sequence[Word]:
    """Returns the command in `pin_gpu.sh python train.py`. Empty for a command of another form."""
    if words[0].name in SHELLS and words[1:]:
        words = words[1:]
    command = programs.after_options(words)
    if len(command) < 2 or not (words[0].name.endswith(".sh") or "/" in words[0].bare):
        return []
    name, argument = command[0].name, command[1].bare
    is_python = programs.PYTHON.fullmatch(name) and _PYTHON_ARGUMENT.match(argument)
    return command if is_python or name == "tfcontainer" else []
