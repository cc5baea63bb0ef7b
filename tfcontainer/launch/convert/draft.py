"""A script with the changes that are to be made to it, and a note on each."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass

from tfcontainer.diagnosis.findings import printable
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


class Draft:
    def __init__(self, root: Node) -> None:
        self._source, self._root = root.source, root
        self._line_ends = [match.start() for match in re.finditer(b"\n", root.source)]
        self._edits: list[tuple[int, int, str]] = []
        self._removals: dict[Node, tuple[str, bool]] = {}
        """For each, the reason, and whether the user must check it."""
        self._emptied: set[Node] = set()
        self._notes: dict[int, list[Note]] = defaultdict(list)
        self.keep_commands_before = 0
        """A command before this byte is replaced, since a comment would not end the directives."""

    @property
    def notes(self) -> list[Note]:
        return sorted({note for notes in self._notes.values() for note in notes})

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def note(self, offset: int, text: str, *, needs_checking: bool = False) -> None:
        """Puts a comment above the statement at this byte."""
        start = self._line_start(offset)
        while not self._takes_comment(start):
            start = self._line_start(start - 1)
        line = bisect_left(self._line_ends, offset) + 1
        # A note quotes the script, and must stay one line of plain text.
        plain = printable(text.replace("\\\n", " "))
        self._notes[start].append(Note(line, " ".join(plain.split()), needs_checking))

    def point_out(self, offset: int, text: str) -> None:
        """Adds a note that the user must check."""
        self.note(offset, text, needs_checking=True)

    def leave(self, offset: int, reason: str) -> None:
        """Adds a note, for the user to check, on why something was not changed."""
        self.point_out(offset, f"Left alone: {reason}")

    def remove(self, node: Node, reason: str, *, needs_checking: bool = False) -> None:
        """Removes a command, and so each statement around it that is left with nothing to do."""
        self._removals[node] = reason, needs_checking
        self._emptied.add(node)
        for above in node.ancestors():
            if above.type not in ("list", "redirected_statement"):
                break
            if not all(map(_only_silences, set(above.named_children) - self._emptied)):
                break
            self._emptied.add(above)

    def is_removed(self, node: Node) -> bool:
        return any(each in self._removals for each in (node, *node.ancestors()))

    def finish(self) -> str:
        """Makes the changes, and returns the script."""
        commented = set()
        for node, (reason, needs_checking) in self._removals.items():
            statement = node
            while statement.parent and statement.parent in self._emptied:
                statement = statement.parent
            if self._can_be_a_comment(statement):
                what = "Commented out"
                commented.add(statement)
            else:
                what = f"`{node.text}` became `true`"
                self.replace(node.start_byte, node.end_byte, "true")
            self.note(node.start_byte, f"{what}: {reason}", needs_checking=needs_checking)
        for node in commented:
            self.replace(node.start_byte, node.end_byte, "# " + node.text.replace("\n", "\n# "))
        for start in self._notes:
            self.replace(start, start, self._new_comments(start))

        pieces, done = [], 0
        for start, end, text in sorted(self._edits):
            pieces += [shell.decode(self._source[done:start]), text]
            done = end
        return "".join(pieces) + shell.decode(self._source[done:])

    def _new_comments(self, start: int) -> str:
        """Returns the comments for the line at `start`, less those of an earlier conversion."""
        line = shell.decode(self._source[start : self._line_end(start)])
        indent = line[: len(line) - len(line.lstrip(" \t"))]
        comments = dict.fromkeys(f"{_MARK}{note}" for note in self._notes[start])
        while start and (above := self._line_above(start)).lstrip().startswith(b"#"):
            comments.pop(shell.decode(above).strip(), None)
            start -= len(above)
        return "".join(f"{indent}{comment}\n" for comment in comments)

    def _can_be_a_comment(self, statement: Node) -> bool:
        source, block = self._source, statement.parent
        start = self._line_start(statement.start_byte)
        before = source[start : statement.start_byte]
        after = source[statement.end_byte : self._line_end(statement.end_byte)]
        if before.strip() or not re.fullmatch(rb"\s*;?\s*(#.*)?", after):
            return False
        if start < self.keep_commands_before or not self._takes_comment(start):
            return False
        if not block or statement not in block.statements:
            return False
        # Bash allows no empty block.
        return block is self._root or not block.statements <= self._emptied

    def _takes_comment(self, start: int) -> bool:
        """Whether a comment may go before the line at `start`, and change nothing."""
        if start == 0:
            return True
        before = self._line_above(start)
        if before.endswith(b"\\\n") and not before.lstrip().startswith(b"#"):
            return False
        node = _around(self._root, start - 1)
        return node.type in shell.BLOCKS and not any(up.type in _TEXT for up in node.ancestors())

    def _line_start(self, offset: int) -> int:
        return self._source.rfind(b"\n", 0, offset) + 1

    def _line_above(self, start: int) -> bytes:
        return self._source[self._line_start(start - 1) : start]

    def _line_end(self, offset: int) -> int:
        end = self._source.find(b"\n", offset)
        return len(self._source) if end < 0 else end


def _only_silences(node: Node) -> bool:
    return node.type == "file_redirect" and bool(re.search(r"/dev/null$|>&\d$", node.text))


def _around(root: Node, offset: int) -> Node:
    """Returns the smallest named node that holds this byte."""
    node = root
    while at := bisect_right(node.children, offset, key=lambda child: child.start_byte):
        child = node.children[at - 1]
        if child.end_byte <= offset or not child.is_named:
            break
        node = child
    return node
