"""Resolves pip's half of a lock, around the Python packages that conda's half provides."""

from dataclasses import replace

import rattler
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tfcontainer.packages import conda_names, core, cuda, ptxas
from tfcontainer.packages.conda import Solved
from tfcontainer.packages.conda_names import TORCH
from tfcontainer.packages.lock import Lock, Package, Pins
from tfcontainer.packages.unsolvable import Unsolvable
from tfcontainer.resolve.solvers.applicable import match_spec
from tfcontainer.resolve.solvers.joint_request import (
    JointRequest,
    conda_python_versions,
    preferred_wheels,
    shared_with_stack,
    tensorflow_wheel,
)
from tfcontainer.resolve.solvers.pypi import PypiResolver, ResolveRequest

_TENSORRT = ("tensorrt", "tensorrt-bindings", "tensorrt-libs")


def resolve(
    request: JointRequest,
    resolver: PypiResolver,
    solved: dict[str, Solved] | None,
    ranges: list[str],
) -> tuple[Package, ...]:
    """Returns pip's packages, less those that conda was asked for and has at a fitting version."""
    from_conda = conda_python_versions(request, solved)
    asked = {n for line in request.applicable.conda for n in conda_names.pypi_names(line.name)}
    asked |= {rattler.MatchSpec(pin).name.normalized for pin in request.pins.conda}
    stacks_wheels = {package.name for package in request.stack.pypi}
    from_pip = stacks_wheels | request.applicable.only_from_pip
    provided = {
        name: version
        for name, version in from_conda.items()
        if (name in asked or name in TORCH or solved is None) and name not in from_pip
    }
    base = _pypi_request(request)
    # Extras of a provided package have their own requirements, which only the index knows.
    with_extras = {line.name for line in request.applicable.pypi if "[" in line.text} - TORCH.keys()
    provided = {name: version for name, version in provided.items() if name not in with_extras}
    users_ranges = [
        f"{name}{conda_names.specifier(match_spec(line))}"
        for line in request.applicable.conda
        for name in conda_names.pypi_names(line.name)[:1]
        if name in from_conda
    ]
    while True:
        attempt = replace(
            base,
            constraints=[*base.constraints, *users_ranges, *ranges],
            provided={**provided, **base.provided},
            preferred={**from_conda, **base.preferred},
            locked=request.stack.pypi if request.keeps_stacks_base(solved) else (),
        )
        try:
            return _resolve_keeping_gpus(request, resolver, attempt)
        except Unsolvable as error:
            kept = {n: v for n, v in provided.items() if n in TORCH or not error.mentions(n)}
            if kept == provided or solved is None:
                raise
            provided = kept


def _resolve_keeping_gpus(
    request: JointRequest, resolver: PypiResolver, attempt: ResolveRequest
) -> tuple[Package, ...]:
    """Resolves with the stack's cuDNN, if possible, where a newer one would run on fewer GPUs."""
    wheels = resolver.resolve(attempt)
    for wheel in wheels:
        stacks_version = request.stack.version(wheel.name)
        if core.role(wheel.name) != "cudnn" or not stacks_version:
            continue
        if cuda.generations_dropped(wheel.version) > cuda.generations_dropped(stacks_version):
            constraints = [*attempt.constraints, f"{wheel.name}=={stacks_version}"]
            try:
                return resolver.resolve(replace(attempt, constraints=constraints))
            except Unsolvable:
                break
    return wheels


def _pypi_request(request: JointRequest) -> ResolveRequest:
    """Returns what to ask uv for: the stack's pins, the user's lines, and the rules on CUDA."""
    stack, applicable = request.stack, request.applicable
    shared = shared_with_stack(applicable, stack)
    named = {line.name for line in applicable.pypi} | {Requirement(r).name for r in shared.values()}
    excluded = {*request.pins.exclude, *cuda.pypi_excludes(stack)}
    # Some releases ask for a TensorRT that is not on PyPI, or not for every Python.
    excluded |= {n for n in _TENSORRT if not (stack.version(n) and request.has_stacks_python)}
    aliases = set(core.TENSORFLOW) - {tensorflow_wheel(stack)}
    return ResolveRequest(
        python=request.python,
        requirements=[
            *(_relaxed_pin(pin, request, named) for pin in request.pins.pypi),
            *(line.text for line in applicable.pypi),
            *shared.values(),
        ],
        constraints=[
            *(line.text for line in applicable.constraints),
            *cuda.pypi_constraints(stack),
            *(f"{name}<0" for name in cuda.pypi_excludes(stack)),
            "tf-nightly<0" if not stack.version("tf-nightly") else "",
        ],
        # TensorFlow's extra pins this wheel, and the image may have another.
        overrides=[line.text for line in applicable.pypi if line.name == ptxas.SOUND_WHEEL.name],
        exclude=sorted(excluded - named - aliases),
        provided=dict.fromkeys(aliases, request.tensorflow) | _nightlies(stack),
        preferred=preferred_wheels(applicable, request.preferred),
        preferred_files={package.sha256 for package in request.earlier.pypi},
        hashes=request.hashes,
    )


def _nightlies(stack: Lock) -> dict[str, str]:
    """Returns the packages that the stack has as nightlies. A release would overwrite those."""
    versions = {name: stack.version(f"{name}-nightly") for name in ("keras", "tf-keras")}
    return {name: version for name, version in versions.items() if version}


def _relaxed_pin(pin: str, request: JointRequest, named: set[str]) -> str:
    """Returns a stack's pin, without its version where the user's packages may choose another."""
    if request.keep_pins:
        return pin
    requirement = Requirement(pin)
    name = canonicalize_name(requirement.name)
    if name in core.TENSORFLOW:
        requirement.specifier = SpecifierSet(f"=={request.tensorflow}")
    is_free_cuda = cuda.is_wheel(name) and (name in named or _declares_cuda(request.pins))
    # Only TensorBoard needs an old setuptools.
    if is_free_cuda or (name == "setuptools" and name in named):
        requirement.specifier = SpecifierSet()
    return str(requirement)


def _declares_cuda(pins: Pins) -> bool:
    """Returns whether TensorFlow itself says which CUDA wheels it takes, as it does from 2.14."""
    return any("[and-cuda]" in pin for pin in pins.pypi)
