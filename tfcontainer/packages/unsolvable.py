"""Defines the errors with which conda's and pip's solvers say that no versions fit."""

import re

from tfcontainer.host.errors import Error

PYPI_SUMMARY = "cannot resolve the Python packages."


class Unsolvable(Error):
    """No versions fit. The evidence is the solver's own reasoning."""

    def __init__(self, summary: str, evidence: str, *, blames_python: bool = False) -> None:
        fix = "correct, loosen or drop a requirement named above."
        super().__init__(summary, evidence=evidence, fix=fix)
        self.blames_python = blames_python
        """Whether another version of Python might do."""

    def mentions(self, name: str) -> bool:
        """Returns whether the solver's reasoning names this package."""
        pattern = "[-_.]".join(map(re.escape, re.split(r"[-_.]", name)))
        return bool(name and re.search(rf"(?<![\w.-]){pattern}(?![\w-])", self.evidence))


class UnknownPackage(Unsolvable):
    """No index or channel has a package of some name, so no other stack or Python can help."""


class CondaConflict(Unsolvable):
    """The user's conda packages conflict with each other or with the Python, on any stack."""


class BuildFailed(Unsolvable):
    """A package has no wheel that fits, and its source does not build."""
