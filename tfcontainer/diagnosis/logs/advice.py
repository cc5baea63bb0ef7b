"""Adapts a fix to the scheduler, runtime and TensorFlow that the log shows."""

from __future__ import annotations

import re
from dataclasses import replace

from tfcontainer.diagnosis import fixes
from tfcontainer.diagnosis.allocation import Scheduler
from tfcontainer.diagnosis.findings import Finding
from tfcontainer.diagnosis.logs.signatures.clues import Clue

_SCHEDULERS = {
    Clue.PBS: Scheduler.PBS,
    Clue.LSF: Scheduler.LSF,
    Clue.GRID_ENGINE: Scheduler.GRID_ENGINE,
}
_RUNTIMES = {Clue.ENROOT: "enroot", Clue.DOCKER: "docker"}
_SUBPROCESS = re.compile(r"FileNotFoundError: .*: '([^']+)'$")


def with_fitting_fix(finding: Finding, clues: set[Clue], reported: list[Finding]) -> Finding:
    """Returns the finding with a fix that works where the job ran.

    One that was `reported` in the log keeps its fix, which was chosen on the node.
    """
    if finding in reported:
        return finding
    setting = fixes.Setting(
        scheduler=next((name for clue, name in _SCHEDULERS.items() if clue in clues), None),
        runtime=next((name for clue, name in _RUNTIMES.items() if clue in clues), None),
        nightly=Clue.NIGHTLY in clues,
    )
    fix = fixes.in_terms_of(setting, finding.cause, finding.fix)
    if Clue.OUR_IMAGE in clues and "pip install" in fix and "--requirements" not in fix:
        fix += (
            " The image is read-only, so add packages with: tfcontainer build --requirements FILE"
        )
    program = _SUBPROCESS.search(finding.evidence[-1]) if finding.evidence else None
    if finding.cause == "command-not-found" and program:
        summary = f"The program tried to start {program[1]}, which is not in the image or on PATH."
        return replace(finding, summary=summary, fix=fixes.ADD_PROGRAM)
    return replace(finding, fix=fix)
