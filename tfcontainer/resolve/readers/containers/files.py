"""Finds the project's own file for a path inside the container that a recipe would build."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath


@dataclass
class Files:
    contexts: list[Path]
    """The folders from which the recipe may be meant to be built, the likeliest first."""
    working: str = "/"
    _copies: list[tuple[str, str | None]] = field(default_factory=list)
    """Each target in the container, with its source; or None, for somebody else's repository."""
    _repositories: dict[str, str] = field(default_factory=dict)
    """The URL of each clone, by its folder."""

    def change_folder(self, path: str) -> None:
        self.working = self._absolute(path)

    def copy(self, source: str, target: str) -> None:
        """Records a COPY. The target may be the copy's name, or the folder that it goes into."""
        is_file = any(os.path.isfile(folder / source) for folder in self.contexts)
        if not (is_file and target.endswith(("/", "."))):
            self._copies.append((self._absolute(target), source))
        self._copies.append((self._absolute(f"{target}/{Path(source).name}"), source))

    def clone(self, url: str, target: str = "") -> None:
        """Records a `git clone`. A repository with the project's name is taken for the project."""
        name = posixpath.basename(url.rstrip("/")).removesuffix(".git")
        is_own = any(name.lower() == folder.resolve().name.lower() for folder in self.contexts)
        self._copies.append((self._absolute(target or name), "." if is_own else None))
        self._repositories[self._absolute(target or name)] = url

    def repository_of(self, path: str) -> str | None:
        """Returns the URL of the clone that has this path in the container, if one has."""
        inside = PurePosixPath(self._absolute(path))
        clones = self._repositories.items()
        return next((url for folder, url in clones if inside.is_relative_to(folder)), None)

    def find(self, path: str, fits: Callable[[Path], bool] = os.path.isfile) -> Path | None:
        """Returns the project's file that is at `path` in the container, if there is one."""
        inside = PurePosixPath(self._absolute(path))
        names = []
        for target, source in reversed(self._copies):
            if inside.is_relative_to(target):
                if source is None:
                    return None
                names.append(os.path.join(source, inside.relative_to(target)).removesuffix("/."))
            elif source and PurePosixPath(target).parent == inside:  # it is filled file by file
                names.append(os.path.dirname(source) or ".")
        # A file may also get there by a pattern or a mount.
        names += ["/".join(inside.parts[n:]) for n in range(1, min(len(inside.parts), 10))]
        if path == ".":
            names.append(".")
        candidates = (folder / name.lstrip("/") for name in names for folder in self.contexts)
        return next(filter(fits, candidates), None)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.working, path))[:1000]
