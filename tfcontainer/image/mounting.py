"""Finds a way to start a new image on this machine, which may be unable to mount a SIF."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tfcontainer.host import paths, process, progress
from tfcontainer.host.errors import Error
from tfcontainer.runtime import apptainer

# Two thirds of an image's files, and no import needs one. These are unsquashfs's patterns.
_NOT_NEEDED_TO_RUN = (
    *(f"... *.{ending}" for ending in ("h", "hpp", "cuh", "inc", "a", "pyi")),
    "... __pycache__",
    "opt/tf/lib/python*/site-packages/tensorflow*/include",
    *(f"opt/tf/share/{name}" for name in ("doc", "info", "locale", "man", "terminfo")),
    "opt/tf/man",
)
_UNPACKED_PER_BYTE = 2.5


class Startable(NamedTuple):
    runtime: Path
    image: Path
    mount_error: str | None = None
    """Why the SIF could not be mounted, if `image` is a folder that stands in for it."""


@contextmanager
def startable(image: Path, work: Path) -> Iterator[Startable]:
    """Yields a runtime, and the image or its stand-in. Fails if the image itself is at fault."""
    pinned = apptainer.provision()
    if image.is_dir():
        yield Startable(pinned, image)
        return
    # A site's setuid runtime may mount a SIF that the pinned one, which needs FUSE, cannot.
    for runtime in filter(None, (apptainer.site_runtime(), pinned)):
        result = apptainer.execute(runtime, image, ["true"], work=work)
        if result.status == 0:
            yield Startable(runtime, image)
            return
    lines = result.output.strip().splitlines() or [f"exit status {result.status}"]
    with paths.scratch(_roomy_folder(image, work), "tfcontainer-verify") as folder:
        with progress.step("Unpacking the image, which does not start as a SIF"):
            apptainer.unpack(image, folder / "root", without=_NOT_NEEDED_TO_RUN)
        if _can_mount(pinned, folder / "root", work):
            raise Error(
                "the new image was discarded, because it does not start.",
                evidence="\n".join(lines[-20:]),
                fix="build again. If it fails again, report it as a bug.",
            )
        reason = next((line for line in lines if "/dev/fuse" in line), lines[-1])
        yield Startable(pinned, folder / "root", reason)


def _can_mount(runtime: Path, root: Path, work: Path) -> bool:
    """Whether this machine can mount a sound squashfs, tried in a container of `root`."""
    sound = work / "sound.squashfs"
    command: process.Command = [runtime.with_name("mksquashfs"), root / "etc", sound, "-noappend"]
    process.run(command).require("cannot try a mount.", fix=f"check the free space in {work}.")
    bind = f"--bind={sound.name}:/tmp:image-src=/"
    arguments: process.Command = ["exec", "--contain", apptainer.NO_PRIVILEGES, bind, root, "true"]
    return apptainer.call(runtime, arguments, work=work).status == 0


def _roomy_folder(image: Path, work: Path) -> Path:
    """Returns the machine's own temporary disk, which no quota counts; or failing that, `work`."""
    needed = image.stat().st_size * _UNPACKED_PER_BYTE
    for folder in map(Path, filter(None, [os.getenv("TMPDIR"), "/tmp", "/var/tmp"])):
        if not os.access(folder, os.W_OK) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
            continue
        # Files in memory would count against a login node's limit for each user.
        is_memory = (
            process.run(["stat", "--file-system", "--format=%T", folder]).output == "tmpfs\n"
        )
        if not is_memory and shutil.disk_usage(folder).free > needed:
            return folder
    return work
