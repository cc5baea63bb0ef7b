"""A stand-in for PyPI and a lab's own index, which have packages of the same names."""

import os
import re
import sys
import zipfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uv

from tests.support import packages, servers
from tests.support.commands import run
from tfcontainer.packages.downloads import Downloader
from tfcontainer.packages.lock import Platform
from tfcontainer.resolve import readers
from tfcontainer.resolve.solvers.applicable import applicable_to
from tfcontainer.resolve.solvers.joint import open_solvers
from tfcontainer.resolve.solvers.pypi import ResolveRequest

PYTHON = "{}.{}.{}".format(*sys.version_info)
LOGIN = f"{servers.USER}:{servers.PASSWORD}"
# Each wheel holds its index's name. `top` needs `lab`.
_RELEASES = {
    "public": {"lab": ("1.0", "9.0"), "other": ("1.0", "2.0"), "top": ("1.0",)},
    "private": {"lab": ("0.5", "1.0"), "other": ("3.0",), "inner": ("1.0",)},
}


@dataclass
class Indexes:
    folder: Path
    public: str
    private: str
    """It needs LOGIN, which this URL lacks."""
    sha256: dict

    def fill(self, text):
        """Returns the text with the addresses, and with hashes in place of <private lab 1.0>."""
        text = text.replace("<public>", self.public).replace("<private>", self.private)
        text = text.replace("<login>", self.private.replace("://", f"://{LOGIN}@"))
        return re.sub(r"<(\w+ \w+ [\d.]+)>", lambda release: self.sha256[release[1]], text)

    def write(self, files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(self.fill(text))


@contextmanager
def serving(folder):
    sha256 = {}
    for index, releases in _RELEASES.items():
        for name, versions in releases.items():
            for version in versions:
                needs, files = ["lab"] if name == "top" else [], {f"{name}.txt": index}
                package = packages.index(folder / index, name, needs, files, version)
                sha256[f"{index} {name} {version}"] = package.sha256
    with (
        servers.mirror(folder / "public", requests=[], is_public=True) as public,
        servers.mirror(folder / "private", requests=[]) as private,
    ):
        yield Indexes(folder, f"http://{public}", f"http://{private}", sha256)


def resolved(requirements, **more):
    """Returns the Python packages for these requirements alone, with no stack."""
    lines = applicable_to(requirements, PYTHON, "x86_64")
    request = ResolveRequest(
        python=PYTHON,
        requirements=[line.text for line in lines.pypi],
        constraints=[line.text for line in lines.constraints],
        hashes=requirements.hashes,
        **more,
    )
    with open_solvers(requirements, Platform()) as solvers:
        return solvers.pypi.resolve(request)


def installed(file, *, preferred=None, **options):
    """Resolves and downloads. Returns each package's version, and the index that it came from."""
    requirements = readers.read([file], **options)
    found = {}
    with closing(Downloader(Path.cwd(), requirements)) as downloader:
        for package in resolved(requirements, preferred=preferred or {}):
            if package.sha256:
                with downloader.pypi(package) as (wheel, _):
                    index = zipfile.ZipFile(wheel).read(f"{package.name}.txt").decode()
                found[package.name] = f"{package.version} {index}"
    return found


def plain_uv(*arguments):
    """Runs uv as its user would. It reads no setting of pip's, so it is told of the same PyPI."""
    config = Path("config/uv/uv.toml").absolute()
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(f'[[index]]\nurl = "{os.environ["PIP_INDEX_URL"]}"\ndefault = true')
    variables = [f"XDG_CONFIG_HOME={config.parent.parent}", f"UV_PYTHON={sys.executable}"]
    run("env", *variables, uv.find_uv_bin(), "--no-cache", *arguments)


def installed_by_uv():
    """Returns as `installed` does, for `uv sync` of the project in the working folder."""
    plain_uv("sync", "--no-install-project")
    found = {}
    for path in Path().glob(".venv/lib/*/site-packages/*.txt"):
        (info,) = path.parent.glob(f"{path.stem}-*.dist-info")
        found[path.stem] = f"{info.stem.partition('-')[2]} {path.read_text()}"
    return found
