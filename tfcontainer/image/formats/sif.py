"""A SIF: the one that Apptainer builds from the definition file, with all the files put into it."""

import os
from collections.abc import Mapping
from pathlib import Path

from tfcontainer.host import paths, process, progress
from tfcontainer.image.formats import definition, squashfs
from tfcontainer.image.formats.blocks import Compression
from tfcontainer.image.formats.table import FileTable
from tfcontainer.runtime import apptainer, sif
from tfcontainer.runtime.labels import PACKAGES

ROOT_OFFSET = 1 << 20
"""Where the squashfs starts."""


def write(
    image: Path,
    files: FileTable,
    labels: Mapping[str, str],
    compression: Compression,
    *,
    work: Path,
) -> None:
    with progress.step("Writing the image") as report, image.open("w+b") as out:
        head, settings = definition.build(work, labels)
        _add_list_of_packages(head, files[PACKAGES].read(), work)
        assert head.stat().st_size <= ROOT_OFFSET
        out.write(head.read_bytes())
        out.seek(ROOT_OFFSET)
        squashfs.write(out, settings | files, compression, report)
        out.flush()
        sif.Sif(out).move_root(ROOT_OFFSET, labels["tfcontainer.arch"])
        out.flush()
        os.fdatasync(out)  # on NFS, a full quota shows only now


def _add_list_of_packages(head: Path, lock: bytes, work: Path) -> None:
    """Puts it beside the file system too, where `inspect` reads it without mounting."""
    file = work / Path(PACKAGES).name
    file.write_bytes(lock)
    add: process.Command = ["sif", "add", "--datatype=7", f"--filename={file.name}", head, file]
    apptainer.call(apptainer.provision(), add, work=work).require(
        "cannot add the list of packages.", fix=f"check the free space in {paths.cache()}."
    )
