"""Adds zstd to the log formats that node/logs reads, which may use only the standard library."""

import io
from collections.abc import Iterator

import zstandard

from tfcontainer.diagnosis.logs import compressed


def blocks(file: io.BufferedReader) -> Iterator[bytes]:
    """Yields a log's bytes, decompressed.

    Of a file that is cut short or damaged, yields all that can be read, then raises OSError.
    """
    return compressed.blocks(file, _unzstd)


def _unzstd(file: io.BufferedReader) -> zstandard.ZstdDecompressionReader:
    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
