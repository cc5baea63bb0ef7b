"""Whether a ptxas is sound for a TensorFlow, a driver and its GPUs.

`check`, a container's start and the build all go by this. The versions are from XLA's source:
WarnIfBadPtxasVersion and FindPtxAsExecutable.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.versions import capability, numbers
from tfcontainer.node.facts import Build, Driver, Toolkit

FIRST_SOUND_FOR_HOPPER = "12.6.85"
"""That of CUDA 12.6.3. Earlier ones of CUDA 12 miscompile clamping for Hopper and later GPUs."""
_FIRST_SOUND = (11, 1)
_FIRST_ACCEPTED = (11, 8)  # from TensorFlow 2.16
_REFUSED = "12.3.103"
_HOPPER = 90


class Effect(Enum):
    WRONG_RESULTS = auto()
    XLA_FAILS = auto()
    XLA_MAY_FAIL = auto()


class Problem(NamedTuple):
    cause: Cause
    summary: str
    effect: Effect


def miscompiles_for_hopper(version: str | None) -> bool:
    return (12,) <= numbers(version) < numbers(FIRST_SOUND_FOR_HOPPER)


def prefers_data_dir(tensorflow: str | None) -> bool:
    """Whether XLA looks for ptxas in --xla_gpu_cuda_data_dir before it looks on PATH."""
    return numbers(tensorflow) >= (2, 16)


def is_refused(version: str, tensorflow: str | None) -> bool:
    """Whether this TensorFlow's XLA will not compile with that version of ptxas."""
    if numbers(tensorflow) < (2, 16):
        return False
    return version == _REFUSED or numbers(version) < _FIRST_ACCEPTED


def problem(toolkit: Toolkit, build: Build, driver: Driver | None) -> Problem | None:
    """Returns the worst that is wrong with the toolkit's ptxas, or None if it is sound."""
    if not toolkit.ptxas_version:
        return Problem(Cause.PTXAS_MISSING, "XLA will find no ptxas that runs.", Effect.XLA_FAILS)
    version, name = numbers(toolkit.ptxas_version), f"{toolkit.ptxas} ({toolkit.ptxas_version})"
    cuda = numbers(build.cuda)
    gpus = [gpu.capability for gpu in driver.gpus if gpu.capability] if driver else []
    listed = toolkit.ptxas_capabilities or gpus
    # For a GPU that is newer than ptxas, XLA leaves the work to the driver.
    compiled_for = [each for each in gpus if each in listed]
    # A GPU that is too old for the build itself has a finding of its own.
    oldest_built = min(build.capabilities, default=0)
    unsupported = [each for each in gpus if each not in listed and each >= oldest_built]
    older = f"{name} is older than TensorFlow's CUDA {build.cuda}."

    if toolkit.ptxas_version == _REFUSED:
        summary = f"XLA refuses {name}, which has a known bug."
        return Problem(Cause.PTXAS_BUGGY, summary, Effect.XLA_FAILS)
    if is_refused(toolkit.ptxas_version, build.version):
        return Problem(Cause.PTXAS_TOO_OLD, older, Effect.XLA_FAILS)
    if miscompiles_for_hopper(toolkit.ptxas_version) and max(compiled_for, default=0) >= _HOPPER:
        summary = f"{name} can miscompile for Hopper and later GPUs."
        return Problem(Cause.PTXAS_BUGGY, summary, Effect.WRONG_RESULTS)
    if version < _FIRST_SOUND and cuda >= (11,) and compiled_for:
        return Problem(
            Cause.PTXAS_BUGGY, f"{name} can miscompile XLA's code.", Effect.WRONG_RESULTS
        )
    if unsupported:
        # CUDA 13's is too new for a V100, though XLA calls it too old.
        oldest = min(unsupported)
        summary = f"{name} cannot compile for compute capability {capability(oldest)}."
        effect = Effect.XLA_FAILS if oldest < listed[0] else Effect.XLA_MAY_FAIL
        return Problem(Cause.PTXAS_TOO_OLD, summary, effect)
    if version[:1] < cuda[:1]:
        return Problem(Cause.PTXAS_TOO_OLD, older, Effect.XLA_MAY_FAIL)
    if driver and driver.cuda and version[:1] > max(numbers(driver.cuda), cuda)[:1]:
        summary = f"{name} is too new for a CUDA {driver.cuda} driver."
        return Problem(Cause.PTXAS_TOO_OLD, summary, Effect.XLA_MAY_FAIL)
    return None
