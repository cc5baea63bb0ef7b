"""Builds a wheel on the host, for a package that comes as source."""

import os
import shutil
import tarfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import tomli
from packaging.requirements import Requirement

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.host import process
from tfcontainer.packages import addresses, uv_command
from tfcontainer.packages.downloads import Download, Downloader
from tfcontainer.packages.lock import Package

_OUT_OF_TREE_SETUPTOOLS = (65, 4)
"""The first release that reads DIST_EXTRA_CONFIG."""
# Many projects build against this package's NumPy, 1.x, whose extensions do not load on NumPy 2.
_ANY_NUMPY = '[[dependency-metadata]]\nname = "oldest-supported-numpy"\nrequires-dist = ["numpy"]\n'


@dataclass(frozen=True)
class Built:
    wheel: Path
    is_editable: bool
    warnings: list[str]


def build_wheel(
    package: Package,
    downloader: Downloader,
    python: Path,
    folder: Path,
    *,
    numpy: str | None = None,
    editable: bool = False,
) -> Built:
    """Builds the package with `python`, and against that version of NumPy if it uses NumPy.

    It writes only inside `folder`. But like pip, an editable build leaves its compiled modules in
    the package's own folder.
    """
    address, _, subdirectory = downloader.address(package).partition("#subdirectory=")
    variables, warnings = {}, []
    if package.sha256:
        with downloader.pypi(package) as download:
            source = _extract(download, folder / "source")
    elif not (local := addresses.local_path(address)):
        source = _clone(address.removeprefix("git+"), folder / "source")
    elif not editable and _needs_old_setuptools(local / subdirectory):
        source = _copy_without_leftovers(local, folder / "source")
    else:  # it is not copied, since it may hold data sets or read files beside it
        source, variables = local, uv_command.out_of_tree(folder, local / subdirectory)

    def build(constraint: str) -> process.Result:
        (folder / "constraints.txt").write_text(constraint, encoding="utf-8")
        command: list[str | Path] = ["build", "--wheel", "--out-dir=wheel"]
        if editable:  # only this command of uv's builds such a wheel, which it leaves in its cache
            command = ["pip", "install", "--no-deps", "--target=unused", "--editable"]
        command += [source / subdirectory, f"--python={python}"]
        command.append("--build-constraints=constraints.txt")
        return _without_values(uv_command.run(command, folder, downloader.indexes, variables))

    (folder / "uv.toml").write_text(_ANY_NUMPY, encoding="utf-8")
    result = build(f"numpy=={numpy}" if numpy else "")
    if numpy and result.status and "No solution found" in result.output:
        result = build("")
        if numbers(numpy) >= (2,):
            warnings.append(
                f"{package.name} asks to be built with another NumPy than the image's {numpy}. "
                "If its compiled parts do not import, build with --with 'numpy<2'."
            )
    if editable and result.status and "build_editable" in result.output:
        copy = build_wheel(package, downloader, python, folder, numpy=numpy)
        warning = f"{package.name}'s build backend lacks -e, so an edit to it needs a new build."
        return replace(copy, warnings=[*copy.warnings, warning])
    result.require(
        f"{package.name} has no wheel for this Python, and its source does not build here.",
        fix="choose a version that has a wheel, or take it from conda-forge in an environment.yml; "
        "or load the compiler or library that is named above.",
    )
    wheels = folder.glob("uv/sdists-*/editable/*/*/*.whl" if editable else "wheel/*.whl")
    return Built(next(wheels), editable, warnings)


def modules_made_by_build(wheel: Path, project: Path) -> list[str]:
    """Returns the modules in the wheel's packages that are compiled, or not in the project."""
    modules = []
    with zipfile.ZipFile(wheel) as archive:
        for path in archive.namelist():
            parts = path.partition(".")[0].removesuffix("/__init__").split("/")
            if len(parts) < 2 or not all(map(str.isidentifier, parts)):
                continue
            is_source = any((root / path).is_file() for root in (project, project / "src"))
            if path.endswith(".so") or (path.endswith(".py") and not is_source):
                modules.append(".".join(parts))
    return modules


def _without_values(result: process.Result) -> process.Result:
    """Takes the values of the user's ${VARIABLES} out of what a program printed."""
    return replace(result, output=addresses.without_values(result.output))


def _needs_old_setuptools(project: Path) -> bool:
    """Whether the project is built by a setuptools that can only work in the project's folder."""
    try:
        settings = tomli.loads((project / "pyproject.toml").read_text(encoding="utf-8"))
        requirements = [Requirement(line) for line in settings["build-system"]["requires"]]
    except (OSError, ValueError, KeyError, TypeError):  # if the file is wrong, uv will say how
        return False
    for requirement in requirements:
        if requirement.name.lower() != "setuptools":
            continue
        for limit in requirement.specifier:
            is_upper_limit = limit.operator in ("<", "<=", "==", "~=")
            if is_upper_limit and numbers(limit.version)[:2] <= _OUT_OF_TREE_SETUPTOOLS:
                return True
    return False


def _copy_without_leftovers(project: Path, copy: Path) -> Path:
    def leftovers(folder: str, names: list[str]) -> list[str]:
        if Path(folder) == copy.parent:  # the cache may be in the project
            return names
        is_top = "setup.py" in names or "pyproject.toml" in names
        return [name for name in names if name.endswith(".sif") or (is_top and name == "build")]

    return shutil.copytree(project, copy, symlinks=True, ignore=leftovers)


def _extract(download: Download, folder: Path) -> Path:
    """Unpacks the archive, and returns the folder of its source."""
    if download.name.endswith(".zip"):
        with zipfile.ZipFile(download.file) as zipped:
            zipped.extractall(folder)
    else:
        with tarfile.open(fileobj=download.file) as archive:
            archive.extractall(folder, filter="data")
    children = list(folder.iterdir())
    return children[0] if len(children) == 1 and children[0].is_dir() else folder


def _clone(address: str, folder: Path) -> Path:
    repository, _, commit = address.rpartition("@")
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **addresses.git_environment([repository])}
    for arguments in (
        ["clone", "--no-checkout", "--", addresses.without_git_login(repository), str(folder)],
        ["-C", str(folder), "checkout", "--detach", commit],
        ["-C", str(folder), "submodule", "update", "--init", "--recursive"],
    ):
        _without_values(process.run(["git", *arguments], env=env)).require(
            f"cannot fetch the commit {commit} of {addresses.shown(repository)}.",
            fix="check that 'git clone' of that address works; or delete your lock to choose anew.",
        )
    return folder
