"""Proves, without a GPU, as much of a finished image as can be proved."""

import functools
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.host import paths, process, progress
from tfcontainer.host.errors import Error
from tfcontainer.image import import_check
from tfcontainer.image.import_check import Execute
from tfcontainer.image.layout.tree import PREFIX
from tfcontainer.runtime import apptainer, labels
from tfcontainer.runtime.labels import Description

_FIX = "if you added packages, leave out the one named above. If not, report it as a bug."
# Two thirds of an image's files, and no import needs one. These are unsquashfs's patterns.
_NOT_NEEDED_TO_RUN = (
    *(f"... *.{ending}" for ending in ("h", "hpp", "cuh", "inc", "a", "pyi")),
    "... __pycache__",
    "opt/tf/lib/python*/site-packages/tensorflow*/include",
    *(f"opt/tf/share/{name}" for name in ("doc", "info", "locale", "man", "terminfo")),
    "opt/tf/man",
)
_UNPACKED_PER_BYTE = 2.5


@dataclass(frozen=True)
class Verification:
    proved: list[str]
    """Empty for an image whose programs cannot run on this machine."""
    mount_error: str | None = None
    """Why the SIF could not be mounted, if its unpacked tree had to stand in for it."""
    warnings: list[str] = field(default_factory=list)
    """About the user's packages that do not import."""
    forced: bool = False
    """Whether only `force` let the image pass."""


def verify_file(
    image: Path, *, work: Path, imports: Sequence[str] = (), force: bool = False
) -> Verification:
    """Verifies a SIF or a folder image."""
    description = labels.read(image)
    if not description.is_ours:
        raise _failure("it has lost its labels", [])
    if description.own["arch"] != "x86_64":
        return Verification([])
    with _startable(image, work) as (runtime, root, mount_error):
        execute = functools.partial(apptainer.execute, runtime, root, work=work)
        verification = verify(execute, description, imports, force=force)
    return replace(verification, mount_error=mount_error)


def verify(
    execute: Execute, image: Description, imports: Sequence[str] = (), *, force: bool = False
) -> Verification:
    """Verifies the image in which `execute` runs commands.

    `imports` are the user's packages. With `force`, one that does not import is only a warning.
    """
    with progress.step("Verifying the image"), ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(import_check.of_python, execute)
        # This check fails for want of a GPU, but its facts about the image hold.
        quick = pool.submit(_check, execute, "--quick") if image.has_gpu else None
        proved = [_require_computation(_check(execute, "--cpu"))]
        if quick:
            facts = quick.result()["facts"]
            proved.append(_require_libraries(facts))
            proved.append(_require_toolkit(facts["toolkit"], image.own["cuda"]))
    python, packages = compiled.result(), import_check.of_packages(execute, imports)
    failures = python.failures + packages.failures
    if failures and not force:
        fix = "do as it says above; or add --force, to have the image as it is."
        raise _failure("an import fails in it", failures, fix)
    proved += python.proved + packages.proved
    return Verification(proved, warnings=failures + packages.warnings, forced=bool(failures))


def _check(execute: Execute, option: str) -> dict[str, Any]:
    """Runs the image's `check`, and returns its report from among the other output."""
    output = execute(["check", "--json", option]).output
    try:
        return dict(json.JSONDecoder().raw_decode(output, output.index('{\n  "schema"'))[0])
    except ValueError as error:
        raise _failure("its check does not run", output.splitlines()[-20:]) from error


def _require_computation(report: dict[str, Any]) -> str:
    if not report["ok"]:
        lines = [line for f in report["findings"] for line in (f["summary"], *f["evidence"])]
        raise _failure("TensorFlow does not compute on the CPU", lines)
    names = ", ".join(computation["name"] for computation in report["facts"]["run"]["computations"])
    return f"TensorFlow computes correctly on the CPU: {names}"


