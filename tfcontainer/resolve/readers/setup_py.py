"""Reads setup.py without running it, by following its plain assignments."""

import ast
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers.metadata import Line, Metadata, marked
from tfcontainer.resolve.readers.reading import require_few

_FIX = "list the packages in a requirements file, and give that with -r."


class NotFollowed(Error):
    """The file may be sound, but only running it would tell what it requires."""


@dataclass(frozen=True)
class _Computed:
    """A value that only running the code would give."""

    place: str
    files: tuple[str, ...] = ()
    """The requirements files that the code names, and is taken to read."""


_Value = Line | _Computed | list["_Value"] | dict[str, "_Value"]


def parse(path: Path) -> Metadata:
    text = textfile.read(path, fix="check the path.", limit=textfile.SMALL)
    script = _Script(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as of old escapes in its strings
            script.follow(ast.parse(text).body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place = f"{path} line {error.lineno}" if isinstance(error, SyntaxError) else path
        raise NotFollowed(f"{place} cannot be read as Python 3.", fix=_FIX) from error
    return script.metadata()


class _Script:
    """The values of a setup.py's variables, and of the arguments of its call to setup()."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: dict[str, _Value] = {}
        self._arguments: dict[str, _Value] = {}
        self._branches: list[str] = []
        """The places where an `if` adds requirements."""

    def metadata(self) -> Metadata:
        name, python = self._arguments.get("name"), self._arguments.get("python_requires")
        metadata = Metadata(self._path, name=name.text if isinstance(name, Line) else "")
        metadata.python = python if isinstance(python, Line) else None
        metadata.dependencies = _lines(self._arguments.get("install_requires", []))
        extras = self._arguments.get("extras_require")
        for key, value in extras.items() if isinstance(extras, dict) else ():
            extra, _, marker = key.partition(":")  # an old way to write a marker
            try:
                lines = [marked(line, marker) for line in _lines(value)]
            except Error as error:
                metadata.notes.append(f"{error.summary} The extra {key!r} is left out.")
                continue
            if extra:
                metadata.extras.setdefault(canonicalize_name(extra), []).extend(lines)
            else:
                metadata.dependencies += lines
        metadata.warnings += [
            f"{place} depends on a condition, so it is left out." for place in self._branches
        ]
        return metadata

    def follow(self, statements: Iterable[ast.stmt]) -> None:
        """Notes what each statement assigns, as far as that can be told without running it."""
        for statement in statements:
            match statement:
                case ast.Assign(targets, value):
                    for target in targets:
                        self._assign(target, self._value(value))
                case ast.AnnAssign(target, _, value) if value:
                    self._assign(target, self._value(value))
                case ast.AugAssign(target, ast.Add(), value):
                    self._extend(target, self._value(value))
                case ast.Expr(ast.Call(ast.Attribute(target, "append" | "extend"), [value])):
                    self._extend(target, self._value(value))
                case ast.With(items, body):
                    for item in items:
                        if item.optional_vars:
                            self._assign(item.optional_vars, self._computed(item.context_expr))
                    self.follow(body)
                case ast.For(target, values, body):
                    self._assign(target, self._computed(values))
                    self.follow(body)
                case ast.If():
                    self._branch(statement)
                case ast.Try(body):
                    self.follow(body)
                case ast.FunctionDef(name, _, body):
                    self._names[name] = self._computed(statement)
                    if any(map(_is_setup, ast.walk(statement))):
                        self.follow(body)
            if isinstance(statement, ast.Expr | ast.Assign | ast.Return):
                for call in filter(_is_setup, ast.walk(statement)):
                    assert isinstance(call, ast.Call)
                    self._arguments |= self._keywords(call)

    def _branch(self, statement: ast.If) -> None:
        """Follows the branch that calls setup or goes through a file's lines, or else the last."""
        if any(map(_is_setup, ast.walk(statement))) or self._computed(statement.test).files:
            self.follow(statement.body)
            return
        for node in (node for line in statement.body for node in ast.walk(line)):
            match node:
                case ast.AugAssign(ast.Name(name)) | ast.Call(
                    ast.Attribute(ast.Name(name), "append" | "extend")
                ) if "req" in name.lower() or "dep" in name.lower():
                    self._branches.append(self._place(node))
        self.follow(statement.orelse)

    def _assign(self, target: ast.expr, value: _Value) -> None:
        match target:
            case ast.Name(name):
                self._names[name] = value
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))):
                if isinstance(table := self._names.get(name), dict):
                    self._names[name] = table | {key: value}

    def _extend(self, target: ast.expr, more: _Value) -> None:
        self._assign(target, self._joined([self._value(target), more], target))

    def _value(self, node: ast.expr) -> _Value:
        """Returns the value of an expression, or a _Computed if only running it would tell."""
        match node:
            case ast.Constant(str(text)):
                return Line(self._place(node), text)
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return self._joined(map(self._value, items), node)
            case ast.Starred(value) | ast.Call(ast.Name("list" | "sorted" | "tuple"), [value]):
                return self._value(value)
            case ast.Call(ast.Attribute(ast.Constant(str()) as value, "split" | "splitlines")):
                return self._value(value)
            case ast.BinOp(left, ast.Add(), right):
                parts = [self._value(left), self._value(right)]
                if not any(isinstance(part, Line) for part in parts):
                    return self._joined(parts, node)
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {
                    str(key.value): self._value(value)
                    for key, value in pairs
                    if isinstance(key, ast.Constant)
                }
            case ast.Call(ast.Name("dict")):
                return self._keywords(node)
            case ast.Subscript(value, ast.Constant(str(key))):
                if isinstance(table := self._value(value), dict) and key in table:
                    return table[key]
        return self._computed(node)

    def _keywords(self, call: ast.Call) -> dict[str, _Value]:
        values: dict[str, _Value] = {}
        for keyword in call.keywords:
            value = self._value(keyword.value)
            if keyword.arg:
                values[keyword.arg] = value
            elif isinstance(value, dict):
                values |= value
        return values

    def _joined(self, parts: Iterable[_Value], node: ast.expr) -> list[_Value]:
        joined: list[_Value] = []
        for part in parts:
            joined += part if isinstance(part, list) else [part]
            require_few(len(joined), self._place(node))
        return joined

    def _computed(self, node: ast.expr | ast.stmt) -> _Computed:
        """Returns a stand-in for code's value, with the requirements files that it seems to read.

        A file that the code itself names comes before any that it gets through a variable.
        """
        words: list[str] = []
        inherited: list[str] = []
        for part in ast.walk(node):
            value = self._names.get(part.id) if isinstance(part, ast.Name) else None
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                words.append(part.value.strip("/"))
            elif isinstance(value, Line):
                words.append(value.text)
            elif isinstance(value, _Computed):
                inherited += value.files
        # os.path.join("requirements", "base.txt") has the folder as another word.
        names = [word for word in words[:100] if word.endswith((".txt", ".in", ".pip"))]
        paths = [os.path.join(folder, name) for name in names for folder in ("", *words[:100])]
        files = [path for path in paths if os.path.isfile(self._path.parent / path)]
        return _Computed(self._place(node), tuple(dict.fromkeys(files or inherited)))

    def _place(self, node: ast.expr | ast.stmt) -> str:
        return f"{self._path} line {node.lineno}"


def _is_setup(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("setup") | ast.Attribute(_, "setup")):
            return True
    return False


def _lines(value: _Value) -> list[Line]:
    """Returns the requirements that a value stands for."""
    if isinstance(value, list):
        lines: list[Line] = []
        for item in value:
            lines += _lines(item)
            require_few(len(lines), lines[-1].place if lines else "")
        return lines
    if isinstance(value, Line):
        return [Line(value.place, text.strip()) for text in value.text.split("\n") if text.strip()]
    if isinstance(value, dict):
        return []
    if not value.files:
        summary = f"{value.place} computes requirements, and setup.py is never run."
        raise NotFollowed(summary, fix=_FIX)
    return [Line(value.place, f"-r {file}") for file in value.files]
