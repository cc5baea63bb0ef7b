"""Reads the files that people write, however their editor or shell saved them."""

from pathlib import Path

import webencodings

from tfcontainer.host.errors import Error

LIMIT = 10_000_000
"""Bytes. A requirements file with every hash of a thousand packages is about a tenth of this."""
SMALL = 500_000
"""Bytes, for formats that are slow to parse. A large `conda env export` has about 30,000."""

# These come along when text is copied from a web page.
_INVISIBLES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


def read(path: Path, *, fix: str, limit: int = LIMIT) -> str:
    """Returns the file's text, with plain spaces and line ends."""
    return decode(read_bytes(path, fix=fix, limit=limit), str(path), limit=limit)


def read_bytes(path: Path, *, fix: str, limit: int = LIMIT) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}.", fix=fix) from error
    _require_small(data, str(path), limit)
    return data


def _require_small(data: bytes, name: str, limit: int) -> None:
    if len(data) > limit:
        raise Error(f"{name} is larger than {limit / 10**6:g} MB.", fix="name the right file.")


def decode(data: bytes, name: str, *, limit: int = LIMIT) -> str:
    """Returns the text of the file called `name`: UTF-8, or what its byte order mark says."""
    _require_small(data, name, limit)
    text: str = webencodings.decode(data, "utf-8")[0]
    text = text.replace("\r\n", "\n").replace("\r", "\n").translate(_INVISIBLES)
    for number, line in enumerate(text.split("\n"), 1):
        # In a comment, an accent from another encoding does no harm.
        if "\0" in line or "\ufffd" in line.partition("#")[0]:
            raise Error(
                f"{name} line {number} is not text in UTF-8.", fix="save the file as UTF-8."
            )
    return text
