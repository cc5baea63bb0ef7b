"""Tells what a runtime can mount on this machine, by starting a SIF of one tiny program."""

import tempfile
from pathlib import Path

from tfcontainer.image.formats import apptainer_image
from tfcontainer.image.formats.blocks import Compression
from tfcontainer.image.formats.table import Entry
from tfcontainer.image.layout import elf
from tfcontainer.runtime import apptainer

_PADDING = 4096  # a block that does not shrink is stored as it is, and would try no codec


def starts(runtime: Path, compression: Compression) -> bool:
    """A version does not tell: a setuid runtime may mount through a kernel that lacks the codec."""
    files = {"true": Entry.of(elf.true() + bytes(_PADDING), kind="program")}
    for name in ("dev", "etc", "home", "proc", "root", "sys", "tmp", "var/tmp"):
        files[name] = Entry("folder")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        apptainer_image.write_bare_sif(work / "trial.sif", files, compression, work)
        return apptainer.execute(runtime, work / "trial.sif", ["/true"], work=work).status == 0
