"""Builds a wheel on the host, for a package that comes as source."""

import os
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import uv

from tfcontainer.host import process
from tfcontainer.packages import settings
from tfcontainer.packages.downloads import Download, Downloader
from tfcontainer.packages.lock import Package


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
        env |= _out_of_tree(source / subdirectory, folder)

    env |= settings.for_uv()
    env |= {"UV_CACHE_DIR": str(folder / "cache"), "UV_INDEX_STRATEGY": "unsafe-best-match"}
    command: list[str | Path] = [uv.find_uv_bin(), "build", "--wheel", "--no-sources"]
    command += [f"--python={python}", "--out-dir=wheel", "--system-certs", "--color=never"]
    # Addresses may hold passwords, so they stay off the command line.
    indexes = downloader.indexes
    if indexes.urls:
        env |= {"UV_DEFAULT_INDEX": indexes.urls[0], "UV_INDEX": " ".join(indexes.urls[1:])}
    else:
        command.append("--no-index")
    env |= {"UV_FIND_LINKS": ",".join(indexes.find_links)}
    env |= {"UV_INSECURE_HOST": " ".join(indexes.trusted_hosts)}
    env = {name: value for name, value in env.items() if value or not name.startswith("UV_")}
    process.run([*command, source / subdirectory], env=env, cwd=folder).require(
        f"{package.name} has no wheel for this Python, and its source does not build here.",
        fix="choose a version that has a wheel, or take it from conda-forge in an environment.yml; "
        "or load the compiler or library that is named above.",
    )
    return next(folder.glob("wheel/*.whl"))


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
    for arguments in (
        ["clone", "--no-checkout", "--", repository, str(folder)],
        ["-C", str(folder), "checkout", "--detach", commit],
        ["-C", str(folder), "submodule", "update", "--init", "--recursive"],
    ):
        process.run(["git", *arguments], env={**os.environ, "GIT_TERMINAL_PROMPT": "0"}).require(
            f"cannot fetch the commit {commit} of {repository}.",
            fix="check that 'git clone' of that address works; or delete your lock to choose anew.",
        )
    return folder
