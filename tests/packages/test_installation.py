"""An image's files and variables are those that conda and pip give for the same lock.

The real installers work at /opt/tf too, in a mount namespace. docs/building.md lists the
differences that are allowed here. `./inv stacks --keyword installation` compares all the packages.
"""

import csv
import fnmatch
import json
import posixpath
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.caches import alone
from tests.support.commands import need, run, tfcontainer
from tests.support.variables import PRINT
from tfcontainer.host import paths
from tfcontainer.image.formats import table
from tfcontainer.packages import conda, tools
from tfcontainer.packages.downloads import Downloader
from tfcontainer.packages.lock import Lock
from tfcontainer.resolve import stack

SAMPLE_FROM_PYPI = [
    "XlsxWriter==3.2.0",  # a capital in its name, and a script in its .data folder
    "greenlet",  # compiled, with a header
    "coloredlogs",  # a .pth file and an entry point
    "jaraco.classes",  # a dot in its name, in a namespace
    "jupyterlab-pygments",  # data under share/
    "Pygments",
]
SAMPLE_FROM_CONDA = [
    "cowpy",  # noarch, with an entry point
    "udunits2",  # an activation script, and the prefix in a binary
]
FROM_PYPI = [
    *SAMPLE_FROM_PYPI,
    "Cython==3.0.11",  # a capital, and three entry points
    "Pint==0.24.4",
    "ruamel.yaml",
    "zope.interface",  # compiled, in a namespace
    "zc.lockfile==2.0",  # a namespace by a .pth file
    "setuptools<81",  # in place of the stack's
    "googleapis-common-protos",  # shares google/ with protobuf
    "backports.tarfile",
    "docutils==0.20.1",  # scripts with #!python
    "jmespath",
    "dill",
    "ninja",  # a compiled program as a script
    "ruff",
    "pybind11-global",  # headers and data only
    "ipykernel",  # a kernel's description under share/
    "widgetsnbextension",  # settings under etc/
    "fonttools",  # a manual page
    "lxml",
    "Shapely==2.0.6",  # libraries of its own, in a .libs folder
    "opencv-python-headless",  # these two overlap
    "opencv-contrib-python-headless",
    "PyJWT",
    "future",  # several top-level packages
]
FROM_CONDA = [
    *SAMPLE_FROM_CONDA,
    "pyproj",
    "sqlite=3.32.3",  # overlaps libsqlite
    "libxml2",  # an activation script that calls a program
    "libglib",
    "gsl",  # the prefix in scripts and pkg-config files
    "hdf5",
    "jq",
    "tqdm",
    "tabulate",
    "pyyaml",  # compiled for one Python
    "cffi",
    "bc",
    "parallel",  # Perl scripts
    "pkg-config",
    "esmf=*=nompi*",
    "tcsh",
]

# Paths under /opt/tf.
NOT_COMPARED = [
    *("*/__pycache__/*", "*.dist-info/INSTALLER", "*.dist-info/RECORD"),
    *("x86_64-conda-linux-gnu/sysroot/*", "bin/x86_64-conda-linux-gnu.cfg", "bin/pip3.*"),
]
ONLY_THE_INSTALLERS = [
    *("conda-meta/*", "*.dist-info/REQUESTED", "*.dist-info/direct_url.json"),
    *("etc/conda/*/*activate-which.*", ".condarc", "etc/aau_token"),
]
ONLY_THE_IMAGES = [
    *("bin/check", "bin/tfcontainer-*", "etc/tfcontainer/*", "*/site-packages/tfcontainer/*"),
    *("lib/libtensorflow*", "lib/pkgconfig/tensorflow.pc", "include/tensorflow", "include/tsl"),
    *("include/xla", "*/tensorflow-*.dist-info/METADATA", "*/site-packages/tfcontainer-pip.pth"),
]
NEWER_LIBRARY = {"lib/libsqlite3.so", "lib/libsqlite3.so.0"}


@dataclass
class Installations:
    image: Path
    ours: table.FileTable
    theirs: table.FileTable
    activated: dict[str, str]
    """What the installer's activation adds to the environment."""
    omit: tuple[str, ...]


