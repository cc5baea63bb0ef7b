"""Orders packages as conda and pip install them. Where two have one file, the later one's stays."""

import re
from collections.abc import Collection, Mapping

from packaging.utils import canonicalize_name

from tfcontainer.image.formats.table import FileTable
from tfcontainer.packages.destination import SITE_PACKAGES

_METADATA = re.compile(rf"{re.escape(SITE_PACKAGES)}/[^/]+\.dist-info/METADATA")
_UNCONDITIONAL_REQUIREMENT = r"(?m)^Requires-Dist: *(?!.*\bextra *==)([\w.-]+)"

Dependencies = Mapping[str, Collection[str]]
"""The names that each package depends on, by its name."""


def as_conda(dependencies: Dependencies) -> list[str]:
    return [name for level in _levels(dependencies) for name in sorted(level)]


def as_pip(dependencies: Dependencies) -> list[str]:
    return [name for level in _levels(dependencies) for name in sorted(level, reverse=True)]


def wheel_dependencies(files: FileTable) -> list[str]:
    """Returns the names that an unpacked wheel depends on, without those of its extras."""
    texts = (files[path].read() for path in files if _METADATA.fullmatch(path))
    metadata = next(texts, b"").decode(errors="replace")
    return [canonicalize_name(name) for name in re.findall(_UNCONDITIONAL_REQUIREMENT, metadata)]


def _levels(dependencies: Dependencies) -> list[list[str]]:
    """Groups the packages so that each depends only on those of earlier groups."""
    waiting = {name: set(needs) - {name} for name, needs in dependencies.items()}
    levels = []
    while waiting:
        unmet = {name: len(needs & waiting.keys()) for name, needs in waiting.items()}
        level = [name for name in waiting if not unmet[name]]
        if not level:  # conda breaks a cycle at the package that waits for the fewest
            level = [min(sorted(waiting), key=unmet.__getitem__)]
        levels.append(level)
        for name in level:
            del waiting[name]
    return levels
