"""Reads another tool's TOML file, and checks the type of each value as it is asked for."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import tomli

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers.metadata import Line
from tfcontainer.resolve.readers.reading import require_few

T = TypeVar("T")
_TYPE_NAMES: dict[type, str] = {str: "a quoted string", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class _File:
    path: Path
    text: str

    @cached_property
    def line_numbers(self) -> dict[str, list[int]]:
        """The lines on which each key and each string stands, which the parser does not keep."""
        line_numbers: dict[str, list[int]] = {}
        for number, line in enumerate(self.text.split("\n"), 1):
            for groups in re.findall(r"""^\s*([\w.-]+)\s*=|"([^"]*)"|'([^']*)'|#.*""", line):
                line_numbers.setdefault("".join(groups), []).append(number)
        return line_numbers


@dataclass(frozen=True)
class Table:
    file: _File
    values: dict[str, Any]
    name: str = ""

    def __bool__(self) -> bool:
        return bool(self.values)

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    @property
    def path(self) -> Path:
        return self.file.path

    def table(self, *keys: str) -> "Table":
        """Returns the table under these keys, which is empty if there is none."""
        table = self
        for key in keys:
            table = replace(table, values=table._take(key, dict), name=f"{table.name}{key}.")
        return table

    def tables(self, key: str) -> list["Table"]:
        name = f"{self.name}{key}."
        return [replace(self, values=item, name=name) for item in self._items(key, dict)]

    def text(self, key: str) -> str:
        return self._take(key, str)

    def texts(self, key: str) -> list[str]:
        return self._items(key, str)

    def entries(self, key: str) -> list[Any]:
        entries = self._take(key, list)
        require_few(len(entries), str(self.path))
        return entries

    def line(self, key: str) -> Line | None:
        return Line(self.place(key), text) if (text := self.text(key)) else None

    def lines(self, key: str) -> list[Line]:
        return [Line(self.place(text, after=key), text) for text in self.texts(key)]

    def place(self, word: str, after: str = "") -> str:
        """Returns the file, and the first line with this key or string from the key `after` on."""
        start = self.file.line_numbers.get(after, [0])[0] if after else 0
        number = next((n for n in self.file.line_numbers.get(word, ()) if n >= start), None)
        return f"{self.path} line {number}" if number else str(self.path)

    def wrong(self, key: str, kind: str) -> Error:
        """Returns the Error for a key whose value should be `kind`."""
        return Error(f"{self.place(key)} has a wrong {self.name}{key}.", fix=f"make it {kind}.")

    def _take(self, key: str, kind: type[T]) -> T:
        """Returns the key's value, or an empty one of that type if the key is missing."""
        value = self.values.get(key, kind())
        if not isinstance(value, kind):
            raise self.wrong(key, _TYPE_NAMES[kind])
        return value

    def _items(self, key: str, kind: type[T]) -> list[T]:
        items = self.entries(key)
        if not all(isinstance(item, kind) for item in items):
            raise self.wrong(key, f"a list, with each entry {_TYPE_NAMES[kind]}")
        return items


def read(path: Path, *, limit: int = textfile.LIMIT) -> Table:
    text = textfile.read(path, fix="check the path.", limit=limit)
    try:
        return Table(_File(path, text), tomli.loads(text))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid TOML: {error}.", fix="correct it.") from error


def read_json(path: Path) -> Table:
    """Reads a JSON file that holds what a TOML file could."""
    text = textfile.read(path, fix="check the path.")
    fix = "have its tool write it again."
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON: {error}.", fix=fix) from error
    if not isinstance(values, dict):
        raise Error(f"{path} is not a JSON object.", fix=fix)
    return Table(_File(path, text), values)
