"""Puts the host's PYTHONPATH behind the image's packages.

This folder goes on PYTHONPATH just before the host's entries. Any Python in the container may
import this file, so it keeps to Python 2's syntax.
"""

import os
import sys


class HiddenCodeNotice:
    """An import hook that finds nothing. It says when the image hides a user's own module."""

    def __init__(self, image, own):
        from importlib.machinery import PathFinder

        self.image, self.own, self.search = image, own, PathFinder.find_spec

    def find_spec(self, name, path=None, target=None):
        if path is not None:
            return
        hidden = self.search(name, self.own)
        used = hidden and hidden.loader and self.search(name, sys.path)
        if used and used.loader and used.origin.startswith(self.image) and sys.stderr:
            advice = ". To use that, pass --env PYTHONPATH.\n"
            sys.stderr.write("note: the image's " + name + " hides " + hidden.origin + advice)


def is_installation(folder):
    """Whether an installer has filled the folder, as for a site's module."""
    return os.path.basename(folder) in ("site-packages", "dist-packages")


def move_host_entries_last(here, path_at_start):
    entries = os.environ.get("PYTHONPATH", "").split(":")
    if here not in entries:
        return
    absolute = [os.path.abspath(entry) for entry in entries]
    asked, host = absolute[: entries.index(here)], absolute[entries.index(here) :]
    prefixes = (sys.prefix + "/lib/", getattr(sys, "base_prefix", sys.prefix) + "/lib/")
    first, image, last = [], [], []
    for folder in sys.path:
        if folder in asked:
            first.append(folder)
        elif folder.startswith(prefixes) or (folder in path_at_start and folder not in host):
            image.append(folder)
        else:
            last.append(folder)
    sys.path[:] = first + image + last
    own = [folder for folder in last if not is_installation(folder)]
    if own and sys.version_info >= (3, 4):
        sys.meta_path.insert(0, HiddenCodeNotice(tuple(folder + "/" for folder in image), own))


def main():
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    path_at_start = list(sys.path)
    # The `sitecustomize` that this one hides goes first: EasyBuild's adds modules' folders.
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)
        move_host_entries_last(here, path_at_start)


main()
