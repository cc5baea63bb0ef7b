"""Reads the metadata of the packages beside TensorFlow that can clash with it."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from tfcontainer.node.facts import AddOn, SharedFile
from tfcontainer.node.probes.files import text

_REQUIRES = re.compile(r"^Requires-Dist: tensorflow([ (<>=!~][^;\n]*)(?:;(.*))?$", re.MULTILINE)
_LIBRARY = re.compile(r"^(nvidia/[^,\n]+\.so[.\d]*),", re.MULTILINE)


def add_ons(home: Path) -> list[AddOn]:
    """Such as tensorflow-text and tf-keras. What only an extra asks for is no requirement."""
    found = []
    for record in sorted([*home.glob("tensorflow_*.dist-info"), *home.glob("tf_*.dist-info")]):
        requirements = _REQUIRES.findall(text(record / "METADATA"))
        wants = [wanted.strip(" ()") for wanted, marker in requirements if "extra" not in marker]
        if wants:
            found.append(AddOn(*_name_and_version(record), wants))
    return found


def shared_files(home: Path) -> list[SharedFile]:
    """One example for each set of wheels that overlap."""
    owners = defaultdict(list)
    for record in sorted(home.glob("nvidia_*.dist-info")):
        for path in _LIBRARY.findall(text(record / "RECORD")):
            owners[path].append("==".join(_name_and_version(record)))
    examples: dict[tuple[str, ...], SharedFile] = {}
    for path, wheels in sorted(owners.items()):
        if len({wheel.partition("==")[0] for wheel in wheels}) > 1:
            examples.setdefault(tuple(wheels), SharedFile(str(home / path), wheels))
    return list(examples.values())


def _name_and_version(record: Path) -> tuple[str, str]:
    name, _, version = record.stem.partition("-")
    return name.replace("_", "-"), version
