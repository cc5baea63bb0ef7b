"""A script with the changes that are to be made to it, and a note on each."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tfcontainer.host import shell
from tfcontainer.host.shell import Node

_MARK = "# tfcontainer: "
_TEXT = ("string", "heredoc_body", "command_substitution", "ERROR")


@dataclass(frozen=True, order=True)
class Note:
    line: int
    """In the user's own script."""
    text: str
    needs_checking: bool = False

    def __str__(self) -> str:
        return f"CHECK: {self.text}" if self.needs_checking else self.text


class _Edit(NamedTuple):
    start: int
    end: int
    text: bytes


class _Removal(NamedTuple):
    node: Node
    reason: str
    needs_checking: bool


class Draft:
    def __init__(self, root: Node) -> None:
        self._source, self._root = root.source, root
        self._line_ends = [match.start() for match in re.finditer(b"\n", root.source)]
        self._edits: list[_Edit] = []
        self._removals: dict[Node, _Removal] = {}
        self._emptied: set[Node] = set()
        self._notes: dict[int, list[Note]] = defaultdict(list)
        self.keep_commands_before = 0
        """A command before this byte is replaced, since a comment would not end the directives."""

    @property
    def notes(self) -> list[Note]:
        return sorted({note for notes in self._notes.values() for note in notes})

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append(_Edit(start, end, shell.encode(text)))

    def note(self, offset: int, text: str, *, needs_checking: bool = False) -> None:
        """Puts a comment above the statement at this byte."""
        start = _line_start(self._source, offset)
        while not _takes_comment(self._root, start):
            start = _line_start(self._source, start - 1)
        line = bisect_left(self._line_ends, offset) + 1
        # A note quotes the script, and must stay one line of plain text.
        plain = "".join(c if c.isprintable() else " " for c in text.replace("\\\n", " "))
        self._notes[start].append(Note(line, " ".join(plain.split()), needs_checking))

    def point_out(self, offset: int, text: str) -> None:
        """Adds a note that the user must check."""
        self.note(offset, text, needs_checking=True)

    def leave(self, offset: int, reason: str) -> None:
        """Adds a note, for the user to check, on why something was not changed."""
        self.point_out(offset, f"Left alone: {reason}")

    def remove(self, node: Node, reason: str, *, needs_checking: bool = False) -> None:
        self._removals[node] = _Removal(node, reason, needs_checking)
        self._mark_emptied(node)

    def is_removed(self, node: Node) -> bool:
        return any(each in self._removals for each in (node, *node.ancestors()))

    def finish(self) -> str:
        """Makes the changes, and returns the script."""
        commented = set()
        for removal in self._removals.values():
            statement = self._statement(removal.node)
            if self._can_be_a_comment(statement):
                what = "Commented out"
                commented.add(statement)
            else:
                what = f"`{removal.node.text}` became `true`"
                self.replace(removal.node.start_byte, removal.node.end_byte, "true")
            text = f"{what}: {removal.reason}"
            self.note(removal.node.start_byte, text, needs_checking=removal.needs_checking)
        for statement in commented:
            lines = self._source[statement.start_byte : statement.end_byte].decode(
                errors="surrogateescape"
            )
            self.replace(
                statement.start_byte, statement.end_byte, "# " + lines.replace("\n", "\n# ")
            )

        pieces, done = [], 0
        for start, end, new in sorted([*self._comments(), *self._edits], key=lambda e: e[:2]):
            pieces += [self._source[done:start], new]
            done = end
        return b"".join([*pieces, self._source[done:]]).decode(errors="surrogateescape")

    def _comments(self) -> list[_Edit]:
        """Returns the edits that add the notes, less those left by an earlier conversion."""
        edits = []
        for start, notes in self._notes.items():
            line = self._source[start : _line_end(self._source, start)].decode(
                errors="surrogateescape"
            )
            indent = line[: len(line) - len(line.lstrip(" \t"))]
            present = self._comments_above(start)
            for comment in dict.fromkeys(f"{_MARK}{note}" for note in notes):
                if comment not in present:
                    edits.append(_Edit(start, start, f"{indent}{comment}\n".encode()))
        return edits

    def _comments_above(self, start: int) -> list[str]:
        comments = []
        while start:
            end, start = start, _line_start(self._source, start - 1)
            line = self._source[start:end].decode(errors="surrogateescape").strip()
            if not line.startswith("#"):
                break
            comments.append(line)
        return comments

    def _statement(self, node: Node) -> Node:
        """Returns the largest statement around a removed command that does nothing else."""
        while node.parent and node.parent in self._emptied:
            node = node.parent
        return node

    def _mark_emptied(self, node: Node) -> None:
        """Marks a removed command, and each statement around it that is left with nothing to do."""
        self._emptied.add(node)
        for above in node.ancestors():
            parts = above.named_children if above.type in ("list", "redirected_statement") else []
            if not parts or not all(
                part in self._emptied or _only_silences(part) for part in parts
            ):
                break
            self._emptied.add(above)

    def _can_be_a_comment(self, statement: Node) -> bool:
        source, block = self._source, statement.parent
        start = _line_start(source, statement.start_byte)
        before = source[start : statement.start_byte]
        after = source[statement.end_byte : _line_end(source, statement.end_byte)]
        if before.strip() or not re.fullmatch(rb"\s*;?\s*(#.*)?", after):
            return False
        if start < self.keep_commands_before or not _takes_comment(self._root, start):
            return False
        if not block or statement not in block.statements:
            return False
        # Bash allows no empty block.
        return block is self._root or not block.statements <= self._emptied


def _only_silences(node: Node) -> bool:
    return node.type == "file_redirect" and bool(re.search(r"/dev/null$|>&\d$", node.text))


def _line_start(source: bytes, offset: int) -> int:
    return source.rfind(b"\n", 0, offset) + 1


def _line_end(source: bytes, offset: int) -> int:
    end = source.find(b"\n", offset)
    return len(source) if end < 0 else end


def _takes_comment(root: Node, start: int) -> bool:
    """Whether a comment may go before the line at `start`, and change nothing."""
    if start == 0:
        return True
    before = root.source[_line_start(root.source, start - 1) : start]
    if before.endswith(b"\\\n") and not before.lstrip().startswith(b"#"):
        return False
    node = _around(root, start - 1)
    return node.type in shell.BLOCKS and not any(above.type in _TEXT for above in node.ancestors())


def _around(root: Node, offset: int) -> Node:
    """Returns the smallest named node that holds this byte."""
    node = root
    while at := bisect_right(node.children, offset, key=lambda child: child.start_byte):
        child = node.children[at - 1]
        if child.end_byte <= offset or not child.is_named:
            break
        node = child
    return node
