"""Imports the packages that the user asked for, in the image.

A failure is only a warning, since the package may need a GPU or data that the build lacks.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tfcontainer.host import process, progress
from tfcontainer.host.wording import first_few
from tfcontainer.node import imports
from tfcontainer.packages import conda_names, core, cuda
from tfcontainer.packages.lock import Lock
from tfcontainer.packages.user_requirements import UserRequirements

SECONDS = 120
_NAMES_SHOWN = 8
# A second loading fails, and nearly every freeze lists it.
_LOADED_BY_TENSORFLOW = "tensorflow-io-gcs-filesystem"


@dataclass(frozen=True)
class ImportCheck:
    proved: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def asked_for(requirements: UserRequirements, lock: Lock) -> list[str]:
    """Returns pip's names for the user's packages. The core packages have checks of their own."""
    names = [line.name for line in requirements.pypi]
    names += [name for line in requirements.conda for name in conda_names.pypi_names(line.name)]
    if "" in names:  # a bare path or URL
        names += [package.name for package in lock.pypi if package.origin]
    wanted = (name for name in names if name and not core.role(name) and not cuda.is_wheel(name))
    return [name for name in dict.fromkeys(wanted) if name != _LOADED_BY_TENSORFLOW]


def run(
    execute: Callable[[Sequence[str]], process.Result], names: Sequence[str], *, force: bool = False
) -> ImportCheck:
    """Imports the packages through `execute`, which runs a command in the image."""
    if not names:
        return ImportCheck()
    with progress.step("Importing your packages"):
        output = execute(["python", "-m", imports.__name__, str(SECONDS), *names]).output
    report = re.search(f"^{imports.MARK}(.*)", output, re.MULTILINE)
    if not report:
        last = "".join(output.strip().splitlines()[-1:])
        return ImportCheck(warnings=[f"your packages could not be tried: {last}"])
    outcomes: dict[str, str | None] = json.loads(report[1])
    imported = [name for name, failure in outcomes.items() if not failure]
    untried = [name for name, failure in outcomes.items() if failure == imports.NOT_TRIED]
    warnings = [
        f"{name} does not import: {failure}\n  {_advice(failure)}"
        for name, failure in outcomes.items()
        if failure and name not in untried
    ]
    if untried:
        listed = first_few(untried, _NAMES_SHOWN)
        warnings.append(f"the time ran out before these were imported: {listed}")
    if not imported:
        return ImportCheck(warnings=warnings)
    return ImportCheck([f"your packages import: {first_few(imported, _NAMES_SHOWN)}"], warnings)


def _advice(failure: str) -> str:
    """Returns what to do about a failed import."""
    if re.search(r"libcuda\.so|libnvidia-|CUDA driver", failure):
        return "It needs a GPU's driver, so it may import on a GPU node."
    if library := re.search(r"(lib[\w.+-]+)\.so[\d.]*: cannot open", failure):
        return f"Add the conda-forge package that has {library[1]}, with --environment."
    if "No module named 'pkg_resources'" in failure:
        return "Add setuptools<81 to your requirements."
    if re.search(r"No module named '\w+'", failure):
        return "Add the package that has that module to your requirements."
    if re.search(
        r"ImportError|ModuleNotFoundError|AttributeError|NotFoundError|dtype size", failure
    ):
        return (
            "It does not fit the version of a package that it uses, though it does not say so. "
            "Pin it, or TensorFlow, to releases of one date."
        )
    return "It may need a GPU or data that the build does not have."
