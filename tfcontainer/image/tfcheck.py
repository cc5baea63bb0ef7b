"""Packs the node's code as tfcheck.pyz, which any Python from 3.7 runs."""

import io
import zipfile
from pathlib import Path

from tfcontainer.host import paths
from tfcontainer.host.errors import Error, UsageError


def write(output: Path) -> None:
    """The same source gives the same bytes, so a site can compare its copy."""
    node = paths.PACKAGE / "node"
    sources = [paths.PACKAGE / "__init__.py", node / "catalogue.json", *node.rglob("*.py")]
    diagnosis = paths.PACKAGE / "diagnosis"
    sources += [*diagnosis.rglob("*.py"), *diagnosis.rglob("*.txt")]
    members = {str(file.relative_to(paths.PACKAGE.parent)): file for file in sources}
    members["__main__.py"] = node / "tfcheck/__main__.py"
    packed = io.BytesIO()
    packed.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(packed, "w") as archive:
        for name, source in sorted(members.items()):
            member = zipfile.ZipInfo(name)  # dated 1980
            archive.writestr(member, source.read_bytes(), zipfile.ZIP_DEFLATED)
    try:
        if output.exists() and not _is_tfcheck(output):
            fix = "choose another --output, or remove it yourself."
            raise UsageError(f"{output} exists, and is not a tfcheck.", fix=fix)
        output.parent.mkdir(parents=True, exist_ok=True)
        paths.write(output, packed.getvalue(), mode=0o755 & ~paths.umask())
    except OSError as error:
        summary = f"cannot write {output}: {error.strerror}."
        raise Error(summary, fix="name a file that you may write with --output.") from error


def _is_tfcheck(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"__main__.py", "tfcontainer/__init__.py"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False
