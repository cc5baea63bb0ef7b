"""Host paths that the container sees."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host.errors import UsageError

# Mounting the host's over one of these would hide the image's own system or its TensorFlow.
# launch.sh has the same list, for paths with variables.
IMAGE_FOLDERS = (
    "/", "/bin", "/etc", "/lib", "/lib64", "/opt", "/opt/tf", "/sbin", "/usr", "/usr/bin",
    "/usr/lib", "/usr/lib64",
)  # fmt: skip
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

    def require_source(self) -> None:
        """Refuses a source that does not exist. Only the job can check one with variables."""
        if not self.has_variables and not Path(self.source).exists():
            raise UsageError(
                f"cannot bind {self.source}, which does not exist. [bind-source-missing]",
                fix="correct the path or create it. Give each path a --bind of its own.",
            )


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
