"""Things from the machine's own Debian mirror."""

import os
import platform

import pytest

from tests.support.commands import need, run


def _own_source():
    """This machine's Debian release, and its mirror."""
    if platform.freedesktop_os_release()["ID"] != "debian":
        pytest.skip("needs Debian, for its packages")
    targets = ["apt-get", "indextargets", "--format=$(RELEASE) $(REPO_URI)", "Component: main"]
    for line in run(*targets).stdout.splitlines():
        release, mirror = line.split()
        if "-" not in release:  # as the releases of updates have
            return release, mirror
    return pytest.skip("needs Debian's list of packages: apt-get update")


def bootstrap(root, packages="python3-minimal,libpython3-stdlib"):
    """A small Debian of this machine's release."""
    if not root.exists():
        _mmdebstrap("minbase", packages, root)
    return root


def unpack(package, folder):
    """For a package that cannot be installed beside another that the tests need."""
    _own_source()  # which skips unless apt can download
    folder.mkdir()
    run("apt-get", "download", package, cwd=folder)
    run("dpkg", "--extract", next(folder.glob("*.deb")), folder)
    return folder


def extract(release, packages, root):
    """The files of a Debian release's packages, and of those that they need. Nothing is set up."""
    _mmdebstrap("extract", ",".join(packages), root, release)
    return root


def _mmdebstrap(variant, packages, root, release=None):
    need("mmdebstrap", install="mmdebstrap debian-archive-keyring")
    if os.getuid():
        pytest.skip("mmdebstrap needs root")
    options = [f"--variant={variant}", f"--include={packages}", "--dpkgopt=force-unsafe-io"]
    own_release, mirror = _own_source()
    run("unshare", "--mount", "mmdebstrap", *options, release or own_release, root, mirror)