class Installers:
    """conda or micromamba, and pip, for which /opt/tf is in `folder`."""

    def __init__(self, name, store, folder):
        need("unshare", "mount", install="util-linux mount")
        with alone(store / name) as prefix:
            if not prefix.exists():
                tools.install(conda.resolve([name]), prefix, prefix=prefix)
        self.conda, self.folder = prefix / "bin" / name, folder
        (folder / "opt").mkdir(parents=True)
        (folder / "hosts-opt").mkdir()
        for other in {path.name for path in Path("/opt").iterdir()} - {"tf"}:
            (folder / "opt" / other).symlink_to(folder / "hosts-opt" / other)
        settings = ["auto_activate", "compile_pyc", "register_envs"]
        (folder / "condarc").write_text("".join(f"{name}: false\n" for name in settings))
        self.env = {
            "CONDA_PKGS_DIRS": folder / "packages",
            "MAMBA_ROOT_PREFIX": folder / "root",
            "CONDARC": folder / "condarc",
            "XDG_CACHE_HOME": folder / "cache",
        }

    def run(self, *command):
        script = 'mount --rbind /opt "$0/hosts-opt" && mount --bind "$0/opt" /opt && exec "$@"'
        namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        return run(*namespace, self.folder, *command, env=self.env, timeout=1800)

    def create(self, packages):
        channels = dict.fromkeys([*(p.origin for p in packages if p.origin), conda.CHANNEL])
        options = [f"--channel={conda.address(channel)}" for channel in channels]
        options += ["--yes", "--no-deps", "--override-channels", "--no-channel-priority"]
        # glibc's files go elsewhere in an image, and nothing else needs them.
        wanted = [p for p in packages if not p.name.startswith(("sysroot_", "kernel-headers_"))]
        specs = [f"{p.name}={p.version}={conda.build_string(p)}" for p in wanted]
        self.run(self.conda, "create", "--prefix=/opt/tf", *options, *specs)
        if any(self.folder.glob("opt/tf/conda-meta/pip-*")):  # micromamba always adds it
            self.run(self.conda, "remove", "--prefix=/opt/tf", "--yes", "--force", "pip")

    def pip_install(self, pip, packages, *options):
        with closing(Downloader(self.folder)) as downloader, downloader.pypi(pip) as download:
            (self.folder / "pip.whl").write_bytes(download.file.read())
        lines = [
            f"{p.origin or f'{p.name}=={p.version}'} --hash=sha256:{p.sha256}" for p in packages
        ]
        (self.folder / "wheels.txt").write_text("\n".join(lines))
        command = ["/opt/tf/bin/python", "-I", self.folder / "pip.whl/pip", "install", *options]
        self.run(*command, "--no-compile", "--no-cache-dir", f"-r{self.folder}/wheels.txt")

    def activated(self):
        before = json.loads(self.run("/opt/tf/bin/python", *PRINT[1:]).stdout)
        after = json.loads(self.run(self.conda, "run", "--prefix=/opt/tf", *PRINT).stdout)
        installers_own = r"_?(CONDA|MAMBA|CE)_.*|PATH|PS1|SHLVL|_"
        return {
            name: value
            for name, value in after.items()
            if before.get(name) != value and not re.fullmatch(installers_own, name)
        }


@pytest.fixture(scope="module", params=["sample", pytest.param("all", marks=pytest.mark.stacks)])
def installed(request, runtime, toy_stack, store, big):
    folder = big / f"installation-{request.param}"
    if request.param == "sample":
        chosen, installer = stack.read(toy_stack), "micromamba"
        channels = [toy_stack.with_name("channel").as_uri()]
        name, wanted = toy_stack, [*SAMPLE_FROM_CONDA, {"pip": SAMPLE_FROM_PYPI}]
    else:
        chosen, installer, channels = stack.find("2.22-cpu"), "conda", []
        name, wanted = "2.22-cpu", [*FROM_CONDA, {"pip": FROM_PYPI}]
    installers = Installers(installer, store, folder)
    (folder / "env.yml").write_text(json.dumps({"channels": channels, "dependencies": wanted}))
    options = [f"--stack={name}", "--environment=env.yml", "--format=sandbox"]
    tfcontainer("build", *options, cwd=folder, timeout=1800)

    lock, stacks_wheels = Lock.read(folder / "tf.lock"), chosen.lock().pypi
    pip = next(package for package in lock.pypi if package.name == "pip")
    installers.create(lock.conda)
    installers.pip_install(pip, [p for p in lock.pypi if p in stacks_wheels], "-I", "--no-deps")
    installers.pip_install(pip, [p for p in lock.pypi if p not in stacks_wheels])
    image = folder / "tf.sandbox"
    ours, theirs = files_in(image / "opt/tf"), files_in(folder / "opt/tf")
    yield Installations(image, ours, theirs, installers.activated(), chosen.omit)
    paths.remove(folder)


def files_in(prefix):
    return {path: entry for path, entry in table.scan(prefix).items() if not entry.is_folder}


def without(names, patterns):
    return {name for name in names if not any(fnmatch.fnmatch(name, p) for p in patterns)}


def meaning(path, entry):
    """An entry point's Python, module and function; each installer has its own wording for them."""
    text = entry.read(0, 1000) if path.startswith("bin/") else b""
    call = re.search(rb"(?ms)\A#!/opt/tf/bin/python.*^from (\S+) import (\w+)$.*sys\.exit\(", text)
    return (entry.kind, call.groups() if call and entry.size < 500 else entry.value)


def test_no_file_is_missing(installed):
    missing = installed.theirs.keys() - installed.ours.keys()
    assert without(missing, [*NOT_COMPARED, *ONLY_THE_INSTALLERS, *installed.omit]) == set()


def test_no_file_is_extra(installed):
    extra = installed.ours.keys() - installed.theirs.keys()
    assert without(extra, [*NOT_COMPARED, *ONLY_THE_IMAGES]) == set()


def test_files_have_the_same_contents_and_modes(installed):
    ours, theirs = installed.ours, installed.theirs
    different = {
        path
        for path in ours.keys() & theirs.keys()
        if meaning(path, ours[path]) != meaning(path, theirs[path])
    }
    assert without(different, NOT_COMPARED) - NEWER_LIBRARY == set()


def test_records_list_the_same_files(installed):
    def listed(files):
        records = [files[path].read().decode() for path in files if path.endswith("-info/RECORD")]
        rows = [row for record in records for row in csv.reader(record.splitlines())]
        names = {posixpath.normpath(f"lib/python3.12/site-packages/{row[0]}") for row in rows}
        return without(names, ["*.pyc", "bin/pip3.*", *ONLY_THE_INSTALLERS, *installed.omit])

    assert listed(installed.ours) ^ listed(installed.theirs) == set()


def test_activation_sets_the_same_variables(installed, inside):
    assert "UDUNITS2_XML_PATH" in installed.activated
    ours = json.loads(inside(installed.image, *PRINT).stdout)
    assert {name: ours.get(name) for name in installed.activated} == installed.activated
