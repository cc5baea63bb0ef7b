"""Whether XLA will find a libdevice and a ptxas that fit."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, Iterator

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, finding
from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node import ptxas
from tfcontainer.node.facts import Build, Facts, Toolkit
from tfcontainer.node.ptxas import Effect, Problem
from tfcontainer.node.rules.installation import REBUILD, is_in_our_image, pip_install

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity

_NO_LIBDEVICE = Problem(
    Cause.LIBDEVICE_NOT_FOUND, "XLA will not find libdevice.10.bc.", Effect.XLA_FAILS
)


def findings(facts: Facts) -> Iterator[Finding]:
    build, toolkit = facts.build, facts.toolkit
    if not build or not toolkit:
        return
    problems = [] if toolkit.libdevice else [_NO_LIBDEVICE]
    problem = ptxas.problem(toolkit, build, facts.driver)
    # Our CUDA 10 images have no ptxas, and the driver compiles in its place.
    needs_none = is_in_our_image(facts) and numbers(build.cuda) < (11,)
    if problem and not (problem.cause is Cause.PTXAS_MISSING and needs_none):
        problems.append(problem)
    where = f"--xla_gpu_cuda_data_dir is {toolkit.data_dir or 'not in XLA_FLAGS'}."
    for cause, summary, effect in problems:
        severity, fix = _severity(facts, build, effect), _fix(facts, build, toolkit)
        evidence = filter(None, [where, toolkit.ptxas_error])
        yield finding(severity, cause, *evidence, summary=summary, fix=fix)


def _severity(facts: Facts, build: Build, effect: Effect) -> Severity:
    # From 2.11 Keras's optimisers use XLA, so ordinary training depends on it.
    if numbers(build.version) < (2, 11) or effect is Effect.XLA_MAY_FAIL:
        return "warning"
    # A program of the C API may do without XLA, and is told if not. Of wrong results it is not.
    if facts.request.library and effect is Effect.XLA_FAILS:
        return "warning"
    return "error"


def _fix(facts: Facts, build: Build, toolkit: Toolkit) -> str:
    """Returns the command that points XLA at a sound toolkit, and installs one if need be."""
    cuda = numbers(build.cuda)[:1]
    for root, version in toolkit.nearby.items():
        is_other = version != toolkit.ptxas_version or not toolkit.libdevice
        other = replace(toolkit, ptxas_version=version, ptxas_capabilities=[])
        is_sound = not ptxas.problem(other, build, facts.driver)
        if is_other and numbers(version)[:1] == cuda and is_sound:
            return _export_command(build, root)
    if is_in_our_image(facts):
        return REBUILD
    if cuda < (11,):
        return f"Load a CUDA {build.cuda} module, then: {_export_command(build)}"
    if facts.request.library:
        sound = "CUDA 12 (12.6.3 or later)" if cuda == (12,) else f"CUDA {cuda[0]} (the newest)"
        return f"Load a module of {sound}, then: {_export_command(build)}"
    install = pip_install(facts, "--upgrade", f"nvidia-cuda-nvcc-cu{cuda[0]}")
    site_packages = os.path.dirname(build.path or "")
    return f"{install} && {_export_command(build, site_packages + '/nvidia/cuda_nvcc')}"


def _export_command(build: Build, root: str = "") -> str:
    """Returns the command that points XLA at the toolkit in `root`, or else in $CUDA_HOME.

    XLA takes the last data folder in its flags, and splits them at spaces that are not quoted.
    """
    if not root:
        folder = "$CUDA_HOME"
    elif " " in root:
        folder = shlex.quote(f'"{root}"')
    else:
        folder = shlex.quote(root)
    flags = f'XLA_FLAGS="$XLA_FLAGS "--xla_gpu_cuda_data_dir={folder}'
    if root and not ptxas.prefers_data_dir(build.version):
        return f'export PATH={shlex.quote(root)}/bin:"$PATH" {flags}'
    return f"export {flags}"
