"""Builds a wheel on the host, for a package that comes as source."""

import os
import shutil
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import tomli
import uv
from packaging.requirements import Requirement

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.host import process
from tfcontainer.packages import addresses, git_logins, settings
from tfcontainer.packages.downloads import Download, Downloader
from tfcontainer.packages.lock import Package

_OUT_OF_TREE_SETUPTOOLS = (65, 4)
"""The first release that reads DIST_EXTRA_CONFIG."""


def build_wheel(package: Package, downloader: Downloader, python: Path, folder: Path) -> Path:
    """Builds the package with `python`, and returns its wheel. It writes only inside `folder`."""
    address, _, subdirectory = downloader.address(package).partition("#subdirectory=")
    # uv asks the interpreter about itself, and a host module's PYTHONHOME would answer instead.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if package.sha256:
        with downloader.pypi(package) as download:
            source = _extract(download, folder / "source")
    elif address.startswith("git+"):
        source = _clone(address.removeprefix("git+"), folder / "source")
    else:
        source = Path(unquote(urlsplit(address).path))
        if _needs_old_setuptools(source / subdirectory):
            source = _copy_without_leftovers(source, folder / "source")
        else:
            env |= _out_of_tree(source / subdirectory, folder)

    env |= settings.for_uv()
    env |= {"UV_CACHE_DIR": str(folder / "cache")}
    command: list[str | Path] = [uv.find_uv_bin(), "build", "--wheel", "--no-sources"]
    command += [f"--python={python}", "--out-dir=wheel", "--system-certs", "--color=never"]
    env |= downloader.indexes.for_uv()
    if not downloader.indexes.urls:
        command.append("--no-index")
    env = {name: value for name, value in env.items() if value or not name.startswith("UV_")}
    _run([*command, source / subdirectory], env, folder).require(
        f"{package.name} has no wheel for this Python, and its source does not build here.",
        fix="choose a version that has a wheel, or take it from conda-forge in an environment.yml; "
        "or load the compiler or library that is named above.",
    )
    return next(folder.glob("wheel/*.whl"))


def _run(command: process.Command, env: dict[str, str], cwd: Path | None = None) -> process.Result:
    """Runs a program, and takes the values of the user's ${VARIABLES} out of what it prints."""
    result = process.run(command, env=env, cwd=cwd)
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


def _out_of_tree(project: Path, folder: Path) -> dict[str, str]:
    """Returns the variables that have a user's project built in `folder`.

    Otherwise setuptools works in the project's `build`, and packs whatever is left there of earlier
    builds. The project is not copied, since it may hold data sets or read files beside it.
    """
    text = f"[build]\nbuild_base = {folder}/build\n"
    if not (project / "PKG-INFO").exists():  # an unpacked release needs the egg-info that it has
        text += f"[egg_info]\negg_base = {folder}\n"
    config = folder / "setup.cfg"
    config.write_text(text.replace("%", "%%"), encoding="utf-8")
    # This path leads to the file only from the project. Build requirements may be built from
    # source too, and what they left in a shared folder would end up in the project's wheel.
    real = project.resolve()
    from_project = Path("..", real.name, os.path.relpath(config.resolve(), real))
    return {
        "DIST_EXTRA_CONFIG": str(from_project),
        "CARGO_TARGET_DIR": str(folder / "cargo"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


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
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0", **git_logins.environment([repository])}
    for arguments in (
        ["clone", "--no-checkout", "--", git_logins.removed(repository), str(folder)],
        ["-C", str(folder), "checkout", "--detach", commit],
        ["-C", str(folder), "submodule", "update", "--init", "--recursive"],
    ):
        _run(["git", *arguments], env).require(
            f"cannot fetch the commit {commit} of {addresses.shown(repository)}.",
            fix="check that 'git clone' of that address works; or delete your lock to choose anew.",
        )
    return folder
