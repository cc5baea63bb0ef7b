"""Comparing and showing version numbers."""

from __future__ import annotations

import operator
import re

_RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "~=": operator.ge,
    ">": operator.gt,
}


def numbers(version: str | None) -> tuple[int, ...]:
    """Returns the numbers in a version, such as (2, 16, 1) for "2.16.1", or () for None."""
    return tuple(int(part) for part in re.findall(r"\d+", version or ""))


def dotted(parts: tuple[int, ...]) -> str:
    """Formats a version's numbers: (12, 1) gives "12.1"."""
    return ".".join(map(str, parts))


def capability(times_ten: int) -> str:
    """Formats a compute capability that is stored times ten: 86 gives "8.6"."""
    return f"{times_ten // 10}.{times_ten % 10}"


def allows(specifiers: str, version: str) -> bool:
    """Whether a version meets specifiers such as `>=1.26.0,<2.1.0`.

    A specifier in any other form counts as met. The `packaging` library may not be on the node.
    """
    actual = numbers(re.split(r"[^\d.]", version)[0])
    for relation, bound in re.findall(r"([<>!=~]=|[<>])\s*(\d+(?:\.\d+)*(?:\.\*)?)", specifiers):
        wanted = numbers(bound)
        width = len(wanted) if bound.endswith("*") else max(len(actual), len(wanted))
        left, right = ((parts + (0,) * width)[:width] for parts in (actual, wanted))
        if not _RELATIONS[relation](left, right):
            return False
        if relation == "~=" and left[: len(wanted) - 1] != wanted[:-1]:
            return False
    return True
