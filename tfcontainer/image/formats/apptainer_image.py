"""Writes Apptainer's two formats: a SIF, and a folder, which it calls a sandbox.

Apptainer builds singularity/tensorflow.def, an image with settings and no programs, and all the
files are added to that.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from tfcontainer.host import parallel, paths, process, progress
from tfcontainer.host.errors import UsageError
from tfcontainer.image.formats import squashfs, table
from tfcontainer.image.formats.blocks import Compression
from tfcontainer.image.formats.table import MTIME, Entry, FileTable
from tfcontainer.runtime import apptainer, sif
from tfcontainer.runtime.labels import PACKAGES

_ROOT_OFFSET = 1 << 20  # where a SIF's squashfs starts
_BATCH = 200  # neighbours share fragments, so one thread writes them


def require_plain_path(path: Path) -> None:
    """To read an image's labels, Apptainer pastes the folder's path into a shell script."""
    if mark := re.search(r"""['"$`();&|<>:\n]""", str(path)):
        raise UsageError(
            f"Apptainer cannot build in {path}, because of its {mark[0]!r}.",
            fix="set TFCONTAINER_CACHE to another folder.",
        )


def require_namespaces() -> None:
    """Fails if Apptainer could not build, so that this shows before the downloads."""
    if os.getuid() and shutil.which("unshare"):
        process.run(["unshare", "--map-root-user", "true"]).require(
            "you may not make user namespaces here, which a build needs. [userns-disabled]",
            fix="build on a machine where 'unshare -Ur true' works, and copy the image.",
        )


def write_sif(
    image: Path, files: FileTable, labels: Mapping[str, str], compression: Compression, work: Path
) -> None:
    with progress.step("Writing the image") as report, image.open("w+b") as out:
        head, settings = _build_definition(work, labels)
        _add_list_of_packages(head, files[PACKAGES].read(), work)
        assert head.stat().st_size <= _ROOT_OFFSET
        out.write(head.read_bytes())
        out.seek(_ROOT_OFFSET)
        squashfs.write(out, settings | files, compression, report)
        out.flush()
        sif.Sif(out).move_root(_ROOT_OFFSET, labels["tfcontainer.arch"])
        out.flush()
        os.fdatasync(out)  # on NFS, a full quota shows only now


def write_sandbox(image: Path, files: FileTable, labels: Mapping[str, str], work: Path) -> None:
    with progress.step("Writing the image") as report:
        _, settings = _build_definition(work, labels)
        everything = {"": Entry("folder")} | table.with_folders(settings | files)
        for path, entry in everything.items():
            if entry.is_folder:
                (image / path).mkdir()
                (image / path).chmod(entry.mode)
            elif entry.kind == "link":
                (image / path).symlink_to(entry.value)

        def write_files(batch: list[str]) -> None:
            for path in batch:
                write_file(image / path, everything[path])

        regular = [path for path, entry in everything.items() if entry.is_file]
        batches = [regular[at : at + _BATCH] for at in range(0, len(regular), _BATCH)]
        parallel.run(write_files, batches, threads=parallel.cores(), report=report)


def write_file(path: Path, entry: Entry) -> None:
    with path.open("wb") as file:
        for chunk in entry.chunks():
            parallel.check_stopped()
            file.write(chunk)
    os.utime(path, (MTIME, MTIME))  # bytecode is valid for this time only
    path.chmod(entry.mode)


def _build_definition(work: Path, labels: Mapping[str, str]) -> tuple[Path, FileTable]:
    """Returns the small SIF, and its files."""
    shutil.copyfile(paths.SINGULARITY / "environment.sh", work / "environment.sh")
    shutil.copyfile(paths.IMAGES / "rootfs/opt/tf/etc/tfcontainer/help.txt", work / "help.txt")
    (work / "labels.json").write_text(json.dumps(labels, indent=2), encoding="utf-8")
    # A plain user namespace is enough. Subordinate ids and fakeroot are often half set up.
    options = ["--ignore-subuid", "--ignore-fakeroot-command"]
    arguments = ["build", *options, "settings.sif", str(paths.SINGULARITY / "tensorflow.def")]
    apptainer.call(apptainer.provision(), arguments, work=work).require(
        "Apptainer cannot build here.", fix=f"check your quota and the free space in {work.parent}."
    )
    apptainer.unpack(work / "settings.sif", work / "settings")
    return work / "settings.sif", table.scan(work / "settings")


def _add_list_of_packages(head: Path, lock: bytes, work: Path) -> None:
    """Puts it beside the file system too, where `inspect` reads it without mounting."""
    file = work / Path(PACKAGES).name
    file.write_bytes(lock)
    add: process.Command = ["sif", "add", "--datatype=7", f"--filename={file.name}", head, file]
    apptainer.call(apptainer.provision(), add, work=work).require(
        "cannot add the list of packages.", fix=f"check the free space in {paths.cache()}."
    )
