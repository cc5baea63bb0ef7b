"""Has Apptainer build singularity/tensorflow.def: an image with settings and no programs."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from tfcontainer.host import paths, process
from tfcontainer.host.errors import UsageError
from tfcontainer.image.formats import table
from tfcontainer.image.formats.table import FileTable
from tfcontainer.runtime import apptainer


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


def build(work: Path, labels: Mapping[str, str]) -> tuple[Path, FileTable]:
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
