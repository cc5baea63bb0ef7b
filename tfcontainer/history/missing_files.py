"""Tells a misspelt file from one that was not bound, by looking for it on the host."""

import difflib
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error
from tfcontainer.diagnosis.logs.signatures.kinds import MAY_NEED_BIND
from tfcontainer.host.paths import SYSTEM_FOLDERS

_MOST_ENTRIES = 5000  # a parallel file system lists large folders slowly


def narrow_down(findings: list[Finding]) -> list[Finding]:
    """Says of a file that a job did not find whether this machine has it."""
    return [_looked_for(each) if each.cause is Cause.FILE_NOT_FOUND else each for each in findings]


def _looked_for(found: Finding) -> Finding:
    """It can tell only if the path is in a folder that this machine has."""
    quoted = [line for line in found.evidence if line != MAY_NEED_BIND]
    named = re.findall(r"'(/[^']+)'", "\n".join(quoted))
    if not named or found.severity != "error":
        return found
    path = Path(named[-1])
    if not os.path.isdir(path.parent):
        return found
    if any(map(path.is_relative_to, SYSTEM_FOLDERS)):  # the image has its own
        return found
    if os.path.exists(path):
        return error(Cause.PATH_NOT_BOUND, *quoted, f"{path} exists on this machine now.")
    absent = f"{path} is not here either."
    return error(Cause.FILE_NOT_FOUND, *quoted, absent, fix=similar_name(path))


def similar_name(path: Path) -> str:
    """Returns a suggestion of a file with a similar name, or "" if there is none."""
    with suppress(OSError), os.scandir(path.parent) as entries:
        names = [entry.name for entry in islice(entries, _MOST_ENTRIES) if entry.name != path.name]
        if similar := difflib.get_close_matches(path.name, names, n=1, cutoff=0.75):
            return f"Did you mean {similar[0]!r}?"
    return ""
