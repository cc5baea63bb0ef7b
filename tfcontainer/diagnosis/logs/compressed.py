"""Reads a log as it is, or through the decompressor that its first bytes call for."""

from __future__ import annotations

import io
from typing import Any, Callable, Iterator

from tfcontainer.diagnosis.logs.lines import BLOCK

_ZSTD = b"\x28\xb5\x2f\xfd"


def blocks(
    file: io.BufferedReader, unzstd: Callable[[io.BufferedReader], Any] | None = None
) -> Iterator[bytes]:
    """Yields a log's contents in blocks.

    If the file is cut short or damaged, it yields all that can be read, and then raises OSError.
    The standard library has no zstd, so the caller passes `unzstd` if it has one.
    """
    block = bytearray()
    try:
        stream = unzstd(file) if unzstd and file.peek(4).startswith(_ZSTD) else _decompressed(file)
        for piece in iter(lambda: stream.read1(BLOCK), b""):
            block += piece
            if len(block) >= BLOCK:
                yield bytes(block)
                block.clear()
    except Exception as error:  # each decompressor has errors of its own
        yield bytes(block)
        raise OSError(str(error)) from error
    yield bytes(block)


def _decompressed(file: io.BufferedReader) -> io.BufferedIOBase:
    """Returns a stream of the file's contents, through a decompressor if it needs one.

    Each is imported only then, because a Python that a site compiled often lacks bz2 or lzma.
    """
    magic = file.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.GzipFile(fileobj=file)
    if magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
        import bz2

        return bz2.BZ2File(file)
    if magic.startswith(b"\xfd7zXZ\0"):
        import lzma

        return lzma.LZMAFile(file)
    if magic.startswith(_ZSTD):
        raise OSError("it is compressed with zstd")
    return file
