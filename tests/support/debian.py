"""Things from the machine's own Debian mirror."""

import os

import pytest

from tests.support.commands import need, run


def _own_source():
    """This machine's Debian release, and its mirror."""
    targets = ["apt-get", "indextargets", "--format=$(RELEASE) $(REPO_URI)", "Component: main"]
    rows = map(str.split, run(*targets).stdout.splitlines())
    return next(row for row in rows if "-" not in row[0])


def bootstrap(root, packages="python3-minimal,libpython3-stdlib"):
    """A small Debian of this machine's release."""
    if not root.exists():
        _mmdebstrap("minbase", _own_source()[0], packages, root)
    return root


def unpack(package, folder):
    """For a package that cannot be installed beside another that the tests need."""
    need("apt-get", "dpkg", install="apt")
    folder.mkdir()
    run("apt-get", "download", package, cwd=folder)
    run("dpkg", "--extract", next(folder.glob("*.deb")), folder)
    return folder


def extract(release, packages, root):
    """The files of a Debian release's packages, and of those that they need. Nothing is set up."""
    _mmdebstrap("extract", release, ",".join(packages), root)
    return root


def _mmdebstrap(variant, release, packages, root):
    need("mmdebstrap", install="mmdebstrap debian-archive-keyring")
    if os.getuid():
        pytest.skip("mmdebstrap needs root")
    options = [f"--variant={variant}", f"--include={packages}", "--dpkgopt=force-unsafe-io"]
    run("unshare", "--mount", "mmdebstrap", *options, release, root, _own_source()[1])
