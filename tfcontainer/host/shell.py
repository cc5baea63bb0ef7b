"""Reads shell, with tree-sitter: its structure, its commands, and the program that each runs."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os.path import basename

import tree_sitter
import tree_sitter_bash

SHELLS = ("bash", "sh", "zsh", "dash", "ksh")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "ibrun", "jsrun", "aprun", "prun")
LAUNCHERS = (
    *MPI_LAUNCHERS, "horovodrun", "command", "env", "exec", "ionice", "nice", "nohup", "numactl",
    "setsid", "stdbuf", "sudo", "taskset", "time", "timeout", "unbuffer", "xargs", "xvfb-run",
)  # fmt: skip
"""Programs that run the command after their own options. The scheduler's is not in any image."""
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
BLOCKS = (
    "program", "do_group", "compound_statement", "subshell", "if_statement", "elif_clause",
    "else_clause", "case_statement", "case_item",
)  # fmt: skip
"""The nodes whose children are statements."""
_COMMANDS = ("command", "declaration_command", "unset_command")
_SUBSTITUTIONS = ("command_substitution", "process_substitution", "arithmetic_expansion")
_WORDS = (
    "word", "string", "raw_string", "ansi_c_string", "concatenation", "expansion",
    "array", *_SUBSTITUTIONS,
)  # fmt: skip
_NOT_ARGUMENTS = ("file_redirect", "herestring_redirect", "<<", "<<-", "heredoc_start", "comment")
_SEPARATORS = (";", ";;", "&", "&&", "|", "||", "|&", "(", ")")

# Of the launchers' options, those that take no value. Any other is assumed to take one.
_FLAGS = (
    "--", "-l", "--label", "-u", "--unbuffered", "-v", "--verbose", "--pty", "--exclusive",
    "--exact", "--overlap", "--oversubscribe", "--allow-run-as-root", "--preserve-status",
    "--foreground",
)  # fmt: skip
_OWN_FLAGS = {
    "command": ("-p",),
    "env": ("-", "-i"),
    "sudo": ("-E", "-H", "-i", "-n"),
    "time": ("-a", "-p"),
    "xargs": ("-r", "-t"),
    "xvfb-run": ("-a", "-d", "--auto-servernum"),
}
_TAKES_A_NAME = ("-J", "--job-name", "-p", "--partition", "-A", "--account", "-n", "--name")
_TAKES_TWO = ("-mca", "--mca", "-genv", "-env")
_SETTING = re.compile(
    r"-|\d[\d.,-]*[smhd]?$|0x|\w+=|\$\{?\w*(?i:args|opts|options|flags|params)\W*$"
)
"""An option, a number, an assignment, or a variable whose name says that it holds options."""
_PROGRAM = re.compile(r"python[\d.]*|pip3?|.*\.(py|sh)")

# The grammar misreads these. It is shown something harmless of the same length in their place.
_MISREAD = [
    # To bash, a carriage return or a byte of any encoding is part of a word.
    (rb"[^\t\n -~]", b"."),
    # Bash ends a command at a backslash before a space, an empty line or a comment.
    (rb"(?<!\\)\\(?=\Z|[ \t]+\n|\n[ \t]*(?:\n|#|\Z))", b" "),
    # A line that starts with a backslash would be joined to the one before.
    (rb"(?<=\n)\\(?=\w)", b"_"),
    # `time` would be a program, and a block after it its arguments.
    (rb"(?m)^([ \t]*)time(?= +(\{|for|while|until|if|case)\s)", rb"\1    "),
    # In `A=$B/$C/run.py`, the word would end at the second $, and the rest be a command.
    (rb"(?<=[\w/.:,+@%-])\$(?=\w)", b"_"),
]


