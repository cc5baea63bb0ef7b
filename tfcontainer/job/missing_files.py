"""Tells a misspelt file from one that was not bound, by looking for it on the host."""

import difflib
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tfcontainer.common.findings import Finding, error
from tfcontainer.host.errors import Error
from tfcontainer.job.binds import SYSTEM_FOLDERS
from tfcontainer.job.job import Job

_LOOKALIKE_CAUSES = ("file-not-found", "path-not-bound")
_MOST_ENTRIES = 5000  # a parallel file system lists large folders slowly


def script_problem(job: Job) -> Error | None:
    """Returns why the command's Python script would not start, if it would not.

    This is only a warning, since an earlier job may yet write the file.
    """
    program, *arguments = job.command
    if "/" not in program and re.fullmatch(r"\S+\.py|python[\d.]* .*", program):
        return Error(
            f"{program!r} is unlikely to be a program in the image. [command-not-found]",
            fix="start with the interpreter, and put no quotes around the whole: -- python FILE.py",
        )
    name = next((word for word in arguments if not re.fullmatch("-[BEIOPSbdqsuv]+", word)), "")
    if not (re.fullmatch(r"(.*/)?python[\d.]*", program) and re.fullmatch(r"[^-].*\.py", name)):
        return None
    path = job.folder / name
    bound_elsewhere = [
        b.destination for b in job.binds + job.container.site.binds if b.source != b.destination
    ]
    in_image = not path.is_relative_to(job.folder) and (
        not job.container.own_image or any(map(path.is_relative_to, SYSTEM_FOLDERS))
    )
    if os.path.exists(path) or in_image or any(map(path.is_relative_to, bound_elsewhere)):
        return None
    return Error(f"there is no file {path}. [file-not-found]", fix=_fix(path) or "check the name.")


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
        verdict = error("path-not-bound", *quoted, f"{path} exists on this machine now.")
    else:
        verdict = error("file-not-found", *quoted, f"{path} is not here either.", fix=_fix(path))
    first, second = candidates[:2]
    return [verdict if each is first else each for each in findings if each is not second]


def _fix(path: Path) -> str:
    """Returns a suggestion of a file with a similar name, or "" if there is none."""
    with suppress(OSError), os.scandir(path.parent) as entries:
        names = [entry.name for entry in islice(entries, _MOST_ENTRIES) if entry.name != path.name]
        if similar := difflib.get_close_matches(path.name, names, n=1, cutoff=0.75):
            return f"Did you mean {similar[0]!r}?"
    return ""
