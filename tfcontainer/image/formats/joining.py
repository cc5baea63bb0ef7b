"""Joins a file table's data into one run of blocks: copied from segments, or compressed now."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from tfcontainer.host import parallel
from tfcontainer.host.progress import Report
from tfcontainer.image.formats.blocks import NO_FRAGMENT, Block, BlockReader, BlockWriter, Place
from tfcontainer.image.formats.table import FileTable, Packed, unpacked

_CHUNK = 1 << 21
_FLUSH_EVERY = 1 << 28


def write_data(
    out: BinaryIO, writer: BlockWriter, files: FileTable, report: Report
) -> dict[str, Place]:
    """Writes each distinct file once, through `writer`. Returns their places, by SHA-256."""
    packed: dict[BlockReader, dict[str, Place]] = defaultdict(dict)
    places: dict[str, Place] = {}
    distinct = {files[p].value: p for p in sorted(files) if files[p].is_file}
    for sha256, path in distinct.items():
        data = files[path].data
        if isinstance(data, Packed):
            packed[data.segment][sha256] = data.place
        else:
            with unpacked(data) as stream:
                places[sha256] = writer.add(path, stream).place
    writer.flush()

    total = writer.end + sum(os.fstat(segment.file.fileno()).st_size for segment in packed)
    # Mounting the image waits for the disk, so that is set to work as the data are copied.
    with ThreadPoolExecutor(1) as flusher:
        flushes, flushed_at = [], 0
        for segment, wanted in packed.items():
            assert segment.compression == writer.compression
            for chunk in _plan(segment, wanted, writer, places):
                writer.copy(chunk)
                report(writer.end, total)
                if writer.end - flushed_at > _FLUSH_EVERY:
                    flushes.append(flusher.submit(os.fdatasync, out))
                    flushed_at = writer.end
            if segment.is_temporary:
                segment.file.close()
        for flush in flushes:
            flush.result()
    return places


def _plan(
    segment: BlockReader, wanted: dict[str, Place], writer: BlockWriter, places: dict[str, Place]
) -> Iterator[bytes]:
    """Notes where the wanted files will be, and returns the bytes to write next for that."""
    numbers = sorted({place.fragment for place in wanted.values()} - {NO_FRAGMENT})
    fragments = [segment.fragments[number] for number in numbers]
    lengths = {place.start: place.length for place in wanted.values() if place.sizes}
    lengths |= {fragment.start: fragment.length for fragment in fragments}

    new_starts, end = {}, writer.end
    runs: list[list[int]] = []
    for start, length in sorted(lengths.items()):
        new_starts[start], end = end, end + length
        if runs and runs[-1][1] == start:
            runs[-1][1] += length
        else:
            runs.append([start, start + length])

    new_numbers = {number: new for new, number in enumerate(numbers, len(writer.fragments))}
    writer.fragments += [Block(new_starts[start], size) for start, size in fragments]
    for sha256, place in wanted.items():
        if place.sizes:
            places[sha256] = place._replace(start=new_starts[place.start])
        else:
            places[sha256] = place._replace(fragment=new_numbers.get(place.fragment, NO_FRAGMENT))
    chunks = (
        (at, min(_CHUNK, stop - at)) for start, stop in runs for at in range(start, stop, _CHUNK)
    )
    return parallel.ahead(lambda chunk: segment.raw(*chunk), chunks)
