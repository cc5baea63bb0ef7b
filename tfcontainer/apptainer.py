"""The one place that finds, provisions and calls Apptainer or Singularity."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from tfcontainer import paths, process, progress, sif
from tfcontainer.node.versions import numbers
from tfcontainer.packages.lock import Lock, Pins

NAMES = ("apptainer", "singularity")
PINS = paths.IMAGES / "apptainer.toml"
LOCK = PINS.with_suffix(".lock")

# By default root asks for every capability, and fails where one is withheld ("Requesting
# capability set"). For other users this flag changes nothing.
NO_PRIVILEGES = "--no-privs"


def site_runtime() -> Path | None:
    return next((Path(found) for name in NAMES if (found := shutil.which(name))), None)


def command() -> str | None:
    """How to type the runtime in this shell. The one in the cache is not on PATH."""
    if site := site_runtime():
        return site.name
    return shlex.quote(str(pinned_path())) if pinned_path().exists() else None


def unpack_command(image: Path) -> tuple[str, str]:
    """What a user types to make a folder image of a SIF, and that folder."""
    folder = shlex.quote(str(image.with_suffix(".sandbox")))
    return f"{command() or NAMES[0]} build --sandbox {folder} {shlex.quote(str(image))}", folder


def mounts_zstd(runtime: Path) -> bool:
    version = re.match(r"apptainer version (\S+)", process.run([runtime, "--version"]).output)
    return bool(version and numbers(version[1]) >= (1, 4))


def pinned_path() -> Path:
    """Where the pinned Apptainer is, or will be once provisioned."""
    return paths.cache() / f"apptainer-{_lock().pins[:12]}" / "bin" / "apptainer"


def provision() -> Path:
    """The pinned Apptainer, installed into the cache on first use."""
    program = pinned_path()
    if program.exists():
        return program
    from tfcontainer.packages import conda  # slow to import, and seldom needed

    prefix = program.parent.parent
    with (
        progress.step("Installing Apptainer") as report,
        paths.scratch(paths.cache_folder("tmp"), "apptainer") as folder,
    ):
        staged = folder / "prefix"
        conda.install(_lock().conda, staged, prefix=prefix, report=report)
        # So that it finds its own helpers, such as squashfuse, however it is started.
        settings = staged / "etc/apptainer/apptainer.conf"
        text = settings.read_text(encoding="utf-8")
        settings.unlink()  # it may be a hard link into the cache
        settings.write_text(f"binary path = {prefix}/bin:$PATH:/usr/sbin:/sbin\n{text}", "utf-8")
        try:
            staged.rename(prefix)
        except OSError:
            if not program.exists():  # otherwise another build got there first
                raise
    return program


def call(
    runtime: Path,
    arguments: process.Command,
    *,
    work: Path,
    on_start: Callable[[int], object] | None = None,
) -> process.Result:
    """Runs in `work`, free of the user's Apptainer settings, home folder and small /tmp."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("APPTAINER", "SINGULARITY", "LD_PRELOAD"))
    }
    for name in NAMES:
        for setting in ("TMPDIR", "CACHEDIR", "CONFIGDIR"):
            env[f"{name.upper()}_{setting}"] = str(work)
    return process.run([runtime, *arguments], env=env, cwd=work, on_start=on_start)


def execute(runtime: Path, image: Path, command: Sequence[str], *, work: Path) -> process.Result:
    """Runs a command that sees the image and as little of the host as may be."""
    isolated = ["--cleanenv", "--contain", "--pwd=/", NO_PRIVILEGES]
    return call(runtime, ["--quiet", "exec", *isolated, image, *command], work=work)


def unpack(image: Path, folder: Path) -> None:
    """A SIF's files. This needs neither FUSE nor a user namespace."""
    with image.open("rb") as file:
        offset = sif.Sif(file).root.offset
    # Device files need root, and no image needs them.
    options = ["-no-xattrs", "-no-progress", "-offset", str(offset), "-dest", str(folder)]
    program = provision().with_name("unsquashfs")
    process.run([program, *options, "-excludes", image, "dev/*"]).require(
        f"cannot unpack {image}.", fix=f"check the free space in {paths.cache()}."
    )


def _lock() -> Lock:
    return Lock.read(LOCK, Pins.read(PINS))
