"""Host paths that the container sees."""

import os
import re
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from tfcontainer.host.errors import UsageError

# Mounting the host's over one of these would hide the image's own system or its TensorFlow.
# launch.sh has the same list, for paths with variables.
IMAGE_FOLDERS = (
    "/", "/bin", "/etc", "/lib", "/lib64", "/opt", "/opt/tf", "/sbin", "/usr", "/usr/bin",
    "/usr/lib", "/usr/lib64",
)  # fmt: skip
VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_IMAGE_OPTION = re.compile(r'image-src=[^:^"\\]+|id=[0-9]+')


@dataclass(frozen=True)
class Bind:
    """A host path, and where the container sees it."""

    source: str
    destination: str
    read_only: bool = False
    has_variables: bool = False
    """Whether the paths hold $NAME or ${NAME}, which only the job can expand. If not, $ is text."""
    image_options: str = ""
    """Apptainer's, such as image-src=/, if the source is a file system to be mounted."""
    packed_folder: str | None = None
    """If the source is a pack, the folder that it was made from."""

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
    def options(self) -> str:
        """As Apptainer takes them."""
        mode = "ro" if self.read_only else "rw"
        return f"{mode},{self.image_options}" if self.image_options else mode

    def require_source(self) -> None:
        """Refuses a source that does not exist. Only the job can check one with variables."""
        if not self.has_variables and not Path(self.source).exists():
            fix = "correct the path or create it. Give each path a --bind of its own."
            if self.image_options:
                fix = "correct the path, or make the pack: tfcontainer pack FOLDER"
            raise UsageError(
                f"cannot bind {self.source}, which does not exist. [bind-source-missing]", fix=fix
            )


def parse(text: str) -> Bind:
    """Reads SOURCE[:DESTINATION[:OPTIONS]], as Apptainer does."""
    source, destination, rest = [*text.split(":", 2), "", ""][:3]
    options = rest.split(",")
    image_options = ",".join(filter(_IMAGE_OPTION.fullmatch, options))
    mode = ",".join(filterfalse(_IMAGE_OPTION.fullmatch, options))
    is_absolute = destination[:1] in ("", "/") or VARIABLE.match(destination)
    if not source or mode not in ("", "ro", "rw") or not is_absolute:
        raise UsageError(
            f"--bind cannot be {text!r}.",
            fix="write SOURCE, SOURCE:/DESTINATION or SOURCE:/DESTINATION:ro. "
            "For a squashfs, SOURCE:/DESTINATION:image-src=/.",
        )
    source, read_only = os.path.expanduser(source), mode == "ro"
    has_dollar_in_its_name = "$" in source and os.path.exists(source)
    if VARIABLE.search(f"{source} {destination}") and not has_dollar_in_its_name:
        place = destination or source
        return Bind(source, place, read_only, has_variables=True, image_options=image_options)
    source = os.path.abspath(source)
    place = os.path.normpath(destination or source)
    return Bind(source, place, read_only, image_options=image_options)