@dataclass(eq=False)
class Node:
    """A copy of tree-sitter's node, which has the disguised text and is slow to find its parent."""

    source: bytes = field(repr=False)
    type: str
    start_byte: int
    end_byte: int
    is_named: bool
    is_unreadable: bool
    role: str | None
    """In its parent, such as `argument`."""
    parent: "Node | None" = field(repr=False)
    children: list["Node"] = field(default_factory=list)

    @property
    def text(self) -> str:
        return decode(self.source[self.start_byte : self.end_byte])

    @property
    def named_children(self) -> list["Node"]:
        return [child for child in self.children if child.is_named]

    def with_role(self, *roles: str) -> list["Node"]:
        return [child for child in self.children if child.role in roles]

    @cached_property
    def statements(self) -> set["Node"]:
        """The statements in its body, if it is a block. An `if`'s condition is not among them."""
        if self.type not in BLOCKS:
            return set()
        opening = next((at for at, child in enumerate(self.children) if child.type == "then"), 0)
        others = ("comment", "elif_clause", "else_clause")
        return {
            child
            for child in self.children[opening:]
            if child.is_named and child.type not in others and child.role != "value"
        }

    def walk(self) -> Iterator["Node"]:
        """Yields this node and all below it, in the order of the text."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += reversed(node.children)

    def ancestors(self) -> Iterator["Node"]:
        parent = self.parent
        while parent:
            yield parent
            parent = parent.parent


@dataclass(frozen=True)
class Word:
    text: str
    """As it was typed."""
    start: int
    end: int
    """In bytes."""

    @cached_property
    def bare(self) -> str:
        """The text without its quotes. Nothing in it is expanded."""
        return " ".join(split(self.text))

    @property
    def name(self) -> str:
        """The last part of the path that it names."""
        return basename(self.bare)

    @property
    def is_quoted_whole(self) -> bool:
        return bool(re.fullmatch(r"""'[^']*'|"(\\.|[^"\\])*\"""", self.text, re.DOTALL))


@dataclass(frozen=True)
class Command:
    """A simple command."""

    node: Node
    words: list[str]
    """Without quotes and redirections, and with the assignments that come first."""

    @property
    def program(self) -> list[str]:
        """The words from the program on. Empty if it only assigns."""
        return self.words[program_index(self.words) :]


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(source: bytes) -> str:
    return source.decode(errors="surrogateescape")


def parse(source: bytes, start: int = 0, end: int | None = None) -> Node:
    """Returns the tree of a script, or of a part of it, such as the argument of `bash -c`."""
    disguised = source[start:end]
    for pattern, replacement in _MISREAD:
        disguised = re.sub(pattern, replacement, disguised)
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))

    def copy(node: tree_sitter.Node, role: str | None, parent: Node | None) -> Node:
        first, last = start + node.start_byte, start + node.end_byte
        is_unreadable = node.is_error or node.is_missing
        return Node(source, node.type, first, last, node.is_named, is_unreadable, role, parent)

    top = parser.parse(disguised).root_node
    root = copy(top, None, None)
    waiting = [(top, root)]
    while waiting:
        original, parent = waiting.pop()
        cursor = original.walk()
        has_more = cursor.goto_first_child()
        while has_more and cursor.node:
            parent.children.append(copy(cursor.node, cursor.field_name, parent))
            waiting.append((cursor.node, parent.children[-1]))
            has_more = cursor.goto_next_sibling()
    return root


def commands(script: str) -> list[Command]:
    """Returns a script's simple commands in order, with those in blocks, functions and $(...)."""
    found = []
    for node in parse(encode(script)).walk():
        if node.type == "command":
            assignments = [part for part in node.children if part.type == "variable_assignment"]
            parts = [*map(_word, assignments), *words(node)]
        elif node.type in _COMMANDS:
            parts = list(map(_word, node.children))
        elif node.type == "variable_assignment" and node.parent:
            parts = [] if node.parent.type in _COMMANDS else [_word(node)]
        else:
            continue
        if parts:
            found.append(Command(node, [part.bare for part in parts]))
    return found


def pieces(line: str) -> Iterator[tuple[str, str]]:
    """Cuts a line at its operators, and yields each piece after the operator that precedes it.

    The line may be part of a block, so keywords stay in the pieces. Redirections do not.
    """
    source = encode(line)
    operator, piece, done = "", b"", 0
    waiting = [parse(source)]
    while waiting:
        node = waiting.pop()
        if node.type in _NOT_ARGUMENTS:
            target = node.with_role("destination")[:1]  # any others are the command's arguments
            piece += source[done : node.start_byte]
            done = target[0].end_byte if target else node.end_byte
        elif node.type in _SEPARATORS and node.text:
            piece += source[done : node.start_byte]
            yield operator, decode(piece).strip(" \t")
            operator, piece, done = node.type, b"", node.end_byte
        elif node.type not in _WORDS:
            waiting += reversed(node.children)
    yield operator, decode(piece + source[done:]).strip(" \t")


def split(command: str) -> list[str]:
    """Returns one command's words, or none if a quote is left open. $(a b) is given as $(...)."""
    if not re.search(r"""['"\\`(]""", command):
        return re.findall(r"[^ \t\n]+", command)
    if re.search(r"[$<>]\(|`|\\\n", command):
        command = _simplified(command)
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\n", True, ""
    try:
        return list(lexer)
    except ValueError:
        return []


