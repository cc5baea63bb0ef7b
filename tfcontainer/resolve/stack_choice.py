"""Chooses the stack for a project, or takes the one that the user named, and says why."""

from collections.abc import Sequence
from dataclasses import replace

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.packages import core
from tfcontainer.packages.lock import Lock
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve import conflict_report, locks, stack
from tfcontainer.resolve.conflict_report import quote
from tfcontainer.resolve.solvers import exports, joint
from tfcontainer.resolve.solvers.applicable import CoreRequirement, applicable_to
from tfcontainer.resolve.stack import Stack
from tfcontainer.resolve.stack_search import PYTHONS, Search, Solution, own_python, release


def choose(
    requirements: UserRequirements, named: Stack | None, solvers: joint.Solvers, earlier: Lock
) -> tuple[Solution, list[str]]:
    """Returns the stack with its lock, and notes for the user. Raises an Error on a conflict."""
    requirements = _with_usable_python(requirements, solvers.platform.arch)
    search = Search(requirements, solvers, earlier)
    wants_cpu = named is not None and named.name.endswith(stack.CPU)
    shipped = _shipped_stacks(solvers.platform.arch, cpu=wants_cpu)
    if not (named and named.is_users_own and locks.current(named).version("tf-nightly")):
        _refuse_nightly(search, shipped[0])
    if not (named and named.is_users_own):
        _require_known_release(search, shipped)
    # A project's CUDA is a strong hint, but TensorFlow's release decides which CUDA works.
    shipped.sort(key=lambda candidate: bool(_unmet_cuda(search, candidate)))
    if named and (unmet := _unmet_cuda(search, named)):
        raise _cuda_mismatch(search, named, unmet[0], shipped)
    stacks = [named] if named else shipped
    kept = None if named else _on_earlier_stack(search, shipped)
    search, solution = kept or _run(search, stacks)
    if not solution:
        others = shipped if named and not named.is_users_own else []
        raise conflict_report.explain(search, stacks, others)
    notes = []
    if kept and solution.stack.name != earlier.stack:
        notes.append(
            f"Moved to stack {solution.stack.name}, the GPU form of the lock's release. "
            f"--stack {earlier.stack} keeps the CPU's."
        )
    elif kept:
        notes.append(f"Kept stack {solution.stack.name}, as in the lock. Delete that to upgrade.")
    elif not named:
        reason = _reason_for_choice(search, solution, shipped)
        notes.append(f"Chose stack {solution.stack.name}: {reason}.")
    if search.unavailable is not None:
        notes += exports.notes(search.requirements.conda, search.unavailable, solution.lock)
    for requirement in _unmet_cuda(search, solution.stack):
        has = f"{core.TITLES[requirement.role]} {core.versions(solution.lock)[requirement.role]}"
        notes.append(f"{quote(requirement.line)} is not followed: this TensorFlow needs {has}.")
    if any(package.name == "pytorch" for package in solution.lock.conda):
        notes.append(_cpu_torch_note(solution, is_named=bool(named)))
    return solution, notes


def _run(search: Search, stacks: Sequence[Stack]) -> tuple[Search, Solution | None]:
    """Searches the stacks; and again without a conda export's pins, if those fit none."""
    solution = search.run(stacks)
    exported = [line.name for line in search.requirements.conda if line.exported_version]
    if solution or not exported:
        return search, solution
    first = next((candidate for candidate in stacks if any(search.pythons(candidate))), stacks[0])
    python = next(search.pythons(first), own_python(first))
    available = {package.name for package in locks.current(first).pypi}
    available |= search.solvers.on_channels(exported, python)
    requirements, unavailable = exports.loosened(search.requirements, available)
    search = Search(requirements, search.solvers, search.earlier, unavailable=unavailable)
    return search, search.run(stacks)


def _on_earlier_stack(search: Search, shipped: Sequence[Stack]) -> tuple[Search, Solution] | None:
    """Resolves on the release that the last lock had, unless the project now needs another."""
    name = search.earlier.stack.removesuffix(stack.CPU)
    earlier = next((candidate for candidate in shipped if candidate.name == name), None)
    if not earlier:
        return None
    if _unmet_cuda(search, earlier) and not _unmet_cuda(search, shipped[0]):
        return None
    search, solution = _run(Search(search.requirements, search.solvers, search.earlier), [earlier])
    if not solution:
        return None
    # Another stack may give torch the GPU.
    had_cpu_torch = search.earlier.stack == name and search.earlier.version("pytorch")
    return (search, solution) if had_cpu_torch or not solution.torch_moved_to_cpu else None


def _cpu_torch_note(solution: Solution, *, is_named: bool) -> str:
    what = "torch is conda-forge's CPU build"
    if not solution.stack.gpu:
        return f"{what}, as this stack has no CUDA."
    if not solution.torch_moved_to_cpu:
        return f"{what}. For one that uses the GPU, list torch among pip's packages instead."
    how = "leave out --stack, or " if is_named else ""
    return (
        f"{what}: no release that you allow shares this TensorFlow's CUDA libraries. For one that "
        f"uses the GPU, {how}loosen the versions of torch and TensorFlow."
    )


