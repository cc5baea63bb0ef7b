"""Imports Python's own modules and the packages that the user asked for, in the image."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tfcontainer.host import process, progress
from tfcontainer.host.wording import first_few
from tfcontainer.node import imports
from tfcontainer.node.imports import Kind
from tfcontainer.packages import conda_names, core, cuda
from tfcontainer.packages.lock import Lock
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve.code.needs import CodeNeeds

Execute = Callable[[Sequence[str]], process.Result]
"""Runs a command in the image."""

SECONDS = 120
_NAMES_SHOWN = 8
# Nearly every freeze lists these, but only TensorFlow imports them. Loading the first twice fails.
_PARTS_OF_TENSORFLOW = (
    "tensorflow-io-gcs-filesystem",
    "tensorflow-estimator",
    "tf-estimator-nightly",
    "tensorboard-plugin-wit",
)
_EXPLANATIONS = {
    Kind.NEEDS_GPU: "It needs a GPU, so it may import on a GPU node.",
    Kind.UNDECIDED: "This machine may be too busy or too small to tell. Try the import in a job.",
    Kind.UNUSED: "That matters only if your program imports that part of it.",
}
# A module whose library the image does not have at all is optional, as tkinter is without X11.
_IMPORT_COMPILED_MODULES = """
import importlib, os, sys, sysconfig
failures = []
for file in sorted(os.listdir(os.path.join(sysconfig.get_path("platstdlib"), "lib-dynload"))):
    name = file.partition(".")[0]
    if file.endswith(".so") and "test" not in name and "xx" not in name:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError:
            pass
        except ImportError as error:
            if "cannot open shared object file" not in str(error):
                failures.append(f"{name}: {error}")
sys.exit("\\n".join(failures) or None)
"""


@dataclass(frozen=True)
class ImportCheck:
    proved: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def asked_for(requirements: UserRequirements, lock: Lock) -> list[str]:
    """Returns pip's names for the user's packages. The core packages have checks of their own."""
    names = [line.name for line in requirements.pypi]
    names += [name for line in requirements.conda for name in conda_names.pypi_names(line.name)]
    if "" in names:  # a bare path or URL
        names += [package.name for package in lock.pypi if package.origin]
    wanted = (name for name in names if name and not core.role(name) and not cuda.is_wheel(name))
    return [name for name in dict.fromkeys(wanted) if name not in _PARTS_OF_TENSORFLOW]


def of_python(execute: Execute) -> ImportCheck:
    """Imports Python's own compiled modules, whose libraries a package may have replaced."""
    result = execute(["python", "-I", "-Wignore", "-c", _IMPORT_COMPILED_MODULES])
    if result.status:
        lines = "\n  ".join(result.output.strip().splitlines()[-_NAMES_SHOWN:])
        advice = "A package has replaced a library of Python's. Leave it out, or pin a newer one."
        return ImportCheck(failures=[f"Python's own modules do not import: {lines}\n  {advice}"])
    return ImportCheck(["Python's compiled modules import"])


def of_packages(execute: Execute, names: Sequence[str]) -> ImportCheck:
    """Imports the user's packages."""
    if not names:
        return ImportCheck()
    with progress.step("Importing your packages"):
        output = execute(["python", "-m", imports.__name__, str(SECONDS), *names]).output
    report = re.search(f"^{imports.MARK}(.*)", output, re.MULTILINE)
    if not report:
        last = "".join(output.strip().splitlines()[-1:])
        return ImportCheck(failures=[f"your packages could not be imported: {last}"])
    result, imported = ImportCheck(), []
    for name, failure in json.loads(report[1]).items():
        if not failure:
            imported.append(name)
            continue
        kind, message = Kind(failure[0]), failure[1]
        if kind == Kind.BROKEN:
            result.failures.append(f"{name} does not import: {message}\n  {_advice(message)}")
        else:
            result.warnings.append(f"{name} does not import: {message}\n  {_EXPLANATIONS[kind]}")
    if imported:
        result.proved.append(f"your packages import: {first_few(imported, _NAMES_SHOWN)}")
    return result


def of_wanted(execute: Execute, packages: Sequence[str], needs: CodeNeeds) -> ImportCheck:
    """Tries the user's packages and what the code needs."""
    return of_packages(execute, packages)


def _advice(failure: str) -> str:
    """Returns what to do about a failed import."""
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
    return "It may need data, a login or a display that the build does not have."
