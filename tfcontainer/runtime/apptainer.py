"""The one place that finds, provisions and calls Apptainer or Singularity."""

import os
import re
import shlex
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path

from tfcontainer.host import cache, paths, process, progress
from tfcontainer.host.errors import UsageError
from tfcontainer.packages.lock import Lock, Pins
from tfcontainer.runtime import sif

NAMES = ("apptainer", "singularity")
PINS = paths.IMAGES / "apptainer.toml"
LOCK = PINS.with_suffix(".lock")
_FOR_COMPILERS = ("sysroot_", "kernel-headers_", "tzdata")
_UNUSED = (
    "include/*",
    "share/*",
    "man/*",
    "*.a",
    "*/ldscripts/*",
    "lib/cmake/*",
    "lib/pkgconfig/*",
)
_EMPTY_FILES = (".keep", ".mkdir", "capability.json", "global-pgp-public")

# By default root asks for every capability, and fails where one is withheld ("Requesting
# capability set"). For other users this flag changes nothing.
NO_PRIVILEGES = "--no-privs"


def site_runtime(named: str | None = None) -> Path | None:
    """Returns the runtime that a site profile names, or else the one on PATH, if it is there."""
    for name in [named] if named else NAMES:
        if program := shutil.which(name):
            return Path(program).absolute()
    return None


def command() -> str | None:
    """Returns how to type the runtime in this shell. The one in the cache is not on PATH."""
    if site := site_runtime():
        return site.name
    return shlex.quote(str(pinned_path())) if pinned_path().exists() else None


def unpack_command(image: Path) -> tuple[str, str]:
    """Returns what a user types to make a folder image of a SIF, and that folder."""
    folder = shlex.quote(str(image.with_suffix(".sandbox")))
    return f"{command() or NAMES[0]} build --sandbox {folder} {shlex.quote(str(image))}", folder


def pinned_path() -> Path:
    """Returns where the pinned Apptainer is, or will be once provisioned."""
    return paths.cache() / f"apptainer-{_lock().pins[:12]}" / "bin" / "apptainer"


def pinned_version() -> str:
    return str(_lock().version("apptainer"))


def require_plain_cache() -> None:
    """Apptainer splits its own path at commas and colons, and pastes others into shell scripts."""
    if mark := re.search(r"""[,:\\'"$`();&|<>\n]""", str(paths.cache())):
        raise UsageError(
            f"Apptainer cannot work in the cache {paths.cache()}, because of its {mark[0]!r}.",
            fix="set TFCONTAINER_CACHE to a folder whose path has none.",
        )


def provision() -> Path:
    """Returns the pinned Apptainer. Installs it in the cache on first use, and after a purge."""
    require_plain_cache()
    program = pinned_path()
    prefix = program.parent.parent
    if _is_whole(prefix):
        return program
    from tfcontainer.packages import tools  # slow to import, and seldom needed

    with progress.step("Installing Apptainer") as report, paths.temporary("apptainer") as folder:
        staged = folder / "prefix"
        packages = [p for p in _lock().conda if not p.name.startswith(_FOR_COMPILERS)]
        tools.install(packages, staged, prefix=prefix, report=report, omit=_UNUSED)
        # So that it finds its own helpers, such as squashfuse, however it is started.
        settings = staged / "etc/apptainer/apptainer.conf"
        text = settings.read_text(encoding="utf-8")
        settings.write_text(f"binary path = {prefix}/bin:$PATH:/usr/sbin:/sbin\n{text}", "utf-8")
        (staged / "var/apptainer/mnt/session").mkdir(parents=True, exist_ok=True)
        names = sorted(str(path.relative_to(staged)) for path in staged.rglob("*"))
        (staged / cache.LISTING).write_text("\n".join(names), encoding="utf-8")
        try:
            staged.rename(prefix)
        except OSError:
            _move_each([*names, cache.LISTING], staged, prefix)
    return program


def _move_each(names: Sequence[str], staged: Path, prefix: Path) -> None:
    """Replaces an installation file by file, since jobs may be running from it."""
    for name in names:
        if (staged / name).is_dir() and not (staged / name).is_symlink():
            (prefix / name).mkdir(exist_ok=True)
        else:
            (staged / name).replace(prefix / name)


def _is_whole(prefix: Path) -> bool:
    """A purge deletes files. A crash, a full quota and some purges leave them empty."""
    listed = cache.installed(prefix)
    for path in listed:
        try:
            status = path.lstat()
        except OSError:
            return False
        if stat.S_ISREG(status.st_mode) and not status.st_size and path.name not in _EMPTY_FILES:
            return False
    return bool(listed)


def call(runtime: Path, arguments: process.Command, *, work: Path) -> process.Result:
    """Runs the runtime in `work`, free of the user's settings, home folder and small /tmp."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("APPTAINER", "SINGULARITY", "LD_PRELOAD"))
    }
    for name in NAMES:
        for setting in ("TMPDIR", "CACHEDIR", "CONFIGDIR"):
            env[f"{name.upper()}_{setting}"] = str(work)
    return process.run([runtime, *arguments], env=env, cwd=work)


def execute(runtime: Path, image: Path, command: Sequence[str], *, work: Path) -> process.Result:
    """Runs a command that sees the image and as little of the host as may be."""
    isolated = ["--cleanenv", "--contain", "--pwd=/", NO_PRIVILEGES]
    return call(runtime, ["--quiet", "exec", *isolated, image, *command], work=work)


def unpack(image: Path, folder: Path, *, without: Sequence[str] = ()) -> None:
    """Extracts a SIF's files, but for unsquashfs's patterns `without`. This needs no mount."""
    with image.open("rb") as file:
        offset = sif.Sif(file).root.offset
    # Device files need root, and no image needs them.
    options = ["-no-xattrs", "-no-progress", "-offset", str(offset), "-dest", str(folder)]
    program = provision().with_name("unsquashfs")
    process.run([program, *options, "-excludes", image, "dev/*", *without]).require(
        f"cannot unpack {image}.", fix=f"check the free space in {folder.parent}."
    )


def _lock() -> Lock:
    return Lock.read(LOCK, Pins.read(PINS))
