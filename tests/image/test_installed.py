"""Builds by an installed tfcontainer, away from the checkout, as a user who is not root."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import uv

from tests.support import machine
from tests.support.commands import ROOT, TFCONTAINER, need, run
from tfcontainer.runtime import labels

UV = [uv.find_uv_bin(), "--quiet", "--system-certs"]
NOBODY = 65534


@pytest.fixture(scope="module")
def user():
    """Keywords for `run`. The strict umask must hold for the image, and not for its files."""
    return {"umask": 0o077} | (
        {} if os.getuid() else {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    )


@pytest.fixture(scope="module")
def home(big, user, downloads):
    home = big / "my hóme"
    home.mkdir()
    os.chown(home, user.get("user", -1), -1)
    yield home
    shutil.rmtree(home)


@pytest.fixture(scope="module")
def repository(big):
    """The checkout as git would give it."""
    need("git", install="git")
    copy = big / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.split("\0")):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--message=test"]):
        run(*git, *command)
    return copy


def install(requirement, folder, home, user):
    """Returns a function that runs the installed tfcontainer as the user."""
    # Root's own Python may be in a folder that others cannot enter.
    python = "/usr/bin/python3" if "user" in user else sys.executable
    need(python, install="python3")
    run(*UV, "venv", f"--python={python}", folder)
    run(*UV, "pip", "install", "--link-mode=copy", f"--python={folder}", requirement)
    path = f"{folder}/bin:{machine.without_site_programs('/usr/bin:/bin', folder)}"
    env = {"HOME": home, "XDG_CACHE_HOME": "", "TFCONTAINER_CACHE": "", "PATH": path}
    return lambda *arguments: run("tfcontainer", *arguments, cwd=home, env=env, **user)


def test_a_wheel_builds_a_sif(repository, scratch, home, user, toy_stack, toy_image):
    run(*UV, "build", f"--out-dir={scratch}", repository)  # through the source distribution
    tfcontainer = install(next(scratch.glob("*.whl")), scratch / "venv", home, user)

    summary = tfcontainer("build", "--stack", toy_stack).stdout

    can_mount = run("test", "-w", "/dev/fuse", status=None, **user).returncode == 0
    assert ("Verified:" if can_mount else "Not verified:") in summary
    assert "TensorFlow 2.22.0" in tfcontainer("inspect", "tf.sif").stdout
    assert tfcontainer("stacks", "--json").stdout == run(*TFCONTAINER, "stacks", "--json").stdout
    assert "--partition=gpu" in tfcontainer("script", "--site=sheffield", "a.sif", "--", "a").stdout
    image = home / "tf.sif"
    # From another empty cache, at another path and time, as another user with another umask.
    assert labels.read(image).own == labels.read(toy_image).own
    assert image.stat().st_mode & 0o777 == 0o700
    assert labels.read(image).compression == "gzip"
    assert image.stat().st_nlink == 1  # no cache leads to it


def test_a_git_url_builds_a_folder(repository, scratch, home, user, toy_stack):
    tfcontainer = install(f"git+file://{repository}", scratch / "venv", home, user)

    summary = tfcontainer("build", "--stack", toy_stack, "--format", "sandbox").stdout

    assert "Verified:" in summary
    assert tfcontainer("run", "tf.sandbox", "--", "id", "-u").stdout.strip() != "0"
    image = Path(home, "tf.sandbox")
    closed = run("find", image, "!", "-type", "l", "!", "-perm", "-o=r").stdout
    assert closed == f"{image}\n"
    assert (image / "opt/tf/lib/python3.12/site-packages/six.py").stat().st_nlink == 1