def _require_libraries(facts: dict[str, Any]) -> str:
    libraries = facts["libraries"] or []
    errors = [library["error"] for library in libraries if library["error"]]
    # A library that crashes its probe leaves those after it untried.
    errors += [f"{f['step']} {f['outcome']}" for f in facts["failures"]]
    if errors or not libraries:
        raise _failure("its GPU libraries do not all load", errors)
    return f"all {len(libraries)} GPU libraries load"


def _require_toolkit(toolkit: dict[str, Any] | None, version: str) -> str:
    cuda = f"{PREFIX}/cuda"
    has_ptxas = numbers(version) >= (11,)  # none is to be had for CUDA 10
    tools = ["libdevice", "ptxas"] if has_ptxas else ["libdevice"]
    if not (
        toolkit
        and toolkit["data_dir"] == cuda
        and (toolkit["ptxas_version"] or not has_ptxas)
        and all((toolkit[tool] or "").startswith(cuda) for tool in tools)
    ):
        raise _failure(f"XLA does not find {' and '.join(tools)} in {cuda}", [str(toolkit)])
    ptxas = f"ptxas {toolkit['ptxas_version']} runs, and " if has_ptxas else ""
    return f"{ptxas}libdevice is where XLA_FLAGS points"


def _failure(reason: str, evidence: list[str], fix: str = _FIX) -> Error:
    summary = f"the new image was discarded, because {reason}."
    return Error(summary, evidence="\n".join(evidence), fix=fix)


@contextmanager
def _startable(image: Path, work: Path) -> Iterator[tuple[Path, Path, str | None]]:
    """Yields a runtime, the image or its unpacked copy, and why it did not mount, if it did not.

    Fails if the image itself is at fault.
    """
    pinned = apptainer.provision()
    if image.is_dir():
        yield pinned, image, None
        return
    # A site's setuid runtime may mount a SIF that the pinned one, which needs FUSE, cannot.
    for runtime in filter(None, (apptainer.site_runtime(), pinned)):
        result = apptainer.execute(runtime, image, ["true"], work=work)
        if result.status == 0:
            yield runtime, image, None
            return
    lines = result.output.strip().splitlines() or [f"exit status {result.status}"]
    with paths.scratch(_scratch_disk(image, work), "tfcontainer-verify") as folder:
        with progress.step("Unpacking the image, which does not start as a SIF"):
            apptainer.unpack(image, folder / "root", without=_NOT_NEEDED_TO_RUN)
        if _can_mount(pinned, folder / "root", work):
            fix = "build again. If it fails again, report it as a bug."
            raise _failure("it does not start", lines[-20:], fix)
        reason = next((line for line in lines if "/dev/fuse" in line), lines[-1])
        yield pinned, folder / "root", reason


def _can_mount(runtime: Path, root: Path, work: Path) -> bool:
    """Whether this machine can mount a sound squashfs, tried in a container of `root`."""
    sound = work / "sound.squashfs"
    command: process.Command = [runtime.with_name("mksquashfs"), root / "etc", sound, "-noappend"]
    process.run(command).require("cannot try a mount.", fix=f"check the free space in {work}.")
    bind = f"--bind={sound.name}:/tmp:image-src=/"
    arguments: process.Command = ["exec", "--contain", apptainer.NO_PRIVILEGES, bind, root, "true"]
    return apptainer.call(runtime, arguments, work=work).status == 0


def _scratch_disk(image: Path, work: Path) -> Path:
    """Returns the machine's own temporary disk, which no quota counts; or failing that, `work`."""
    needed = image.stat().st_size * _UNPACKED_PER_BYTE
    for folder in map(Path, filter(None, [os.getenv("TMPDIR"), "/tmp", "/var/tmp"])):
        if not os.access(folder, os.W_OK) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
            continue
        # Files in memory would count against a login node's limit for each user.
        kind = process.run(["stat", "--file-system", "--format=%T", folder]).output
        if kind != "tmpfs\n" and shutil.disk_usage(folder).free > needed:
            return folder
    return work
