"""Keeps a ptxas that miscompiles out of every image.

TensorFlow 2.15 to 2.19 pin one through their `and-cuda` extra, and so does a `pip freeze` of them.
Its wheel needs no other package, and nothing links to it, so it is replaced after resolving.
"""

from collections.abc import Iterable, Sequence

from packaging.requirements import Requirement

from tfcontainer.node.ptxas import FIRST_SOUND_FOR_HOPPER, miscompiles_for_hopper
from tfcontainer.packages.lock import Package
from tfcontainer.packages.user_requirements import UserRequirement

SOUND_WHEEL = Package(
    "nvidia-cuda-nvcc-cu12",
    FIRST_SOUND_FOR_HOPPER,
    "py3-none-manylinux1_x86_64.manylinux_2_5_x86_64",
    "d75d9d74599f4d7c0865df19ed21b739e6cb77a6497a3f73d6f61e8038a765e4",
)
NOTE = (
    f"{SOUND_WHEEL.name} is {SOUND_WHEEL.version}, in place of an earlier one: "
    "those miscompile for the H100 and later GPUs."
)


def with_sound_ptxas(wheels: Iterable[Package]) -> tuple[Package, ...]:
    """Returns the wheels, with the first sound ptxas in place of one that miscompiles."""
    return tuple(SOUND_WHEEL if _miscompiles(wheel) else wheel for wheel in wheels)


def overrules(lines: Iterable[UserRequirement], wheels: Sequence[Package]) -> bool:
    """Returns whether the wheels have the sound ptxas, though a user's line asks for another."""
    asked = [Requirement(line.text) for line in lines if line.name == SOUND_WHEEL.name]
    is_excluded = any(SOUND_WHEEL.version not in each.specifier for each in asked)
    return is_excluded and SOUND_WHEEL in wheels


def _miscompiles(wheel: Package) -> bool:
    is_for_x86 = "aarch64" not in wheel.build  # TensorFlow has no CUDA on other architectures
    return wheel.name == SOUND_WHEEL.name and is_for_x86 and miscompiles_for_hopper(wheel.version)
