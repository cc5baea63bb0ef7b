"""Fits torch and JAX beside TensorFlow: on its CUDA libraries, or else on the CPU."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from tfcontainer.packages import cuda
from tfcontainer.packages.conda_names import TORCH
from tfcontainer.packages.lock import Lock, Package
from tfcontainer.packages.unsolvable import PYPI_SUMMARY, Unsolvable
from tfcontainer.packages.user_requirements import UserRequirement
from tfcontainer.resolve.solvers.applicable import ApplicableRequirements


def has_cuda_torch(wheels: Sequence[Package]) -> bool:
    """Returns whether there is a torch that takes CUDA from NVIDIA's wheels, as TensorFlow does."""
    names = {wheel.name for wheel in wheels}
    return "torch" in names and any(map(cuda.is_wheel, names))


def with_shared_torch(applicable: ApplicableRequirements) -> ApplicableRequirements:
    """Adds a requirement for a torch that is new enough to share TensorFlow's CUDA wheels.

    Without it, uv would get around a conflict by going back to one with a CUDA of its own.
    """
    return replace(applicable, pypi=[*applicable.pypi, UserRequirement("torch", "torch>=1.13", "")])


def with_cpu_torch(
    applicable: ApplicableRequirements, wheels: Sequence[Package]
) -> ApplicableRequirements:
    """Moves torch's packages among `wheels` from pip to conda, which has CPU builds of them."""
    for_pip = applicable.pypi + applicable.constraints + applicable.overrides
    specs = []
    for wheel in wheels:
        if wheel.name in TORCH:
            lines = [line for line in for_pip if line.name == wheel.name]
            clauses = [clause for line in lines for clause in Requirement(line.text).specifier]
            # A local version, such as +cu121, names a build.
            ranges = [re.sub(r"\+.*", "", str(clause)) for clause in clauses]
            version = ",".join(ranges) or f"<={wheel.version.partition('+')[0]}"
            text = f"{TORCH[wheel.name]} {version}"
            if wheel.name == "torch":
                text += " cpu*"
            specs.append(UserRequirement(TORCH[wheel.name], text, ""))

    def without_torch(lines: list[UserRequirement]) -> list[UserRequirement]:
        # A freeze lists the CUDA that torch came with.
        moved = (*TORCH, "triton", "cuda-bindings")
        return [
            line
            for line in lines
            if (line.name in TORCH and " @ " in line.text)
            or not (line.name in moved or cuda.is_wheel(line.name))
        ]

    return replace(
        applicable,
        pypi=without_torch(applicable.pypi),
        constraints=without_torch(applicable.constraints),
        conda=applicable.conda + specs,
    )


def require_no_substitute(applicable: ApplicableRequirements) -> None:
    """Raises Unsolvable if conda's CPU torch would stand in for one that the user insists on."""
    if not applicable.has_conda_torch:
        return
    for line in applicable.for_gpu:
        if line.name == "torch":
            raise _without_gpu(line)
    if "torch" in applicable.held:
        reason = "torch is held to a source whose releases cannot share this TensorFlow's CUDA."
        raise Unsolvable(PYPI_SUMMARY, reason)


def require_gpu(applicable: ApplicableRequirements, lock: Lock) -> None:
    """Raises Unsolvable if a framework that is to use the GPU cannot."""
    for line in applicable.for_gpu:
        if line.name == "jax":
            uses_gpu = cuda.jax_uses_gpu(lock)
        else:
            # A conda package may be linked to conda's libtorch, which is for the CPU.
            is_cpu_wheel = "+cpu" in (lock.version("torch") or "")
            uses_gpu = not (is_cpu_wheel or lock.version("pytorch", "libtorch"))
        if not uses_gpu:
            raise _without_gpu(line)


def _without_gpu(line: UserRequirement) -> Unsolvable:
    for_cpu = "jaxlib" if line.name == "jax" else "torch from pip, or pytorch-cpu from conda,"
    return Unsolvable(
        PYPI_SUMMARY,
        f"{line.place} asks for {line.name} on the GPU, and no release that you allow can share "
        f"this TensorFlow's CUDA libraries.\nIf the CPU will do, list a plain {for_cpu} instead.",
    )


def on_stacks_cuda(applicable: ApplicableRequirements, stack: Lock) -> ApplicableRequirements:
    """Points `jax[cuda13]` at the stack's CUDA, and drops CUDA wheels that conda provides."""
    major = cuda.major(stack)
    if not major:
        pypi = applicable.pypi  # with no CUDA, a CUDA build is of no use
        if any(line.name == "jax" for line in applicable.for_gpu):
            pypi = [replace(line, text=line.text.replace("jax[cuda12]", "jax")) for line in pypi]
        return replace(applicable, pypi=pypi, for_gpu=[])
    pypi = []
    for line in applicable.pypi:
        if line.name == "jax" and int(major) >= 12:
            pypi.append(
                replace(line, text=re.sub(r"\bcuda(13)?(?=[],])", f"cuda{major}", line.text))
            )
        elif not (line.name.endswith(f"-cu{major}") and line.name in cuda.forbidden_wheels(stack)):
            pypi.append(line)
    return replace(applicable, pypi=pypi)
