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
    need("debootstrap", install="debootstrap")
    if os.getuid():
        pytest.skip("debootstrap needs root")
    if not root.exists():
        suite, mirror = _own_source()
        options = ["--variant=minbase", f"--include={packages}"]
        run("unshare", "--mount", "debootstrap", *options, suite, root, mirror)
        for package in root.glob("var/cache/apt/archives/*.deb"):
            package.unlink()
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
    need("mmdebstrap", install="mmdebstrap debian-archive-keyring")
    options = ["--variant=extract", f"--include={','.join(packages)}"]
    _, mirror = _own_source()
    run("unshare", "--mount", "mmdebstrap", *options, release, root, mirror)
    return root
