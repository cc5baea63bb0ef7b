"""Turns facts into findings, with no I/O.

Each module has a function `findings`, whose rules name root causes and not their consequences.
"""

from __future__ import annotations

from dataclasses import replace

from tfcontainer.diagnosis.causes import Cause, Setting
from tfcontainer.diagnosis.findings import Finding, worst_first
from tfcontainer.node import catalogue
from tfcontainer.node.facts import Facts
from tfcontainer.node.fit import Fit
from tfcontainer.node.rules import (
    driver,
    fabric,
    gpu_code,
    installation,
    libraries,
    results,
    surroundings,
    toolkit,
)

_CAUSES_THAT_ANOTHER_STACK_FIXES = (
    Cause.DRIVER_TOO_OLD,
    Cause.GPU_TOO_OLD,
    Cause.GPU_TOO_NEW,
    Cause.GPU_ARCH_NOT_BUILT,
    Cause.GPU_FEATURE_MISSING,
)


def diagnose(facts: Facts, tfcheck: str | None = None) -> list[Finding]:
    """Returns all that is wrong, worst first.

    `tfcheck` is the command that starts tfcheck.pyz, if that is what asks.
    """
    job = facts.host.allocation
    setting = Setting(
        scheduler=job.scheduler if job else None,
        runtime=facts.host.container,
        nightly=bool(facts.build and "dev" in (facts.build.version or "")),
        node=facts.host.hostname.split(".")[0],
        tfcheck=tfcheck,
    )
    # Among findings of one severity, this is the order from root cause to consequence.
    findings = [
        *installation.findings(facts),
        *driver.findings(facts),
        *gpu_code.findings(facts, setting),
        *libraries.findings(facts),
        *toolkit.findings(facts),
        *results.findings(facts, setting),
        *surroundings.findings(facts),
        *fabric.findings(facts, setting),
    ]
    return worst_first([_with_fitting_fix(finding, facts, setting) for finding in findings])


def _with_fitting_fix(finding: Finding, facts: Facts, setting: Setting) -> Finding:
    """Returns the finding with the fix for this setting, and names a stack if one would help."""
    fitting = finding.in_setting(setting)
    if finding.cause not in _CAUSES_THAT_ANOTHER_STACK_FIXES or not finding.has_usual_fix:
        return fitting
    suggestion = _suggest_stack(finding, facts, setting)
    if suggestion and finding.cause is Cause.GPU_TOO_NEW:
        return replace(finding, fix=suggestion)
    if suggestion:
        return replace(finding, fix=f"{fitting.fix} {suggestion}")
    if finding.cause is Cause.GPU_TOO_NEW and finding.severity == "warning":
        fix = "Allow for compiling in the time limit."
        if facts.request.quick:
            fix = "Run a full check on this GPU first, and allow for compiling in the time limit."
        return replace(finding, fix=fix)
    return fitting


def _suggest_stack(finding: Finding, facts: Facts, setting: Setting) -> str | None:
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
    if all(catalogue.fit_of(stack, each) is Fit.HAS_CODE for each in capabilities):
        return gpu_code.stack_fits(stack["name"], setting)
    if finding.severity == "error" and not setting.tfcheck:
        command = f"tfcontainer build --stack {stack['name']}"
        return f"Ask for an older type of GPU, or use a stack that compiles for this one: {command}"
    return None
