"""Splits an image into Docker layers."""

from collections.abc import Collection

from tfcontainer.image.formats.table import FileTable
from tfcontainer.image.layout.cuda import TOOLKIT
from tfcontainer.image.layout.tree import OWN
from tfcontainer.packages import core


def split(files: FileTable, added: Collection[str]) -> dict[str, FileTable]:
    """Returns the layers, the most stable first, so that a small change pushes little.

    `added` are the owners that the stack's own lock lacks.
    """
    titles = ("base", "CUDA", "TensorFlow", "packages", "tfcontainer")
    layers: dict[str, FileTable] = {title: {} for title in titles}
    for path, entry in files.items():
        source, _, name = entry.owner.partition(":")
        if entry.owner == OWN:
            title = "tfcontainer"
        elif name in core.TENSORFLOW:
            title = "TensorFlow"
        elif path.startswith(f"{TOOLKIT}/") or core.is_protected(name):
            title = "CUDA"
        elif entry.owner in added:
            title = "packages"
        elif source == "pypi":
            title = "TensorFlow"
        else:
            title = "base"
        layers[title][path] = entry
    return {title: layer for title, layer in layers.items() if layer}
