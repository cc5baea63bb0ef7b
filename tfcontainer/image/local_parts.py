"""Finds the parts of a registry's SIF that this machine has: in an earlier image, or in the cache.

The SIF's list of parts only says where to look. The pull checks the whole file's digest afterwards.
"""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from tfcontainer.host import cache, parallel, progress
from tfcontainer.image.store import cached_part
from tfcontainer.registry import ranges
from tfcontainer.registry.blob_cache import Piece
from tfcontainer.registry.pull import RemoteImage
from tfcontainer.runtime import parts
from tfcontainer.runtime.parts import Part
from tfcontainer.runtime.sif import Sif

_SHORTEST_PIECE = 1 << 18
"""Fewer bytes between two downloads come sooner with them than one more request would."""

_Read = Callable[[], bytes | None]


def find(source: RemoteImage, earlier: BinaryIO | None) -> list[Piece]:
    """Returns the stretches of the SIF that need no download. `earlier` must stay open."""
    assert source.image.sif
    in_earlier = _listed(earlier) if earlier else []
    if not (in_earlier or _cache_has_segments()):
        return []
    try:
        with ranges.open_blob(source.client, source.image.sif) as file:
            wanted = _listed(file)
    except ranges.NoRangesError:
        return []
    if not wanted:
        return []

    with progress.step("Looking for the parts that are here already"):
        reads: dict[str, _Read] = {}
        if earlier:
            reads = _intact(earlier, in_earlier, {part.sha256 for part in wanted})
        missing = [part for part in wanted if part.sha256 not in reads]
        for part, is_cached in zip(missing, parallel.ahead(_is_cached, missing), strict=True):
            if is_cached:
                reads[part.sha256] = functools.partial(cached_part, part)

    pieces = []
    for run in _runs(part for part in wanted if part.sha256 in reads):
        if run[-1].end - run[0].offset >= _SHORTEST_PIECE:
            pieces += [Piece(part.offset, part.end, reads[part.sha256]) for part in run]
    return pieces


def _listed(file: BinaryIO) -> list[Part]:
    try:
        return parts.read(Sif(file)) or []
    except ValueError:  # it is pulled whole, and checked then
        return []


def _cache_has_segments() -> bool:
    return any(any(folder.glob("*")) for folder in cache.copies("segments", ""))


def _is_cached(part: Part) -> bool:
    return cached_part(part) is not None


def _intact(image: BinaryIO, listed: Sequence[Part], digests: set[str]) -> dict[str, _Read]:
    """Returns a way to read each of the image's undamaged parts that has one of these digests."""
    useful = [part for part in listed if part.sha256 in digests]
    damaged = set(parts.damaged(image, useful))
    reads: dict[str, _Read] = {}
    for part in useful:
        if part not in damaged:
            reads[part.sha256] = functools.partial(os.pread, image.fileno(), part.size, part.offset)
    return reads


def _runs(listed: Iterable[Part]) -> list[list[Part]]:
    """Groups the parts that follow one another with no gap."""
    runs: list[list[Part]] = []
    for part in listed:
        if runs and runs[-1][-1].end == part.offset:
            runs[-1].append(part)
        else:
            runs.append([part])
    return runs
