"""The toy's conda packages: the CPU stack's own files, less what no test runs.

Their number and size set the time of many tests.
"""

import io
import json
import re
import shutil
import tarfile
import zipfile

import zstandard

from tests.support.commands import need, run
from tfcontainer.host import paths
from tfcontainer.image.layout.tree import PREFIX
from tfcontainer.packages import tools
from tfcontainer.packages.lock import Package

SOURCES = (
    *("python", "bzip2", "libexpat", "libffi", "libgcc", "liblzma", "libzlib", "openssl"),
    *("bash", "readline", "ncurses", "coreutils", "findutils", "grep", "pcre2", "sed"),
    *("libstdcxx", "sysroot_linux-64"),
)

_SYSROOT = "x86_64-conda-linux-gnu/"
_UNNEEDED = re.compile(
    r"""
    ^(include|share|man|lib/bash)/ | \.[aho]$
    | ^lib/lib(\w+san|form|menu|panel|itm|quadmath|pcre2-[13])
    | sysroot/usr/(include|share)/ | locale-archive | libmvec | /gconv/(?!gconv-modules)
    | ^lib/python3[^/]*/(config-|asyncio|ensurepip|idlelib|lib2to3|pydoc|test/|tkinter|turtle)
    | /lib-dynload/_(test|codecs_) | /encodings/(__pycache__/)?(cp[0-35-9]|iso|mac_)
    """,
    re.VERBOSE,
)
_WITH_DEBUG_SYMBOLS = ("bin/python3.??", "lib/libstdc++.so.*.*", "lib/python3.??/lib-dynload/*.so")


def write_channel(folder, lock):
    """Repacks the lock's conda packages as two: glibc, and all the rest under Python's name."""
    tree = folder / "tree"
    tools.install(lock.conda, tree, prefix=PREFIX)
    _strip(tree)
    found = [path for path in tree.rglob("*") if path.is_symlink() or path.is_file()]
    names = (str(path.relative_to(tree)) for path in found)
    kept = sorted(name for name in names if not _UNNEEDED.search(name))
    files = {
        "python": [path for path in kept if not path.startswith(_SYSROOT)],
        "sysroot_linux-64": [path for path in kept if path.startswith(_SYSROOT)],
    }
    for subdir in ("linux-64", "noarch"):
        (folder / subdir).mkdir()
    records = dict(_pack(folder, name, lock.version(name), files[name]) for name in files)
    (folder / "linux-64/repodata.json").write_text(json.dumps({"packages.conda": records}))
    (folder / "noarch/repodata.json").write_text("{}")
    shutil.rmtree(tree)
    return tuple(
        Package(
            r["name"], r["version"], f"linux-64/{r['build']}.conda", r["sha256"], folder.as_uri()
        )
        for r in records.values()
    )


def _strip(tree):
    need("strip", install="binutils")
    for file in [file for pattern in _WITH_DEBUG_SYMBOLS for file in tree.glob(pattern)]:
        run("strip", "--strip-unneeded", "-o", tree / "stripped", file)
        (tree / "stripped").replace(file)


def _pack(folder, name, version, files):
    """Writes a .conda file from the tree in `folder`. Returns its name and its record."""
    tree, stem = folder / "tree", f"{name}-{version}-toy_0"
    record = {"name": name, "version": version, "build": "toy_0", "build_number": 0}
    record |= {"subdir": "linux-64", "depends": []}
    (tree / "info").mkdir(exist_ok=True)
    (tree / "info/index.json").write_text(json.dumps(record))
    entries = [_entry(tree, path) for path in files]
    (tree / "info/paths.json").write_text(json.dumps({"paths_version": 1, "paths": entries}))
    package = folder / f"linux-64/{stem}.conda"
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
        archive.writestr(f"info-{stem}.tar.zst", _tar_zst(tree, ["info"]))
        archive.writestr(f"pkg-{stem}.tar.zst", _tar_zst(tree, files))
    return package.name, record | {"sha256": paths.sha256(package)}


def _entry(tree, path):
    file = tree / path
    if file.is_symlink():
        return {"_path": path, "path_type": "softlink", "size_in_bytes": 0}
    size, sha256 = file.stat().st_size, paths.sha256(file)
    return {"_path": path, "path_type": "hardlink", "size_in_bytes": size, "sha256": sha256}


def _tar_zst(tree, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in members:
            archive.add(tree / path, path)
    return zstandard.compress(buffer.getvalue(), 1)
