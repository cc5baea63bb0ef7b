"""Writes a folder image, which Apptainer calls a sandbox."""

import os
from collections.abc import Mapping
from pathlib import Path

from tfcontainer.host import parallel, progress
from tfcontainer.image.formats import definition, table
from tfcontainer.image.formats.table import MTIME, Entry, FileTable

_BATCH = 200  # neighbours share fragments, so one thread writes them


def write(image: Path, files: FileTable, labels: Mapping[str, str], *, work: Path) -> None:
    with progress.step("Writing the image") as report:
        _, settings = definition.build(work, labels)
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

        paths = [path for path, entry in everything.items() if entry.is_file]
        batches = [paths[at : at + _BATCH] for at in range(0, len(paths), _BATCH)]
        parallel.run(write_files, batches, threads=parallel.cores(), report=report)


def write_file(path: Path, entry: Entry) -> None:
    with path.open("wb") as file:
        for chunk in entry.chunks():
            parallel.check_stopped()
            file.write(chunk)
    os.utime(path, (MTIME, MTIME))  # bytecode is valid for this time only
    path.chmod(entry.mode)
