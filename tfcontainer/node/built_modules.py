"""Lends an installed project's compiled and generated modules to its source folder.

A program that runs in the project's folder imports the source, which hides the installed copy and
lacks what only a build makes. A .pth file beside that copy calls `lend`.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _Finder:
    def __init__(self, modules: list[str], folder: str) -> None:
        self._modules, self._folder = modules, folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        return PathFinder.find_spec(name, [os.path.join(self._folder, *name.split(".")[:-1])])


def lend(modules: list[str], site_packages: str) -> None:
    """Has these modules come from the image, but only where Python finds them nowhere else."""
    sys.meta_path.append(_Finder(modules, site_packages))
