"""A SIF's list of parts: the place and digest of each stretch of its bytes, and whose they are.

The list is the object parts.json, and the SIF's id is the start of that object's SHA-256. It covers
every object that a build writes but itself. It leaves out the header and the descriptors, which
signing changes, and all that is added later: signatures and overlays.

A list may be false, so a part's bytes count only once they match its digest.
"""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from tfcontainer.host import parallel
from tfcontainer.runtime.sif import Sif

NAME = "parts.json"
FORMAT = 1
MAX_SIZE = 1 << 23
"""A longer stretch is cut into parts of this size, so any part can be held in memory."""

_SEGMENT = re.compile(r"([^/\0]{1,100}-[0-9a-f]{32}\.(gzip|zstd))?")
_MAX_OWNER = 300
_ID_SIZE = 16
_CHUNK = 1 << 20


class Part(NamedTuple):
    offset: int
    """From the start of the SIF."""
    size: int
    sha256: str
    owner: str
    """`conda:NAME` or `pypi:NAME`; or words such as `file tables`, for what is no package's."""
    segment: str = ""
    """The name of the cache's file that has the same bytes, if a cache may have one."""
    segment_offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size

    def read_from(self, file: BinaryIO, offset: int) -> bytes | None:
        """Returns the bytes at that offset of any file, if they are this part's."""
        file.seek(offset)
        data = file.read(self.size)
        return data if hashlib.sha256(data).hexdigest() == self.sha256 else None


def encode(parts: Sequence[Part]) -> bytes:
    rows = ",\n".join(json.dumps(part._asdict()) for part in parts)
    return f'{{"format": {FORMAT}, "parts": [\n{rows}\n]}}\n'.encode()


def image_id(encoded: bytes) -> bytes:
    """Returns the id of the SIF that has this list."""
    return hashlib.sha256(encoded).digest()[:_ID_SIZE]


def read(image: Sif) -> list[Part] | None:
    """Returns the parts, which are in order, inside the file, and do not overlap.

    None if the image has no list, or one of a later format. Raises ValueError for a damaged list.
    """
    encoded = image.read(NAME)
    if encoded is None:
        return None
    if image_id(encoded) != image.id:
        raise ValueError("its list of parts is not the one that it was built with")
    try:
        document = json.loads(encoded)
        if document["format"] != FORMAT:
            return None
        parts = [Part(**row) for row in document["parts"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("its list of parts cannot be read") from error
    if not parts:
        raise ValueError("its list of parts is empty")
    end = 0
    for part in parts:
        if not (_is_well_formed(part) and end <= part.offset and part.end <= image.size):
            raise ValueError("its list of parts is malformed")
        end = part.end
    return parts


def damaged(file: BinaryIO, parts: Sequence[Part]) -> list[Part]:
    """Reads all these parts of a SIF, and returns those that do not match their digests."""

    def if_damaged(part: Part) -> Part | None:
        hashed = hashlib.sha256()
        for start in range(part.offset, part.end, _CHUNK):
            hashed.update(os.pread(file.fileno(), min(_CHUNK, part.end - start), start))
        return None if hashed.hexdigest() == part.sha256 else part

    return [part for part in parallel.ahead(if_damaged, parts) if part]


def _is_well_formed(row: tuple[Any, ...]) -> bool:
    if [type(value) for value in row] != [int, int, str, str, str, int]:
        return False
    part = Part(*row)
    return bool(
        0 < part.size <= MAX_SIZE
        and re.fullmatch("[0-9a-f]{64}", part.sha256)
        and part.owner.isprintable()
        and len(part.owner) <= _MAX_OWNER
        and _SEGMENT.fullmatch(part.segment)
        and 0 <= part.segment_offset <= part.offset
    )
