"""A user's own folder and wheels, changed between two builds."""

import shutil
import zipfile
from contextlib import closing

import pytest

from tests.support import packages
from tests.support.commands import tfcontainer
from tfcontainer.packages import source_builds, tools
from tfcontainer.packages.downloads import Downloader
from tfcontainer.packages.lock import SOURCE, Package
from tfcontainer.resolve import stack

SETUP = """
from setuptools import setup
setup(name="mine", version="1.0", packages=["mine"], include_package_data=True,
      install_requires=open("../pins.txt").read().split())
"""
# A build requirement that setuptools must build too.
TOOL = "from setuptools import setup; setup(name='tfctool', version='1.0', py_modules=['tfctool'])"


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


@pytest.fixture(scope="module")
def rebuilt(big, toy_stack, toy_image):
    """The folder of a project whose pin, modules and wheel have changed since its first build."""
    folder = big / "local-sources"
    write(folder, {"tfctool-1.0/setup.py": TOOL, "tfctool-1.0/tfctool.py": ""})
    shutil.make_archive(folder / "wheels/tfctool-1.0", "gztar", folder, "tfctool-1.0")
    for version in ("1.0", "2.0"):
        packages.wheel(folder / "wheels", "tfcpinned", version=version)
    packages.wheel(folder / "wheels", "tfcremade", files={"tfcremade.py": "made = 1"})
    files = {
        "requirements.txt": "-f ./wheels\ntfcremade\n./lib\n",
        "pins.txt": "tfcpinned==1.0",
        "lib/setup.py": SETUP,
        "lib/MANIFEST.in": "include mine/table.csv",
        "lib/mine/__init__.py": "",
        "lib/mine/deleted.py": "",
        "lib/mine/table.csv": "",
    }
    write(folder, files)
    command = ["build", f"--stack={toy_stack}", "-rrequirements.txt"]
    tfcontainer(*command, "--lock-only", cwd=folder)

    (folder / "lib/mine/deleted.py").unlink()
    changes = {
        "lib/build/lib/mine/deleted.py": "",  # as the user's own `pip install` leaves it
        "lib/pyproject.toml": "[build-system]\nrequires = ['setuptools', 'tfctool']",
        "pins.txt": "tfcpinned==2.0",
    }
    write(folder, changes)
    packages.wheel(folder / "wheels", "tfcremade", files={"tfcremade.py": "made = 2"})
    tfcontainer(*command, "--format=sandbox", cwd=folder)
    return folder


@pytest.fixture
def site_packages(rebuilt):
    return rebuilt / "tf.sandbox/opt/tf/lib/python3.12/site-packages"


def test_a_package_has_only_the_files_that_its_folder_has_now(site_packages):
    assert {file.name for file in site_packages.glob("mine/*.*")} == {"__init__.py", "table.csv"}


def test_a_build_requirement_is_not_packed_with_it(site_packages):
    assert not (site_packages / "tfctool.py").exists()


def test_its_changed_pin_holds(site_packages):
    assert (site_packages / "tfcpinned-2.0.dist-info").is_dir()


def test_a_wheel_that_was_made_again_is_installed(site_packages):
    assert (site_packages / "tfcremade.py").read_text() == "made = 2"


def test_nothing_is_left_in_the_users_folder(rebuilt):
    found = {str(path.relative_to(rebuilt / "lib")) for path in rebuilt.glob("lib/**/*.*")}
    settings = {"setup.py", "pyproject.toml", "MANIFEST.in"}
    assert found == {*settings, "mine/__init__.py", "mine/table.csv", "build/lib/mine/deleted.py"}


def test_an_old_setuptools_does_not_pack_a_deleted_module_either(downloads, scratch):
    files = {
        "old/setup.py": "import setuptools; setuptools.setup(name='old', packages=['old'])",
        "old/pyproject.toml": "[build-system]\nrequires = ['setuptools<60', 'wheel']",
        "old/old/__init__.py": "",
        "old/build/lib/old/deleted.py": "",
    }
    write(scratch, files)
    (scratch / "work").mkdir()
    package = Package("old", "0", SOURCE, "", (scratch / "old").as_uri())
    with (
        tools.python_for(stack.find("1.15").lock()) as python,
        closing(Downloader(scratch)) as downloader,
    ):
        built = source_builds.build_wheel(package, downloader, python, scratch / "work")
    with zipfile.ZipFile(built.wheel) as archive:
        assert [name for name in archive.namelist() if name.endswith(".py")] == ["old/__init__.py"]


def test_an_edit_is_built_though_only_a_constraint_names_the_folder(toy_stack, toy_image, scratch):
    packages.wheel(scratch / "wheels", "tfctop", needs=["mine"])
    files = {
        "requirements.txt": "-f ./wheels\n-c constraints.txt\ntfctop",
        "constraints.txt": "mine @ ./lib",
        "lib/pyproject.toml": "[project]\nname = 'mine'\nversion = '1.0'",
        "lib/mine.py": "print('before')",
    }
    write(scratch, files)
    command = ["build", f"--stack={toy_stack}", "-rrequirements.txt"]
    tfcontainer(*command, cwd=scratch)
    write(scratch, {"lib/mine.py": "print('after')"})
    tfcontainer(*command, cwd=scratch)
    assert (
        tfcontainer("run", "tf.sif", "--", "python", "-m", "mine", cwd=scratch).stdout == "after\n"
    )
