"""Finds segments in the caches, and keeps new ones there."""

import resource
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfcontainer.host import cache, progress
from tfcontainer.image.formats import segment
from tfcontainer.image.formats.blocks import Compression
from tfcontainer.image.formats.segment import SegmentWriter
from tfcontainer.image.formats.table import FileTable
from tfcontainer.packages.lock import digest

SEGMENT_FORMAT = 2
"""Raise it when a package would give other files, or a segment is laid out otherwise."""

_OPEN_FILES = 8192


class SegmentStore:
    """Any thread may use it. Its segments stay open, so a purge or a cleaning cannot take them."""

    def __init__(self, work: Path, compression: Compression, *, keep: bool = True) -> None:
        self._work, self._compression, self._keep = work, compression, keep
        self._open_files = ExitStack()
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))

    def close(self) -> None:
        self._open_files.close()

    def name(self, title: str, *inputs: object) -> str:
        """Names the segment that is made from these inputs, and from nothing else."""
        return f"{title[:100]}-{digest(SEGMENT_FORMAT, inputs)[:32]}.{self._compression}"

    def find(self, name: str, owner: str) -> FileTable | None:
        """Returns the files of an intact segment of that name, if any cache has one."""
        for path in cache.copies("segments", name):
            try:
                file = self._open_files.enter_context(path.open("rb"))
                segment.check(file)
            except segment.DamagedError:
                progress.note(f"{path} is damaged, and is not used.")
                with suppress(OSError):
                    path.unlink()
            except OSError:  # absent, or another user's
                continue
            else:
                cache.mark_used(path)
                return segment.read(file, owner)
        return None

    @contextmanager
    def writing(self, name: str | None, owner: str, *, public: bool) -> Iterator[SegmentWriter]:
        """Yields a new segment to fill. One with no name serves only this build."""
        temporary = self._work / f"{uuid.uuid4()}.segment"
        file = self._open_files.enter_context(temporary.open("x+b"))
        writer = SegmentWriter(file, self._compression)
        yield writer
        writer.finish(owner, is_temporary=not (name and self._keep))
        if name and self._keep:
            cache.keep(temporary, "segments", name, public=public)
        else:
            temporary.unlink()
