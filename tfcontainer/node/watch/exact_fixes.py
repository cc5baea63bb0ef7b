"""Makes a failure's fix exact, with what only the node shows: its files, and who wrote them."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error, printable
from tfcontainer.diagnosis.logs.exceptions import Raised

_OTHER_VERSION = (
    Cause.SAVED_MODEL_MISMATCH,
    Cause.KERAS3_MISMATCH,
    Cause.PACKAGE_VERSION_MISMATCH,
    Cause.API_REMOVED,
)
_MOST_ENTRIES = 200  # a parallel file system lists large folders slowly
_MOST_SECONDS = 5  # the job waits only ten for its summary
_PRINT_VERSION = """
import json, sys, zipfile
if zipfile.is_zipfile(sys.argv[1]):
    print(json.loads(zipfile.ZipFile(sys.argv[1]).read("metadata.json"))["keras_version"])
else:
    import h5py
    print(h5py.File(sys.argv[1], "r").attrs["keras_version"])
"""


def is_our_image() -> bool:
    return sys.base_prefix == "/opt/tf"


def add(findings: list[Finding], raised: Raised, model_file: list[str]) -> list[Finding]:
    """Returns an exception's findings, of which the first may now have a more exact fix."""
    if not findings:
        return findings
    if findings[0].cause is Cause.PACKAGE_MISSING:
        with suppress(OSError):  # a folder may be closed to the user
            return _of_missing_module(findings, raised.message)
    is_earlier_image = is_our_image() and not __file__.startswith(sys.base_prefix)
    if findings[0].cause is Cause.KERAS3_SEVERAL_WORKERS and is_earlier_image:
        fix = f"{findings[0].fix} The image's is too old for that, so first run: tfcontainer build"
        return [replace(findings[0], fix=fix), *findings[1:]]
    return _of_model_file(findings, *model_file) if model_file else findings


def _of_missing_module(findings: list[Finding], message: str) -> list[Finding]:
    """Names the folder that has a module which Python did not find, if it is the project's own."""
    named = re.fullmatch(r"No module named '(\w+)'", message)
    if not named:
        return findings
    first, name, here = findings[0], named[1], Path.cwd()
    for folder in (here, here / "src"):
        if _has_module(folder, name):
            summary = f"The project's own {name} is not on Python's path."
            fix = f"Give its folder to the job: {_path_option(folder)}"
            return [error(first.cause, *first.evidence, summary=summary, fix=fix), *findings[1:]]
    # Further off, a file may only share its name with the package that is meant.
    for folder in (here.parent, *islice(here.glob("[!.]*/"), _MOST_ENTRIES)):
        if _has_module(folder, name) and not (folder / "__init__.py").exists():
            fix = (
                f"If it is the {name} in {folder}, add {_path_option(folder)} to the job. If not: "
            )
            return [replace(first, fix=printable(fix) + first.fix), *findings[1:]]
    return findings


def _has_module(folder: Path, name: str) -> bool:
    """A folder with no Python file, such as wandb's of its runs, is no package."""
    inside = islice((folder / name).glob("*"), _MOST_ENTRIES)
    return os.path.isfile(folder / f"{name}.py") or any(path.suffix == ".py" for path in inside)


def _path_option(folder: Path) -> str:
    return printable(f"--env PYTHONPATH={shlex.quote(str(folder))}")


def _of_model_file(findings: list[Finding], running: str, path: str) -> list[Finding]:
    """Says which Keras wrote a file that did not load, and how to get that one."""
    first, written = findings[0], _keras_that_wrote(path)
    if not written:
        return findings
    evidence = [*first.evidence, printable(f"Keras {written} wrote {path}.")]
    fix = _fix_for_keras(written[:1], running[:1]) if is_our_image() else ""
    # No Keras reads the bytecode of another Python, as in a Lambda layer.
    is_for_python = any("marshal" in line for line in first.evidence)
    is_unexplained = first.cause is Cause.PROGRAM_ERROR and first.has_usual_fix
    if is_for_python or not fix or not (is_unexplained or first.cause in _OTHER_VERSION):
        return [replace(first, evidence=evidence), *findings[1:]]
    summary = printable(f"Keras {written} wrote the model's file, and this is Keras {running}.")
    return [error(Cause.SAVED_MODEL_MISMATCH, *evidence, summary=summary, fix=fix)]


def _keras_that_wrote(path: str) -> str:
    """Asks another Python, since h5py reads no text once the program's is exiting."""
    command = [sys.executable, "-I", "-c", _PRINT_VERSION, path]
    try:
        result = subprocess.run(command, capture_output=True, timeout=_MOST_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    version = re.search(rb"\d+\.\d+[\w.-]*", result.stdout)
    return version[0].decode() if version else ""


def _fix_for_keras(written: str, running: str) -> str:
    """Returns how to switch between Keras 2 and 3 in an image that has both, or else nothing."""
    packages = next(Path(sys.base_prefix).glob("lib/python3*/site-packages"))
    if not (any(packages.glob("keras-3.*")) and (packages / "tf_keras").is_dir()):
        return ""
    if (written, running) == ("2", "3"):
        return "Load it with tf.keras, and make that Keras 2: --env TF_USE_LEGACY_KERAS=1"
    if (written, running) == ("3", "2"):
        return "Load it with tf.keras, and run it without TF_USE_LEGACY_KERAS, which gives Keras 3."
    return ""
