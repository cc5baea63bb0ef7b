"""Defines the packages that a user asks for, whichever files they were read from."""

from dataclasses import dataclass, field

from tfcontainer.packages.addresses import without_login
from tfcontainer.packages.lock import digest


@dataclass(frozen=True)
class UserRequirement:
    name: str
    """Empty for a bare path or URL."""
    text: str
    """The requirement as pip or conda takes it, such as `pandas>=2`."""
    place: str
    """The file and line."""
    exported_version: str = ""
    """For a line of `conda env export`, its version. If `text` has none, this one is preferred."""


@dataclass
class UserRequirements:
    pypi: list[UserRequirement] = field(default_factory=list)
    constraints: list[UserRequirement] = field(default_factory=list)
    hashes: dict[str, list[str]] = field(default_factory=dict)
    options: list[str] = field(default_factory=list)
    conda: list[UserRequirement] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables to set in the image, as from a Dockerfile's ENV."""
    files: list[str] = field(default_factory=list)
    """Those that were given or found, without the ones that they include."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user, on whatever was not taken as it was written."""

    def __bool__(self) -> bool:
        return bool(self.pypi or self.conda or self.constraints)

    def extend(self, other: "UserRequirements") -> None:
        self.pypi += other.pypi
        self.constraints += other.constraints
        self.hashes |= other.hashes
        self.options += other.options
        self.conda += other.conda
        self.channels += [name for name in other.channels if name not in self.channels]
        self.variables |= other.variables
        self.notes += other.notes

    @property
    def has_local_files(self) -> bool:
        """Whether a line names a local file, which can change while the line does not."""
        return any("file://" in line.text and "git+" not in line.text for line in self.pypi)

    @property
    def digest(self) -> str:
        """A hash of it all, without passwords. A URL's query counts, as it may name a version."""
        groups = (
            [line.text for line in self.pypi],
            [line.text for line in self.constraints],
            [line.text for line in self.conda],
            self.options,
            self.channels,
        )
        texts = [sorted({without_login(text) for text in group}) for group in groups]
        return digest(*texts, self.hashes)
