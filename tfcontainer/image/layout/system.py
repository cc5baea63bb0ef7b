"""Makes a small Linux system around /opt/tf, from conda-forge's sysroot, which is for compilers."""

import posixpath

from tfcontainer.host import paths
from tfcontainer.image.formats import table
from tfcontainer.image.formats.table import Entry
from tfcontainer.image.layout.locales import LOCALE
from tfcontainer.image.layout.tree import IN_PREFIX, Tree
from tfcontainer.packages import core
from tfcontainer.packages.lock import Lock, Package

_RUN_TIME = {
    "lib64": "usr/lib64",
    "usr/lib64/gconv": "usr/lib64/gconv",
    "usr/lib64/locale/C.utf8": "usr/lib/locale/C.utf8",
    f"usr/lib64/locale/{LOCALE}": f"usr/lib/locale/{LOCALE}",
    "usr/bin": "usr/bin",
    "sbin": "usr/sbin",
}
"""The folders of the sysroot that programs need to run, and where each goes."""


def has_compiler(lock: Lock) -> bool:
    """Whether the lock has a compiler, which needs the whole sysroot and all headers."""
    return any(
        p.name.startswith(("gcc_impl_", "clang_impl_", "binutils_impl_")) for p in lock.conda
    )


def omitted(package: Package, lock: Lock) -> list[str]:
    """Returns patterns of a package's files that this image will not need."""
    if package.name in ("rdma-core", "libnl") and not has_compiler(lock):
        return ["share/*", "include/*", "*.a", "lib/systemd/*", "lib/udev/*"]
    if package.name == "which":  # its activation sets no variable, and would slow every start
        return ["etc/conda/*"]
    if not core.is_glibc(package.name):
        return []
    large = ["*/locale-archive.*"]
    return large if has_compiler(lock) else [*large, "*/usr/include/*", "*/usr/share/*", "*.a"]


def sysroot(arch: str) -> str:
    return f"{IN_PREFIX}{arch}-conda-linux-gnu/sysroot"


def lay_out(tree: Tree, arch: str) -> None:
    for path, entry in table.scan(paths.IMAGES / "rootfs/etc").items():
        tree.add(f"etc/{path}", Entry.of(entry.read()))
    for source, destination in _RUN_TIME.items():
        for path in tree.below(f"{sysroot(arch)}/{source}"):
            tree.add(destination + path.removeprefix(f"{sysroot(arch)}/{source}"), tree.files[path])
    for name in ("bin", "sbin", "lib", "lib64"):
        tree.link(name, f"usr/{name}")
    # Shebangs and subprocess calls expect /bin/sh, /usr/bin/env and their like.
    _link_all(tree, f"{IN_PREFIX}bin/*", "usr/bin")
    tree.link("usr/bin/sh", f"{IN_PREFIX}bin/bash")
    tree.link("usr/share/zoneinfo", f"{IN_PREFIX}share/zoneinfo")
    for bundle in ("etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt"):
        tree.link(bundle, f"{IN_PREFIX}ssl/cacert.pem")
    _link_all(tree, "usr/lib64/ld-linux-aarch64*", "usr/lib")
    for name in ("tmp", "var/tmp"):
        tree.add(name, Entry("shared"))


def link_libraries(tree: Tree) -> None:
    """Puts the libraries where the loader looks anyway, for an image that has no ld.so.cache."""
    _link_all(tree, f"{IN_PREFIX}lib/*.so*", "usr/lib64")


def _link_all(tree: Tree, pattern: str, folder: str) -> None:
    for path in tree.glob(pattern):
        tree.link(f"{folder}/{posixpath.basename(path)}", path)
