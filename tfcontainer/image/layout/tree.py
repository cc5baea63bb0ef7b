"""The image's file table, with the questions and changes that laying out needs."""

import bisect
import fnmatch
import posixpath
from pathlib import PurePosixPath

from tfcontainer.image.formats.table import Entry, FileTable
from tfcontainer.packages.destination import SITE_PACKAGES, for_python

PREFIX = PurePosixPath("/opt/tf")
IN_PREFIX = "opt/tf/"
OWN = "tfcontainer"
"""The owner of tfcontainer's own files, and of those that change with any package."""

_MAX_LINKS = 40  # as in Linux


class Tree:
    def __init__(self, files: FileTable, python: str) -> None:
        """`python` is the version of the image's."""
        self.files = files
        self.site_packages = IN_PREFIX + for_python(SITE_PACKAGES, python)
        self._paths = sorted(files)

    def below(self, folder: str) -> list[str]:
        """All paths in a folder, at any depth, in order."""
        start = bisect.bisect_left(self._paths, f"{folder}/")
        return self._paths[start : bisect.bisect_left(self._paths, f"{folder}0")]  # 0 follows /

    def has(self, path: str) -> bool:
        return path in self.files or bool(self.below(path))

    def glob(self, pattern: str) -> list[str]:
        """The files and folders that match, in order. The pattern starts with a plain folder."""
        folder, depth = pattern.partition("*")[0].rpartition("/")[0], pattern.count("/") + 1
        cut = {"/".join(path.split("/", depth)[:depth]) for path in self.below(folder)}
        return sorted(path for path in cut if fnmatch.fnmatchcase(path, pattern))

    def follow(self, path: str) -> str:
        return follow(self.files, path)

    def add(self, path: str, entry: Entry) -> None:
        if path not in self.files:
            bisect.insort(self._paths, path)
        self.files[path] = entry

    def link(self, path: str, target: str, owner: str = "") -> None:
        """Adds a relative symlink, unless the path is taken. It goes with its target's package."""
        if not self.has(path):
            owner = owner or self.files.get(target, Entry("folder")).owner
            relative = posixpath.relpath(f"/{target}", f"/{posixpath.dirname(path)}")
            self.add(path, Entry("link", relative, owner=owner))

    def remove(self, folder: str) -> None:
        for path in self.below(folder):
            del self.files[path]
        self._paths = [path for path in self._paths if path in self.files]


def follow(files: FileTable, path: str) -> str:
    """Returns the path that this one leads to, through any links."""
    done, left = "", path.split("/")
    for _ in range(_MAX_LINKS):
        while left:
            done = posixpath.normpath(f"/{done}/{left.pop(0)}").lstrip("/")
            entry = files.get(done)
            if entry and entry.kind == "link":
                done = "" if entry.value.startswith("/") else posixpath.dirname(done)
                left = entry.value.split("/") + left
                break
        else:
            break
    return done
