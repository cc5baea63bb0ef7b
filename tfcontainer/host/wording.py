"""Helps to word messages."""

from collections.abc import Sequence


def first_few(names: Sequence[str], limit: int) -> str:
    """Returns "a, b, and 3 more", or all of the names if there are no more than `limit`."""
    listed = ", ".join(names[:limit])
    if len(names) <= limit:
        return listed
    return f"{listed}, and {len(names) - limit} more"


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns a line for each row, with the cells aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def file_size(size: int) -> str:
    """Returns a number of bytes as "86 kB", "4.6 MB", "769 MB" or "3.64 GB"."""
    if size >= 1e9:
        return f"{size / 1e9:.2f} GB"
    if size >= 1e7:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
