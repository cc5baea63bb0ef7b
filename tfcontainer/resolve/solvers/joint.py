"""Resolves a stack and a user's packages together, into one lock.

The stack's lock is a preference, and its pins are the rules. conda and pip each solve their half.
A Python package that both halves need is installed once, at a version that suits both.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import rattler
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tfcontainer.host import paths
from tfcontainer.host.errors import Error
from tfcontainer.packages import addresses, conda, conda_names, core, tools
from tfcontainer.packages.conda import CondaSolver, Solved
from tfcontainer.packages.lock import Lock, Package, Platform
from tfcontainer.packages.unsolvable import Unsolvable
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve.solvers import conda_half, frameworks, pypi_half, system_libraries
from tfcontainer.resolve.solvers.joint_request import (
    JointRequest,
    conda_python_versions,
    is_glibc,
    tensorflow_wheel,
)
from tfcontainer.resolve.solvers.pypi import PypiResolver

_ROUNDS = 8


@dataclass(frozen=True)
class Solvers:
    pypi: PypiResolver
    conda: CondaSolver
    platform: Platform


@contextmanager
def open_solvers(requirements: UserRequirements, platform: Platform) -> Iterator[Solvers]:
    """Yields solvers for the user's indexes and channels, and then deletes uv's cache."""
    with ExitStack() as cleanup:

        def interpreter(python: str) -> Path:
            lock = Lock("", conda.resolve([f"python {python}.*"]))
            return cleanup.enter_context(tools.python_for(lock))

        folder = cleanup.enter_context(paths.temporary_with_locks("resolve"))
        pypi = PypiResolver(folder, platform, requirements, interpreter)
        yield Solvers(pypi, CondaSolver(requirements.channels), platform)


def resolve(request: JointRequest, solvers: Solvers) -> Lock:
    """Solves conda's half and pip's in turn, until they agree. Raises Unsolvable if they cannot."""
    frameworks.require_no_substitute(request.applicable)
    _require_held_tensorflow(request)
    ranges: list[str] = []  # what conda's packages ask of wheels
    bounds: list[str] = []  # what wheels ask of conda's packages
    libraries: list[str] = []
    for _ in range(_ROUNDS):
        solved = conda_half.solve(
            request, solvers.conda, solvers.platform, bounds=bounds, libraries=libraries
        )
        wheels = pypi_half.resolve(request, solvers.pypi, solved, ranges)
        if clashes := _version_clashes(request, solved, wheels):
            # pip yields where it can. Where it cannot, conda has to find other versions.
            for name, (wanted, bound) in clashes.items():
                try:
                    pypi_half.resolve(request, solvers.pypi, solved, [*ranges, f"{name}{wanted}"])
                    ranges.append(f"{name}{wanted}")
                except Unsolvable:
                    if bound in bounds:
                        raise
                    bounds.append(bound)
                    ranges = []  # they were those of packages that may now change
            continue
        wheels = tuple(_prefer_stacks_file(request, solvers.pypi, wheel) for wheel in wheels)
        lock = _join(request, solved, wheels)
        needed = system_libraries.needed_by(package.name for package in lock.pypi)
        if all(lock.version(name) for name in needed):
            frameworks.require_gpu(request.applicable, lock)
            _require_channels(request, lock)
            return lock
        libraries = needed
    summary = "conda's and pip's packages do not agree on what they share."
    raise Unsolvable(summary, "\n".join([*ranges, *bounds]))


def _replacing_wheels(solved: dict[str, Solved], wheels: tuple[Package, ...]) -> dict[str, Package]:
    """Returns the wheels that take the place of conda's packages, by conda's names."""
    by_name = {wheel.name: wheel for wheel in wheels}
    return {
        conda_name: by_name[name]
        for conda_name, entry in solved.items()
        for name in conda_names.pypi_names(conda_name)
        if entry.is_python_package and name in by_name
    }


def _still_needed(
    request: JointRequest, solved: dict[str, Solved], removed: Collection[str]
) -> set[str]:
    """Returns the solved packages that are still needed once the `removed` ones are gone."""
    depended_on = {name for entry in solved.values() for name in entry.depends}
    asked = {line.name for line in request.applicable.conda}
    asked |= {rattler.MatchSpec(pin).name.normalized for pin in request.pins.conda}
    waiting = [name for name in solved if name in asked or name not in depended_on]
    waiting += [*request.pins.tools, *system_libraries.ALL]
    needed: set[str] = set()
    while waiting:
        name = waiting.pop()
        if name in solved and name not in needed and name not in removed:
            needed.add(name)
            waiting += solved[name].depends
    return needed


def _version_clashes(
    request: JointRequest, solved: dict[str, Solved] | None, wheels: tuple[Package, ...]
) -> dict[str, tuple[SpecifierSet, str]]:
    """Finds the wheels whose versions conda's packages cannot use.

    For each it returns the range that they ask for, and a constraint that would make conda's
    packages fit the wheel instead.
    """
    if solved is None:
        return {}
    replaced = _replacing_wheels(solved, wheels)
    dependents = [solved[name] for name in sorted(_still_needed(request, solved, replaced))]
    clashes = {}
    for name, wheel in replaced.items():
        specs = (entry.depends[name] for entry in dependents if name in entry.depends)
        wanted = SpecifierSet(",".join(str(conda_names.specifier(spec)) for spec in specs))
        if not wheel.origin and not wanted.contains(wheel.version, prereleases=True):
            version = Version(wheel.version).public
            if rattler.Version(solved[name].package.version) > rattler.Version(version):
                bound = f"{name} <={version}"
            else:
                bound = f"{name} >={core.series(version)}"  # conda-forge may lack the patch
            clashes[wheel.name] = wanted, bound
    return clashes


def _join(
    request: JointRequest, solved: dict[str, Solved] | None, wheels: tuple[Package, ...]
) -> Lock:
    """Returns one lock of both halves, with one copy of each Python package."""
    if solved is None:
        return Lock("", request.stack.conda, wheels, request.stack.tools)
    # Where the versions agree conda's copy stays, as conda's packages may be linked to it.
    from_pip = {package.name for package in request.stack.pypi} | request.applicable.only_from_pip
    from_conda = conda_python_versions(request, solved)
    wheels = tuple(
        wheel
        for wheel in wheels
        if wheel.name in from_pip or wheel.origin or from_conda.get(wheel.name) != wheel.version
    )
    installed = _still_needed(request, solved, _replacing_wheels(solved, wheels))
    packages = {p.name: p for p in request.stack.conda if is_glibc(p)}
    packages |= {name: solved[name].package for name in installed}
    return Lock("", tuple(packages[name] for name in sorted(packages)), wheels)


def _prefer_stacks_file(request: JointRequest, resolver: PypiResolver, wheel: Package) -> Package:
    """Returns the stack's own file of this version, as an extra index may have another."""
    if not request.has_stacks_python or wheel.origin:
        return wheel
    for locked in request.stack.pypi:
        same = (locked.name, locked.version) == (wheel.name, wheel.version)
        if same and resolver.may_keep_file(locked, request.python):
            return locked
    return wheel


def _require_held_tensorflow(request: JointRequest) -> None:
    """Raises an Error if TensorFlow is held to a source, under a name that the stack's lacks."""
    sources, own = request.applicable.sources, tensorflow_wheel(request.stack)
    held = [name for name in core.TENSORFLOW if name in sources]
    if held and own not in held:
        raise Error(
            f"{sources[held[0]].place} holds {held[0]} to a source, and this stack does not "
            "install TensorFlow under that name.",
            fix="drop that source; or pin that build in a stack file, and name it with --stack.",
        )


def _require_channels(request: JointRequest, lock: Lock) -> None:
    """Raises an Error if a wheel has taken the place of a package that is held to a channel."""
    installed = {package.name for package in lock.conda}
    for line in request.applicable.conda:
        if line.channel not in ("", conda.CHANNEL) and line.name not in installed:
            raise Error(
                f"{line.place} holds {line.name} to the channel {addresses.public(line.channel)}, "
                "but TensorFlow or your pip packages need pip's copy of it.",
                fix="leave out that channel.",
            )
