"""Reads a log as it is, or through the decompressor that its first bytes call for."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator

import zstandard

from tfcontainer.node.logs.lines import BLOCK

ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
"""What reading a damaged file raises."""


def blocks(file: io.BufferedReader) -> Iterator[bytes]:
    """Of a file that is cut short or damaged, yields all that can be read before raising."""
    stream, block = _decompressed(file), bytearray()
    try:
        while piece := stream.read1(BLOCK):
            block += piece
            if len(block) >= BLOCK:
                yield bytes(block)
                block.clear()
    except ERRORS:
        yield bytes(block)
        raise
    yield bytes(block)


def _decompressed(file: io.BufferedReader) -> io.BufferedIOBase | zstandard.ZstdDecompressionReader:
    magic = file.peek(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
        return bz2.BZ2File(file)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if magic.startswith(zstandard.FRAME_HEADER):
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return file
