"""Hints from the words of an exception, for the many programs that have no signature.

Whoever wrote it, a message about a damaged file, a missing file or another version uses much the
same words. Each hint weighs less than any signature.
"""

from __future__ import annotations

import re

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.logs.signatures.kinds import Signature, suggests

_SAYS_OTHER_VERSION = re.compile(
    r"(?i)\bno longer (?:supported|available)|\b(?:is|was|been) (?:deprecated|removed|renamed)\b"
    r"|\brequires? [\w -]{1,30}(?:version|[<>]=? ?\d+\.\d)|\bplease (?:up|down)grade\b"
)
_OTHER_VERSION = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH],
    note="The message speaks of another version, or of something that was removed.",
    weight=0.5,
)
_SAYS_DAMAGED = re.compile(
    r"(?i)^[\w.]*(?:BadGzipFile|UnidentifiedImageError|tarfile\.ReadError)\b"
    r"|\bcorrupt(?:ed)?\b|\b(?:file|data) (?:is|was) truncated|\bmagic (?:number|bytes|string)"
)
_DAMAGED = suggests(
    [Cause.FILE_DAMAGED], note="A reader refused a file's contents, or its format.", weight=0.5
)
_A_FILE = r"\b(?:file|directory|dir|folder|path|checkpoint)s?\b"
_SAYS_MISSING_FILE = re.compile(
    rf"(?i){_A_FILE}.{{0,200}}(?:does(?: not|n't) exist|not found|not a valid checkpoint)"
    rf"|\b(?:no|(?:cannot|can't|could not|couldn't|unable to) find)(?: \w+){{0,2}} {_A_FILE}"
)
_MISSING_FILE = suggests(
    [Cause.FILE_NOT_FOUND, Cause.PATH_NOT_BOUND],
    note="If that path exists outside the container, it needs --bind.",
    weight=0.5,
)


def by_wording(message: str) -> Signature | None:
    if _SAYS_DAMAGED.search(message):
        return _DAMAGED
    if _SAYS_MISSING_FILE.search(message):
        return _MISSING_FILE
    return _OTHER_VERSION if _SAYS_OTHER_VERSION.search(message) else None
