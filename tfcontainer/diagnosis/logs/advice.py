"""Chooses the fix that suits the scheduler, runtime and TensorFlow that the log shows."""

from __future__ import annotations

import re
from dataclasses import replace

from tfcontainer.diagnosis.allocation import Scheduler
from tfcontainer.diagnosis.causes import Cause, Setting
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.logs.signatures.clues import Clue

_SCHEDULERS = {
    Clue.PBS: Scheduler.PBS,
    Clue.LSF: Scheduler.LSF,
    Clue.GRID_ENGINE: Scheduler.GRID_ENGINE,
}
_RUNTIMES = {Clue.ENROOT: "enroot", Clue.DOCKER: "docker"}
_SUBPROCESS = re.compile(r"FileNotFoundError: .*: '([^']+)'$")
_ADD_PROGRAM = (
    "Add its conda-forge package to environment.yml, and run: tfcontainer build --environment "
    "environment.yml. Outside an image, install it or load its module."
)
_ADD_PACKAGES = (
    "The image is read-only, so add packages with: tfcontainer build --requirements FILE"
)


def setting_of(clues: set[Clue], tfcheck: str | None) -> Setting:
    return Setting(
        scheduler=next((name for clue, name in _SCHEDULERS.items() if clue in clues), None),
        runtime=next((name for clue, name in _RUNTIMES.items() if clue in clues), None),
        nightly=Clue.NIGHTLY in clues,
        tfcheck=tfcheck,
    )


def with_fitting_fix(finding: Finding, setting: Setting, *, in_our_image: bool) -> Finding:
    """Returns the finding with a fix that works where the job ran."""
    finding = finding.in_setting(setting)
    program = _SUBPROCESS.search(finding.evidence[-1]) if finding.evidence else None
    if finding.cause is Cause.COMMAND_NOT_FOUND and program:
        summary = f"The program tried to start {program[1]}, which is not in the image or on PATH."
        fix = finding.fix if setting.tfcheck else _ADD_PROGRAM
        return replace(finding, summary=summary, fix=fix)
    if in_our_image and finding.cause.entry.installs_packages and not setting.tfcheck:
        return replace(finding, fix=f"{finding.fix} {_ADD_PACKAGES}")
    return finding