def _shipped_stacks(arch: str, *, cpu: bool) -> list[Stack]:
    """Returns tfcontainer's own stacks for this architecture, the newest first."""
    for_arch = [name for name in stack.releases() if arch in stack.find(name).arches]
    return [stack.find(name + stack.CPU if cpu else name, arch) for name in for_arch]


def _with_usable_python(requirements: UserRequirements, arch: str) -> UserRequirements:
    """Replaces a requirement for Python 3.5 or 3.6 with 3.7, which runs nearly all such code."""
    conda = requirements.conda
    for requirement in applicable_to(requirements, PYTHONS[-1], arch).about("python"):
        if any(map(requirement.allows, PYTHONS)):
            continue
        if requirement.allows("3.6") or requirement.allows("3.5"):
            oldest = PYTHONS[-1]
            progress.note(f"{quote(requirement.line)}: {oldest} is used, the oldest for images.")
            usable = replace(requirement.line, text=f"python {oldest}.*")
            conda = [usable if line == requirement.line else line for line in conda]
    return replace(requirements, conda=conda)


def _refuse_nightly(search: Search, newest: Stack) -> None:
    """Raises an Error if the project lists tf-nightly. That stack is never chosen unasked."""
    for line in search.applicable(newest).pypi:
        if line.name.startswith("tf-nightly"):
            raise Error(
                f"{line.place} asks for a nightly TensorFlow, and no such stack was named.",
                fix="build with --stack nightly; or ask for a release, such as tensorflow==2.20.0.",
            )


def _require_known_release(search: Search, shipped: Sequence[Stack]) -> None:
    """Raises an Error if the project asks for a TensorFlow that no stack has."""
    oldest, newest = release(shipped[-1]), release(shipped[0])
    for requirement in search.applicable(shipped[-1]).about("tensorflow"):
        if not any(requirement.allows(release(candidate)) for candidate in shipped):
            fix = f"ask for a release from {oldest} to {newest}."
            if oldest == "1.15" and any(requirement.allows(f"1.{minor}") for minor in range(15)):
                fix = "ask for 1.15, which runs most code written for earlier releases of 1.x."
            summary = f"{quote(requirement.line)} asks for a TensorFlow that no stack has."
            raise Error(summary, fix=fix)


def _unmet_cuda(search: Search, candidate: Stack) -> list[CoreRequirement]:
    """Returns the lines that ask for another major version of CUDA or cuDNN than the stack's."""
    if not candidate.gpu:
        return []
    applicable = search.applicable(candidate)
    asked = [*applicable.about("cuda"), *applicable.about("cudnn")]
    versions = locks.versions(candidate) if asked else {}
    return [
        requirement
        for requirement in asked
        if requirement.role in versions
        and not requirement.allows(core.series(versions[requirement.role], 1))
    ]


def _cuda_mismatch(
    search: Search, named: Stack, requirement: CoreRequirement, shipped: Sequence[Stack]
) -> Error:
    has = f"{core.TITLES[requirement.role]} {locks.versions(named)[requirement.role]}"
    fitting = (s for s in shipped if not _unmet_cuda(search, s) and any(search.pythons(s)))
    fix = "drop or loosen that requirement."
    if other := next(fitting, None):
        fix = f"build with --stack {other.name}; or {fix}"
    return Error(f"{quote(requirement.line)} cannot be met: the stack has {has}.", fix=fix)


def _reason_for_choice(search: Search, solution: Solution, shipped: Sequence[Stack]) -> str:
    """Returns why this stack was chosen, which is what rules out the next newer one."""
    names = [name for name in stack.names() if name in {candidate.name for candidate in shipped}]
    position = names.index(solution.stack.name)
    if position == 0:
        return "the newest, and your packages allow it"
    newer = next(candidate for candidate in shipped if candidate.name == names[position - 1])
    python = core.series(core.versions(solution.lock)["python"])
    applicable = search.applicable(newer, python)
    limits = [each for each in applicable.about("tensorflow") if not each.allows(release(newer))]
    if not limits and not _unmet_cuda(search, solution.stack):
        limits = _unmet_cuda(search, newer)
    lines = [requirement.line for requirement in limits]
    if not lines and (error := search.conflict_on(newer, next(search.pythons(newer), python))):
        has_gpu_torch = search.saw_cuda_torch and not solution.torch_moved_to_cpu
        if has_gpu_torch and error.mentions("torch"):
            return "the newest whose CUDA libraries a torch that you allow can share"
        lines = conflict_report.involved(applicable, error)
    if not lines:
        return "the newest that the present releases of your packages work with"
    return f"the newest that is allowed by {', '.join(map(quote, lines[:3]))}"
