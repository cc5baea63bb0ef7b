"""Writes Apptainer's two formats: a SIF, and a folder, which it calls a sandbox.

Neither needs Apptainer or any privilege, and the same files and labels give the same bytes.
"""

import hashlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tfcontainer.host import parallel, progress
from tfcontainer.image.formats import apptainer_settings, squashfs, table
from tfcontainer.image.formats.blocks import Compression
from tfcontainer.image.formats.segment import Segment, SegmentWriter
from tfcontainer.image.formats.table import MTIME, Entry, FileTable, Packed
from tfcontainer.runtime import parts, sif
from tfcontainer.runtime.labels import PACKAGES
from tfcontainer.runtime.parts import Part
from tfcontainer.runtime.sif import DataObject, Kind

_ALIGNMENT = 4096  # of the root file system, for loop devices
_FAR_OFFSET = 10**12
_FLUSH_EVERY = 1 << 28
_BATCH = 200  # neighbours share fragments, so one thread writes them


class _Plain(NamedTuple):
    """Bytes of a SIF that are in no segment."""

    owner: str
    data: bytes


def write_sif(
    image: Path,
    files: FileTable,
    labels: Mapping[str, str],
    compression: Compression,
    work: Path,
    segments: Sequence[Segment] = (),
) -> None:
    """Writes a SIF. `segments` are those that any of the files are packed in."""
    with progress.step("Writing the image") as report, ExitStack() as cleanup:
        settings = apptainer_settings.files(labels)
        small = {
            "tensorflow.def": (Kind.DEFINITION, apptainer_settings.DEFINITION.read_bytes()),
            "inspect-metadata.json": (Kind.JSON, apptainer_settings.metadata(settings)),
            Path(PACKAGES).name: (Kind.GENERIC, files[PACKAGES].read()),
        }
        files, loose = _pack_loose(settings | files, compression, work, cleanup)
        root = _root(files, [*segments, *loose], compression)
        head, size = _head(small, root, labels["tfcontainer.arch"])
        _write(image, _chunks([head, *root]), size, report)


def write_bare_sif(image: Path, files: FileTable, compression: Compression, work: Path) -> None:
    """Writes a small SIF for x86-64 that has only these files, and no settings."""
    with ExitStack() as cleanup:
        root = _root(*_pack_loose(files, compression, work, cleanup), compression)
        head, _ = _head({}, root, "x86_64")
        image.write_bytes(b"".join(_chunks([head, *root])))


def _root(
    files: FileTable, segments: Sequence[Segment], compression: Compression
) -> list[_Plain | Segment]:
    """Returns the root file system."""
    # By what they hold, and not by when they were made or found.
    segments = sorted(segments, key=lambda each: (not each.name, each.owner, each.checksum))
    superblock, tables = squashfs.around(segments, files, compression)
    return [_Plain("file tables", superblock), *segments, _Plain("file tables", tables)]


def _pack_loose(
    files: FileTable, compression: Compression, work: Path, cleanup: ExitStack
) -> tuple[FileTable, list[Segment]]:
    """Packs the files that are in no segment, and returns the table with their places.

    Each owner gets a segment, so that a base stays the same bytes when a package changes.
    """
    by_owner: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path, entry in sorted(files.items()):
        if entry.is_file and not isinstance(entry.data, Packed):
            by_owner[entry.owner][entry.value].append(path)
    files, segments = dict(files), []
    for owner, by_contents in by_owner.items():
        file = cleanup.enter_context(tempfile.TemporaryFile(dir=work))  # noqa: SIM115
        writer = SegmentWriter(file, compression)
        for first, *_ in by_contents.values():
            data = files[first].data
            assert not isinstance(data, Packed)
            with table.unpacked(data) as stream:
                writer.add_file(first, stream, executable=False)
        segments.append(writer.finish(owner or "system files"))
        for same in by_contents.values():
            for path in same:
                files[path] = files[path]._replace(data=writer.files[same[0]].data)
    return files, segments


def _head(
    small: Mapping[str, tuple[Kind, bytes]], root: Sequence[_Plain | Segment], arch: str
) -> tuple[_Plain, int]:
    """Returns all that comes before the root file system, and the size of the whole SIF."""
    objects, end = [], sif.DATA_OFFSET
    for name, (kind, data) in small.items():
        objects.append(DataObject(kind, name, end, len(data)))
        end += len(data)
    before = _parts([_Plain(name, data) for name, (_, data) in small.items()], sif.DATA_OFFSET)

    # The list's size decides the offsets that it holds, so leave room for larger ones.
    start = end + len(parts.encode(before + _parts(root, _FAR_OFFSET)))
    start += -start % _ALIGNMENT
    listed = before + _parts(root, start)
    encoded, size = parts.encode(listed).ljust(start - end), listed[-1].end
    objects.append(DataObject(Kind.JSON, parts.NAME, end, len(encoded)))
    objects.append(DataObject(Kind.PARTITION, "", start, size - start, is_root=True))
    time = apptainer_settings.build_time()
    header = sif.head(objects, arch=arch, image_id=parts.image_id(encoded), time=time)
    return _Plain("", b"".join([header, *(data for _, data in small.values()), encoded])), size


def _parts(contents: Sequence[_Plain | Segment], offset: int) -> list[Part]:
    """Returns the parts of contents that follow one another from `offset`."""
    listed = []
    for each in contents:
        if isinstance(each, Segment):
            size, name, digests = each.size, each.name, each.digests
        else:
            size, name = len(each.data), ""
            pieces = (each.data[at : at + parts.MAX_SIZE] for at in range(0, size, parts.MAX_SIZE))
            digests = [hashlib.sha256(piece).hexdigest() for piece in pieces]
        for at, digest in zip(range(0, size, parts.MAX_SIZE), digests, strict=True):
            length = min(parts.MAX_SIZE, size - at)
            listed.append(Part(offset + at, length, digest, each.owner, name, at))
        offset += size
    return listed


def _chunks(contents: Iterable[_Plain | Segment]) -> Iterator[bytes]:
    for each in contents:
        if isinstance(each, _Plain):
            yield each.data
            continue
        yield from each.chunks()
        if each.is_temporary:
            each.blocks.file.close()


def _write(image: Path, chunks: Iterable[bytes], size: int, report: progress.Report) -> None:
    # Flush while copying, since mounting the image has to wait for the disk.
    with image.open("wb") as out, ThreadPoolExecutor(1) as flusher:
        flushes: list[Future[None]] = []
        written = 0
        for chunk in chunks:
            written += out.write(chunk)
            report(written, size)
            if written > (len(flushes) + 1) * _FLUSH_EVERY:
                flushes.append(flusher.submit(os.fdatasync, out))
        for flush in flushes:
            flush.result()
        out.flush()
        os.fdatasync(out)  # on NFS, a full quota shows only now


def write_sandbox(image: Path, files: FileTable, labels: Mapping[str, str]) -> None:
    with progress.step("Writing the image") as report:
        settings = apptainer_settings.files(labels)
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
