"""Turns facts into findings, with no I/O.

Each module has a function `findings(facts)`, whose rules name root causes and not their
consequences.
"""

from __future__ import annotations

from dataclasses import replace

from tfcontainer.diagnosis import fixes
from tfcontainer.diagnosis.causes import CAUSES
from tfcontainer.diagnosis.findings import Finding, worst_first
from tfcontainer.node import catalogue
from tfcontainer.node.facts import Facts
from tfcontainer.node.fit import Fit
from tfcontainer.node.rules import (
    driver,
    fabric,
    gpu_code,
    gpus,
    installation,
    libraries,
    results,
    surroundings,
    toolkit,
)

# Among findings of one severity, this is the order from root cause to consequence.
_RULES = (installation, driver, gpus, gpu_code, libraries, toolkit, results, surroundings, fabric)
_CAUSES_THAT_ANOTHER_STACK_FIXES = (
    "driver-too-old",
    "gpu-too-old",
    "gpu-too-new",
    "gpu-arch-not-built",
    "gpu-feature-missing",
)


def diagnose(facts: Facts) -> list[Finding]:
    """Returns all that is wrong, worst first."""
    findings = [finding for rules in _RULES for finding in rules.findings(facts)]
    return worst_first(
        [replace(finding, fix=_fix_for_this_machine(finding, facts)) for finding in findings]
    )


def _fix_for_this_machine(finding: Finding, facts: Facts) -> str:
    """Returns the finding's fix for this scheduler, container runtime and node."""
    fix = finding.fix
    has_usual_fix = fix == CAUSES[finding.cause].fix
    if finding.cause in _CAUSES_THAT_ANOTHER_STACK_FIXES and has_usual_fix:
        suggestion = _suggest_stack(finding, facts)
        if suggestion:
            return suggestion if finding.cause == "gpu-too-new" else f"{fix} {suggestion}"
        if (finding.cause, finding.severity) == ("gpu-too-new", "warning"):
            return "Run a full check on this GPU first, and allow for compiling in the time limit."
    job = facts.host.allocation
    setting = fixes.Setting(
        scheduler=job.scheduler if job else None,
        runtime=facts.host.container,
        nightly=bool(facts.build and "dev" in (facts.build.version or "")),
    )
    fix = fixes.in_terms_of(setting, finding.cause, fix)
    node = facts.host.hostname.split(".")[0]
    return fix.replace("--exclude=NODE", f"--exclude={node}")


def _suggest_stack(finding: Finding, facts: Facts) -> str | None:
    """Returns a sentence that names a stack for this node, if there is one."""
    if not (facts.driver and facts.driver.cuda):
        return None
    capabilities = facts.capabilities
    lacks_virtual_memory = any(gpu.has_virtual_memory is False for gpu in facts.gpus)
    stacks = catalogue.fitting(
        capabilities, facts.driver.cuda, has_virtual_memory=not lacks_virtual_memory
    )
    if not stacks or stacks[0]["name"] == facts.host.image.get("stack"):
        return None
    stack = stacks[0]
    command = f"tfcontainer build --stack {stack['name']}"
    if all(catalogue.fit_of(stack, each) is Fit.HAS_CODE for each in capabilities):
        return f"{fixes.STACK_FITS}{command}"
    if finding.severity == "error":
        return f"Ask for an older type of GPU, or use a stack that compiles for this one: {command}"
    return None
