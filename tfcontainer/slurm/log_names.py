"""Works out a job's log files. Slurm accepts a log that it cannot create, then fails with none."""

import getpass
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host.errors import UsageError
from tfcontainer.slurm import client

_PATTERN = re.compile(r"%(\d*)(.)")
_NO_INDEX = 4294967294  # what %a gives outside an array
# The letters of the patterns whose values may differ between an array's elements, and between jobs.
_PER_ELEMENT, _PER_JOB = "abjJNnrSst", "AjJS"


@dataclass(frozen=True)
class Ids:
    """The values for a log name's patterns, such as %j. One that is None stays as a pattern."""

    array_job: str | None = None
    job: str | None = None
    index: int | None = None
    node: str | None = None
    restarts: int | None = None


@dataclass(frozen=True)
class Logs:
    """A job's --output and --error, with all that is needed to turn them into paths."""

    folder: Path
    """The job's working folder."""
    job_name: str
    user: str
    is_array: bool = False
    output: str | None = None
    error: str | None = None

    @classmethod
    def asked_for(cls, directives: Mapping[str, str], folder: Path) -> "Logs":
        output, error = directives.get("output"), directives.get("error")
        name, is_array = directives["job-name"], "array" in directives
        return cls(folder, name, getpass.getuser(), is_array, output, error)

    def directives(self) -> dict[str, str]:
        """Returns a new --output and --error if the working folder's name has a %.

        sbatch puts the folder in front of a relative path, and patterns are filled in after that.
        """
        if "%" not in str(self.folder):
            return {}
        escaped = str(self.folder).replace("%", "%%")
        return {
            name: os.path.join(escaped, pattern)
            for name, pattern in (("output", self.output), ("error", self.error))
            if pattern and "\\" not in pattern
        }

    def paths(self, ids: Ids | None = None) -> list[Path]:
        """Returns the log, and then the separate one for errors, if there is one."""
        return self._filled(self._values(ids or Ids()))

    def folders(self) -> list[Path]:
        """Returns, for each log, the deepest folder whose name is known before the job starts."""
        started = self._filled(dict.fromkeys(_PER_ELEMENT + _PER_JOB, "1"))
        pairs = zip(self.paths(), started, strict=False)
        return [Path(os.path.commonpath([one.parent, other.parent])) for one, other in pairs]

    @property
    def may_exist_already(self) -> bool:
        """Whether a log's name lacks the job's id."""
        return bool(self._independent_of(_PER_JOB))

    def require_usable(self, *, is_shared: bool) -> None:
        """Refuses logs that would be lost.

        With `is_shared`, an array's elements may all write to one log.
        """
        if self.folders() != [path.parent for path in self.paths()]:
            version = client.version()
            if version and version < client.MAKES_LOG_FOLDERS:
                raise UsageError(
                    "a log has a pattern in a folder's name, and before version 23.02 "
                    "Slurm makes no folders.",
                    fix="put it in the file's name: --output logs/%j.out",
                )
        if self.is_array and self._independent_of(_PER_ELEMENT) and not is_shared:
            raise UsageError(
                "the array's elements would overwrite each other's log.",
                fix="put the index in its name: --output logs/%A_%a.out",
            )

    def folders_to_make(self) -> list[Path]:
        """Returns the missing folders, unless this Slurm is known to make them by itself."""
        missing = sorted({path.parent for path in self.paths() if not path.parent.is_dir()})
        if missing and client.version() >= client.MAKES_LOG_FOLDERS:
            return []
        return missing

    def prepare(self) -> None:
        """Makes the logs' folders, and refuses a log that the job could not write."""
        for log, folder in zip(self.paths(), self.folders(), strict=False):
            folder.mkdir(parents=True, exist_ok=True)
            if log.is_dir() or not os.access(log if log.exists() else folder, os.W_OK):
                raise UsageError(
                    f"the job could not write its log, {log}.",
                    fix="name another file with --output.",
                )

    def _values(self, ids: Ids) -> dict[str, str]:
        index = ids.index if self.is_array else _NO_INDEX
        values = {"A": ids.array_job, "j": ids.job, "J": ids.job, "N": ids.node, "r": ids.restarts}
        if index is not None:
            values |= {"a": index, "b": index % 10}
        known = {letter: str(value) for letter, value in values.items() if value is not None}
        return known | {"n": "0", "t": "0", "s": "batch"}

    def _independent_of(self, letters: str) -> set[Path]:
        """Returns the logs whose names do not depend on the patterns with these letters."""
        one, other = (self._filled(dict.fromkeys(letters, digit)) for digit in "12")
        return {*one} & {*other} - {Path(os.devnull)}

    def _filled(self, values: Mapping[str, str]) -> list[Path]:
        """Returns the logs' paths, with these values put in for the patterns' letters."""
        texts = {"%": "%", "x": self.job_name, "u": self.user, **values}

        def fill(match: re.Match[str]) -> str:
            width, letter = match.groups()
            text = texts.get(letter, match[0])
            if letter in "xuN" or not text.isdecimal():  # Slurm pads only numbers
                return text
            return text.zfill(min(int(width or 0), 10))

        patterns = [self.output or ("slurm-%A_%a.out" if self.is_array else "slurm-%j.out")]
        if self.error:
            patterns.append(self.error)
        # A backslash is Slurm's way of turning patterns off.
        names = [
            re.sub(r"\\(.?)", r"\1", p) if "\\" in p else _PATTERN.sub(fill, p) for p in patterns
        ]
        return [self.folder / name for name in dict.fromkeys(names)]
