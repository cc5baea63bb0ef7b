"""Solves conda's half of a lock: Python, the system's libraries and the user's conda packages."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress

import rattler

from tfcontainer.packages import conda, core, cuda
from tfcontainer.packages.conda import CondaSolver, Solved, build_string
from tfcontainer.packages.lock import Lock, Platform
from tfcontainer.packages.unsolvable import CondaConflict, UnknownPackage, Unsolvable
from tfcontainer.resolve.solvers import exports
from tfcontainer.resolve.solvers.joint_request import (
    JointRequest,
    is_glibc,
    shared_with_stack,
    tensorflow_wheel,
)

# Earlier ones have a libsqlite of their own, which overwrites Python's.
_SQLITE = "sqlite >=3.39.2"


def solve(
    request: JointRequest,
    solver: CondaSolver,
    platform: Platform,
    *,
    bounds: list[str],
    libraries: list[str],
) -> dict[str, Solved] | None:
    """Returns conda's packages by name, or None if the stack's own will do."""
    stack, shared = request.stack, shared_with_stack(request.applicable, request.stack)
    lines = [line for line in request.applicable.conda if line.text not in shared]
    specs = [conda.in_channel(line.text, line.channel) for line in lines]
    if request.has_stacks_python and not specs and not libraries:
        return None
    specs += [*libraries, f"python {core.series(request.python)}.*"]
    for pin in request.pins.conda:
        name = rattler.MatchSpec(pin).name.normalized
        is_free = (name == "python" and not request.keep_pins) or pin in request.pins.optional
        if stack.version(name) and not is_free and not name.startswith("sysroot_"):
            specs.append(pin)
    glibc = [f"{p.name} =={p.version} {build_string(p)}" for p in stack.conda if is_glibc(p)]
    tensorflow = [*core.TENSORFLOW, "tensorflow-base"] if tensorflow_wheel(stack) else []
    rules = [*glibc, *cuda.conda_constraints(stack)]
    if not any(line.name == "sqlite" for line in lines):
        rules.append(_SQLITE)
    exported = solver.nearest(request.applicable.exported, request.python, platform)
    preferred = stack.updated(Lock("", tuple(exported.values()))).updated(request.earlier)

    def attempt(limits: Collection[str], more: Collection[str] = ()) -> dict[str, Solved]:
        return solver.solve(
            [*specs, *more],
            platform,
            constraints=[*bounds, *limits, *rules],
            preferred=preferred.conda,
            provided=dict.fromkeys(tensorflow, request.tensorflow),
        )

    try:
        solved = exports.solve_near(exported, attempt)
    except UnknownPackage:
        raise
    except Unsolvable as error:
        if bounds or re.search("tensorflow|cuda-version|cudatoolkit|cudnn", error.evidence):
            raise Unsolvable(error.summary, error.evidence) from error
        blames_python = error.blames_python
        raise CondaConflict(error.summary, error.evidence, blames_python=blames_python) from error
    return _with_optional_programs(request, solved, attempt)


def _with_optional_programs(
    request: JointRequest,
    solved: dict[str, Solved],
    attempt: Callable[[Collection[str], Collection[str]], dict[str, Solved]],
) -> dict[str, Solved]:
    """Adds those of the image's everyday programs that fit. Only libraries may move for them."""
    asked = {line.name for line in request.applicable.conda}
    fixed = [
        f"{name} =={entry.package.version}"
        for name, entry in solved.items()
        if entry.is_python_package or name in asked
    ]
    programs = [name for name in request.pins.optional if request.stack.version(name)]
    with suppress(Unsolvable):
        return attempt(fixed, programs)
    fitting: list[str] = []
    for name in programs:
        with suppress(Unsolvable):
            solved = attempt(fixed, [*fitting, name])
            fitting.append(name)
    return solved
