"""What `apptainer build` would put into an image for singularity/tensorflow.def.

That is /.singularity.d, the points to mount on, and the metadata that `apptainer inspect` reads.
"""

import json
import os
import re
import time
from collections.abc import Mapping

from tfcontainer.host import paths
from tfcontainer.host.errors import UsageError
from tfcontainer.image.formats.table import MTIME, Entry, FileTable
from tfcontainer.image.layout.tree import OWN
from tfcontainer.runtime import apptainer

DEFINITION = paths.SINGULARITY / "tensorflow.def"

_HELP = paths.IMAGES / "rootfs/opt/tf/etc/tfcontainer/help.txt"
_FOLDER = ".singularity.d"
_ENVIRONMENT = "env/90-environment.sh"
_GO_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
# Runtimes have their own script for each action, but use the image's in their OCI modes.
_ACTION = 'for script in /.singularity.d/env/*.sh; do . "$script"; done\n{}'
_ACTIONS = {
    "exec": 'exec "$@"',
    "run": 'exec /.singularity.d/runscript "$@"',
    "shell": 'exec "$SINGULARITY_SHELL" "$@"',
    "start": "exec /.singularity.d/startscript",
    "test": "echo 'No test found in container'",
}
_LINKS = {
    "singularity": "runscript",
    "environment": _ENVIRONMENT,
    **{f".{name}": f"actions/{name}" for name in ("exec", "run", "shell", "test")},
}


def build_time() -> int:
    """Returns the time that an image gives as its own. The clock's would change its bytes."""
    given = os.environ.get("SOURCE_DATE_EPOCH", "").strip() or str(MTIME)
    if not re.fullmatch("[0-9]{1,11}", given):
        raise UsageError(
            f"SOURCE_DATE_EPOCH cannot be {given!r}.",
            fix="unset it, or give it whole seconds since 1970, as 'date +%s' prints them.",
        )
    return int(given)


def files(labels: Mapping[str, str]) -> FileTable:
    all_labels = {**_apptainers_labels(labels["tfcontainer.arch"]), **labels}
    texts = {
        "Singularity": DEFINITION.read_bytes(),
        "labels.json": json.dumps(all_labels, indent=2, sort_keys=True).encode(),
        "runscript.help": _HELP.read_bytes(),
    }
    programs = {
        "runscript": _script(_section("runscript")),
        "startscript": _script(""),
        _ENVIRONMENT: _script(_section("environment")),
        "env/99-base.sh": (paths.SINGULARITY / "base.sh").read_bytes(),
        "env/99-runtimevars.sh": (paths.SINGULARITY / "runtimevars.sh").read_bytes(),
        "env/99-tfcontainer.sh": (paths.SINGULARITY / "environment.sh").read_bytes(),
    }
    for name, command in _ACTIONS.items():
        programs[f"actions/{name}"] = _script(_ACTION.format(command))

    table = {f"{_FOLDER}/{name}": Entry.of(data, owner=OWN) for name, data in texts.items()}
    for name, data in programs.items():
        table[f"{_FOLDER}/{name}"] = Entry.of(data, kind="program", owner=OWN)
    for name, target in _LINKS.items():
        table[name] = Entry("link", f"{_FOLDER}/{target}")
    for name in (f"{_FOLDER}/libs", "dev", "home", "proc", "root", "sys"):
        table[name] = Entry("folder")
    for name in ("tmp", "var/tmp"):
        table[name] = Entry("shared")
    for name in ("etc/hosts", "etc/resolv.conf"):
        table[name] = Entry.of(b"")
    return table


def metadata(settings: FileTable) -> bytes:
    """Returns a SIF's inspect-metadata.json, from what `files` gave."""

    def text(name: str) -> str:
        return settings[f"{_FOLDER}/{name}"].read().decode().rstrip("\n")

    attributes = {
        "environment": {f"/{_FOLDER}/{_ENVIRONMENT}": text(_ENVIRONMENT)},
        "labels": json.loads(text("labels.json")),
        "runscript": text("runscript"),
        "helpfile": text("runscript.help"),
        "deffile": text("Singularity"),
        "startscript": text("startscript"),
    }
    return json.dumps({"data": {"attributes": attributes}, "type": "container"}).encode()


def _apptainers_labels(arch: str) -> dict[str, str]:
    at = time.gmtime(build_time())
    clock = f"{at.tm_hour}:{at.tm_min}:{at.tm_sec}"
    labels = {
        "build-arch": _GO_ARCHES[arch],
        "build-date": time.strftime(f"%A_{at.tm_mday}_%B_%Y_{clock}_UTC", at),
        "schema-version": "1.0",
        "usage.apptainer.version": apptainer.pinned_version(),
        "usage.singularity.deffile.bootstrap": "scratch",
    }
    return {f"org.label-schema.{name}": value for name, value in labels.items()}


def _section(name: str) -> str:
    _, _, rest = DEFINITION.read_text(encoding="utf-8").partition(f"\n%{name}\n")
    return rest.partition("\n%")[0].rstrip()


def _script(body: str) -> bytes:
    return f"#!/bin/sh\n\n{body}\n".encode()
