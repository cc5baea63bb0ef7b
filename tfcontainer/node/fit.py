"""Whether a build runs on a GPU: it has code for it, compiles for it at first use, or cannot work.

A capability is a compute capability times ten, and a target is as fatbin.py names it.
"""

from __future__ import annotations

from enum import IntEnum
from typing import Iterable

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node.facts import GpuCode

CAPABILITIES = (37, 52, 60, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121)
"""The capabilities of the GPUs that clusters have. The manual's table has a column for each."""

TENSORFLOW = "TensorFlow"
ESSENTIAL = (TENSORFLOW, "cuBLAS", "cuDNN")
"""The libraries that no model trains without."""

_AMPERE = 80

# TensorFlow compiles many kernels as it runs. By release, the GPUs for which its LLVM aborts
# instead. `./inv stacks` fails where this differs from what it sees.
_COMPILER_ABORTS: dict[tuple[int, ...], tuple[int, ...]] = {(2, 22): (100, 103, 121)}


class Fit(IntEnum):
    """How well a library's code suits a GPU. A higher value is better."""

    CANNOT_WORK = 0
    COMPILES = 1
    HAS_CODE = 2


def of_targets(targets: Iterable[str], capability: int) -> Fit:
    """Returns the best fit that any of these targets gives."""
    return max((_of_target(target, capability) for target in targets), default=Fit.CANNOT_WORK)


def of_library(code: GpuCode, capability: int) -> Fit | None:
    """Returns how well a library fits a GPU, or None if too little of it was read to tell."""
    if _lacks_elementwise(code, capability):
        return Fit.CANNOT_WORK
    best = of_targets(code.targets, capability)
    return best if code.is_complete or best is Fit.HAS_CODE else None


def _lacks_elementwise(code: GpuCode, capability: int) -> bool:
    """Whether TensorFlow's element-wise kernels cannot run on a GPU at all.

    Having to compile them does not count: they are tiny, and on Hopper they are always compiled.
    """
    return bool(code.elementwise) and of_targets(code.elementwise, capability) is Fit.CANNOT_WORK


def compiler_aborts(version: str | None, capability: int) -> bool:
    """Whether this TensorFlow's run-time compiler aborts on a GPU.

    Ask only about a build that has no binaries for the GPU. One that has them is not an official
    wheel, and may have another compiler.
    """
    return capability in _COMPILER_ABORTS.get(numbers(version)[:2], ())


def is_too_new_for_cuda(cuda: str | None, capability: int) -> bool:
    """Whether this is an A100 or a later GPU, with CUDA 10 or earlier.

    Those libraries have PTX that the driver compiles for it, but the results can be wrong.
    """
    return bool(cuda) and numbers(cuda) < (11,) and capability >= _AMPERE


def needs_virtual_memory(version: str | None) -> bool:
    """Whether this TensorFlow stops on a GPU that has no virtual memory management."""
    return numbers(version) >= (2, 22)


def capability_of(target: str) -> int:
    """Returns the capability that a target is for, such as 90 for sm_90a."""
    return numbers(target)[0]


def _of_target(target: str, capability: int) -> Fit:
    own, is_binary = capability_of(target), target.startswith("sm_")
    if target.endswith("a"):  # for this one architecture
        runs = own == capability
    elif is_binary or target.endswith("f"):  # for later GPUs of the same family too
        runs = own <= capability and own // 10 == capability // 10
    else:  # plain PTX, for any later GPU
        runs = own <= capability
    if not runs:
        return Fit.CANNOT_WORK
    return Fit.HAS_CODE if is_binary else Fit.COMPILES
