"""Tells a misspelt file from one that was not bound, by looking for it on the host."""

import difflib
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error
from tfcontainer.host.paths import SYSTEM_FOLDERS

_LOOKALIKE_CAUSES = (Cause.FILE_NOT_FOUND, Cause.PATH_NOT_BOUND)
_MOST_ENTRIES = 5000  # a parallel file system lists large folders slowly


def narrow_down(findings: list[Finding]) -> list[Finding]:
    """Keeps one of file-not-found and path-not-bound, where a log suggests both.

    It can choose only if the path is in a folder that this machine has.
    """
    candidates = [finding for finding in findings if finding.cause in _LOOKALIKE_CAUSES]
    if len(candidates) < len(_LOOKALIKE_CAUSES) or candidates[0].evidence != candidates[1].evidence:
        return findings
    *quoted, _ = candidates[0].evidence
    named = re.search(r"'(/[^']+)'", quoted[-1])
    if not named:
        return findings
    path = Path(named[1])
    if not os.path.isdir(path.parent):
        return findings
    if any(map(path.is_relative_to, SYSTEM_FOLDERS)):  # the image has its own
        return findings
    if os.path.exists(path):
        settled = error(Cause.PATH_NOT_BOUND, *quoted, f"{path} exists on this machine now.")
    else:
        settled = error(
            Cause.FILE_NOT_FOUND, *quoted, f"{path} is not here either.", fix=similar_name(path)
        )
    first, second = candidates[:2]
    return [settled if each is first else each for each in findings if each is not second]


def similar_name(path: Path) -> str:
    """Returns a suggestion of a file with a similar name, or "" if there is none."""
    with suppress(OSError), os.scandir(path.parent) as entries:
        names = [entry.name for entry in islice(entries, _MOST_ENTRIES) if entry.name != path.name]
        if similar := difflib.get_close_matches(path.name, names, n=1, cutoff=0.75):
            return f"Did you mean {similar[0]!r}?"
    return ""
