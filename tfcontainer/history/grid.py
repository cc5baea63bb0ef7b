"""A sweep's grid: its names with their values, and which of those each element takes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
PLACEHOLDER = re.compile(rf"(?<!\$)\{{({NAME})\}}")
"""After a $ it is a shell's variable, or an interpolation of the program's."""

Values = dict[str, str]
"""One element's value of each name."""


@dataclass(frozen=True)
class Grid:
    """launch.sh has the same two rules, `element` and `filled`, since a script stands alone."""

    values: Mapping[str, list[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.values)

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    def element(self, index: int) -> Values:
        """Returns an element's values. The last name varies fastest, as in nested loops."""
        chosen = {}
        for name, values in reversed(list(self.values.items())):
            index, place = divmod(index, len(values))
            chosen[name] = values[place]
        return dict(reversed(chosen.items()))

    def commands(self, command: Sequence[str]) -> Iterator[list[str]]:
        """Yields each element's command. With no names, that is the command as it is."""
        for values in map(self.element, range(self.size)):
            yield [filled(word, values) for word in command]

    def placeholders(self, text: str) -> list[re.Match[str]]:
        return [found for found in PLACEHOLDER.finditer(text) if found[1] in self.values]


def filled(text: str, values: Values) -> str:
    """Returns the text with the values in place of their names. A value is not searched again."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def settings(values: Values) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]
