"""What to resolve, and what both conda's half and pip's need to know of it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from packaging.version import VERSION_PATTERN

from tfcontainer.packages import conda_names, core
from tfcontainer.packages.conda import Solved, build_string
from tfcontainer.packages.lock import Lock, Package, Pins
from tfcontainer.resolve.solvers.applicable import ApplicableRequirements, match_spec

# conda has other things by these names.
_NOT_PYTHON_IN_CONDA = ("libclang", "clang", "tzdata", "flatbuffers")


@dataclass(frozen=True, kw_only=True)
class JointRequest:
    pins: Pins
    stack: Lock
    applicable: ApplicableRequirements
    python: str
    """The full version. Its last number is a placeholder, unless it is the stack's Python."""
    tensorflow: str
    keep_pins: bool = False
    """Whether even the pins of TensorFlow and CUDA hold, as in a stack that the user wrote."""
    earlier: Lock = field(default_factory=lambda: Lock(""))
    """Its versions are preferred to the stack's."""
    hashes: Mapping[str, Collection[str]] = field(default_factory=dict)

    @property
    def has_stacks_python(self) -> bool:
        return self.python == self.stack.version("python")

    def keeps_stacks_base(self, solved: Mapping[str, Solved] | None) -> bool:
        """Returns whether conda's packages and TensorFlow are those of the stack's own lock."""
        return solved is None and self.tensorflow == core.versions(self.stack)["tensorflow"]

    @property
    def preferred(self) -> Lock:
        return self.stack.updated(self.earlier)


def shared_with_stack(applicable: ApplicableRequirements, stack: Lock) -> dict[str, str]:
    """Returns a pip requirement for each conda spec whose package the stack has as a wheel."""
    wheels = {package.name for package in stack.pypi}
    return {
        line.text: f"{name}{conda_names.specifier(match_spec(line))}"
        for line in applicable.conda
        if (name := conda_names.pypi_names(line.name)[0]) in wheels
        and line.name not in _NOT_PYTHON_IN_CONDA
    }


def preferred_wheels(applicable: ApplicableRequirements, lock: Lock) -> dict[str, str]:
    """Returns the versions of the lock's wheels, or a conda export's where it has them too."""
    versions = {package.name: package.version for package in lock.pypi if not package.origin}
    for conda_name, version in applicable.exported.items():
        name = conda_names.pypi_names(conda_name)[0]
        if name in versions and conda_name not in _NOT_PYTHON_IN_CONDA and _is_pep440(version):
            versions[name] = version
    return versions


def conda_python_versions(
    request: JointRequest, solved: dict[str, Solved] | None
) -> dict[str, str]:
    """Returns the versions of conda's Python packages, by pip's names."""
    if solved is None:
        packages = [p for p in request.stack.conda if build_string(p).startswith("py")]
    else:
        packages = [s.package for s in solved.values() if s.is_python_package]
    return {
        name: package.version
        for package in packages
        if _is_pep440(package.version)
        for name in conda_names.pypi_names(package.name)
    }


def tensorflow_wheel(stack: Lock) -> str | None:
    return next((package.name for package in stack.pypi if package.name in core.TENSORFLOW), None)


def is_glibc(package: Package) -> bool:
    """Returns whether it is the image's glibc, which is never solved: it asks for as new a host."""
    return package.name.startswith(("sysroot_", "kernel-headers_"))


def _is_pep440(version: str) -> bool:
    return bool(re.fullmatch(VERSION_PATTERN, version, re.VERBOSE | re.IGNORECASE))