def _simplified(command: str) -> str:
    """Takes out what shlex does not know: substitutions, and continued lines."""
    source = encode(f": {command}")
    kept, done = [], len(": ")
    for node in parse(source).walk():
        is_substitution = node.type in _SUBSTITUTIONS
        if node.start_byte >= done and (is_substitution or node.type == "raw_string"):
            kept.append(source[done : node.start_byte].replace(b"\\\n", b""))
            kept.append(b"$(...)" if is_substitution else encode(node.text))
            done = node.end_byte
    kept.append(source[done:].replace(b"\\\n", b""))
    return decode(b"".join(kept))


def program_index(command: Sequence[str]) -> int:
    """Returns where a command's program is, after assignments and launchers; or else its length."""
    at = 0
    while at < len(command):
        if ASSIGNMENT.fullmatch(command[at]):
            at += 1
        elif is_launcher(command[at:]):
            at += after_options(command[at:])
        else:
            break
    return at


def is_launcher(command: Sequence[str]) -> bool:
    if command[0] == "command" and {"-v", "-V"} & set(command[1:2]):
        return False
    return basename(command[0]) in LAUNCHERS


def after_options(command: Sequence[str], programs: Collection[str] = ()) -> int:
    """Returns where the launcher `command[0]` has the command that it runs; or else its length.

    No table has every launcher's options. So a word after an option is taken for its value, unless
    it is Python, a script, a shell, a launcher or one of `programs`.
    """
    launcher, at = basename(command[0]), 1
    flags = {*_FLAGS, *_OWN_FLAGS.get(launcher, ())}
    if launcher in ("env", "sudo"):
        flags.remove("-u")
    while at < len(command):
        word, before, name = command[at], command[at - 1], basename(command[at])
        is_value = re.fullmatch(r"-[A-Za-z]|-[a-z_-]{2,}", before) and before not in flags
        is_program = _PROGRAM.fullmatch(name) or name in (*SHELLS, *LAUNCHERS) or name in programs
        if word in _TAKES_TWO:
            at += 2
        elif _SETTING.match(word) or (before == "timeout" and word.startswith("$")):
            pass
        elif not is_value or (is_program and before not in _TAKES_A_NAME):
            return at
        at += 1
    return len(command)


def operand_index(command: Sequence[str]) -> int | None:
    """Returns where a shell's command line has its first word that is no option or its value."""
    for at in range(1, len(command)):
        is_value = re.fullmatch(r"[-+][a-z]*[oO]", command[at - 1])  # as in `-o pipefail`
        if not (is_value or command[at].startswith(("-", "+"))):
            return at
    return None


def script_index(command: Sequence[str]) -> int | None:
    """Returns where `bash -c` or another shell has its script, or None for any other command."""
    if not command or basename(command[0]) not in SHELLS:
        return None
    at = operand_index(command)
    has_script = any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in command[1:at])
    return at if has_script else None


def words(command: Node) -> list[Word]:
    """Returns a command's name and arguments, without assignments and redirections."""
    nodes = command.with_role("name", "argument")
    for redirection in redirections(command):
        nodes += redirection.with_role("destination")[1:]  # only the first is one
    found: list[Word] = []
    for node in nodes:
        # The grammar ends a word where its line is continued, and bash does not.
        if found and command.source[found[-1].end : node.start_byte] == b"\\\n":
            first = found.pop()
            found.append(Word(f"{first.text}\\\n{node.text}", first.start, node.end_byte))
        elif node.text:
            found.append(_word(node))
    return found


def _word(node: Node) -> Word:
    return Word(node.text, node.start_byte, node.end_byte)


def redirections(command: Node) -> list[Node]:
    """Returns the redirections that follow a command.

    If it is the last of a pipeline or a list, the grammar gives them to the whole.
    """
    node = command
    while node.parent and node.parent.end_byte == command.end_byte:
        node = node.parent
    if node.parent and node.parent.type == "redirected_statement" and node.role == "body":
        return node.parent.with_role("redirect")
    return []


def function_names(root: Node) -> set[str]:
    definitions = (node for node in root.walk() if node.type == "function_definition")
    return {name.text for node in definitions for name in node.with_role("name")}


def assignment(node: Node) -> tuple[str, str]:
    """Returns the variable's name, and its value without quotes."""
    name, _, value = node.text.partition("=")
    return name.removesuffix("+"), re.sub("[\"']", "", value)
