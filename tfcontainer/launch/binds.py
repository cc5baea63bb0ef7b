"""Host paths that the container sees."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host.errors import UsageError

# Mounting the host's over one of these would hide the image's own system or its TensorFlow.
IMAGE_FOLDERS = (
    "/", "/bin", "/etc", "/lib", "/lib64", "/opt", "/opt/tf", "/sbin", "/usr", "/usr/bin",
    "/usr/lib", "/usr/lib64",
)  # fmt: skip
# Below these, a path in the container may well be the image's own.
VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


@dataclass(frozen=True)
class Bind:
    """A host path, and where the container sees it."""

    source: str
    destination: str
    read_only: bool = False
    has_variables: bool = False
    """Whether the paths hold $NAME or ${NAME}, which only the job can expand. If not, $ is text."""

    def __post_init__(self) -> None:
        if self.destination in IMAGE_FOLDERS:
            raise UsageError(
                f"the host's {self.source} would hide the image's own {self.destination}.",
                fix="work in another folder, or bind it elsewhere with --bind SOURCE:/mnt.",
            )
        if not (self.source + self.destination).isprintable():
            raise UsageError(
                f"Apptainer cannot bind {self.source!r}, which holds a control character.",
                fix="rename it.",
            )

    @property
    def variables(self) -> list[str]:
        """The names of the variables that the job must expand, each once."""
        if not self.has_variables:
            return []
        matches = VARIABLE.findall(f"{self.source} {self.destination}")
        return list(dict.fromkeys(bare or braced for bare, braced in matches))

    def require_source(self) -> None:
        """Refuses a source that does not exist. Only the job can check one with variables."""
        if not self.has_variables and not Path(self.source).exists():
            raise UsageError(
                f"cannot bind {self.source}, which does not exist. [bind-source-missing]",
                fix="correct the path or create it. Give each path a --bind of its own.",
            )

    def arguments(self) -> list[str]:
        """Returns the runtime's arguments for a bind that has no variables."""
        if any(mark in self.source + self.destination for mark in ',:"\\'):
            # --bind would split the path. --mount reads CSV, but older runtimes lack it.
            fields = [f"source={self.source}", f"destination={self.destination}"]
            quoted = ['"' + field.replace('"', '""') + '"' for field in fields]
            mode = ["ro"] if self.read_only else []
            return ["--mount", ",".join(["type=bind", *quoted, *mode])]
        if self.read_only:
            return ["--bind", f"{self.source}:{self.destination}:ro"]
        if self.source != self.destination:
            return ["--bind", f"{self.source}:{self.destination}"]
        return ["--bind", self.source]


def parse(text: str) -> Bind:
    """Reads SOURCE[:DESTINATION[:ro|rw]], as Apptainer does."""
    source, destination, mode = [*text.split(":", 2), "", ""][:3]
    is_absolute = destination[:1] in ("", "/") or VARIABLE.match(destination)
    if not source or mode not in ("", "ro", "rw") or not is_absolute:
        raise UsageError(
            f"--bind cannot be {text!r}.",
            fix="write SOURCE, SOURCE:/DESTINATION or SOURCE:/DESTINATION:ro.",
        )
    source, read_only = os.path.expanduser(source), mode == "ro"
    has_dollar_in_its_name = "$" in source and os.path.exists(source)
    if VARIABLE.search(f"{source} {destination}") and not has_dollar_in_its_name:
        return Bind(source, destination or source, read_only, has_variables=True)
    source = os.path.abspath(source)
    return Bind(source, os.path.normpath(destination or source), read_only)
