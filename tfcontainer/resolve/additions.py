"""Adds what the code needs to what the project's files ask for. Any of it may be dropped."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from tfcontainer.packages import core
from tfcontainer.packages.lock import Lock
from tfcontainer.packages.user_requirements import UserRequirement, UserRequirements
from tfcontainer.resolve.code import hints, import_names
from tfcontainer.resolve.code.fit import bound_of
from tfcontainer.resolve.code.needs import Use
from tfcontainer.resolve.code.project import Program, Project, modules_of
from tfcontainer.resolve.solvers.applicable import locked_versions
from tfcontainer.resolve.stack import Stack
from tfcontainer.resolve.stack_ranking import Fit, Ranking
from tfcontainer.resolve.stack_search import PYTHONS, Search, Solution

# Each brings gigabytes, which a repository's comparison with another framework is not worth.
_OTHER_FRAMEWORKS = re.compile(
    r"(py)?torch.*|timm|ultralytics|sentence-transformers|diffusers|stable-baselines3"
    r"|jax(lib)?|flax|optax|chex|dm-haiku|pyspark"
)
_ON_TENSORFLOW = re.compile(r"(tensorflow|tf)-.*")


@dataclass(frozen=True)
class Addition:
    line: UserRequirement
    is_constraint: bool = False
    """Whether it only limits a package's version, and does not ask for the package."""
    may_move_stack: bool = False


def add(
    found: tuple[Search, Solution],
    project: Project,
    ranking: Ranking,
    stacks: Sequence[Stack],
    *,
    holds: bool,
) -> tuple[Search, Solution]:
    """Adds the code's bounds and packages. If the last lock `holds`, none of its versions moves."""
    search, solution = found
    chosen, fit = solution.stack, ranking.fit(solution.stack)
    programs = ranking.provided_for(chosen)
    listed = [name for _, name, _ in search.applicable(chosen).versions]
    listed += [package.name for package in solution.lock.pypi if package.origin]
    packages = missing_packages(project, programs, solution.lock, listed)
    if holds:
        limits = _holding(search.earlier, solution.lock)
        held = replace(search, requirements=_extended(search.requirements, limits))
        if not search.earlier.version("keras"):
            keras = [each for each in _of_stack(project, fit) if not each.is_constraint]
            packages = keras + packages
        return _as_many_as_fit(_settled((held, solution)), packages, [chosen])
    wanted = [*_bounds(project, programs), *packages]
    everything = [*_of_stack(project, fit), *wanted]
    if not everything:
        return found
    if with_all := _attempt(_settled(found)[0], everything, [chosen]):
        return with_all
    as_good = [each for each in stacks if set(ranking.fit(each).served) >= set(fit.served)]
    found = _as_many_as_fit(found, [a for a in wanted if a.may_move_stack], as_good)
    chosen = found[1].stack
    rest = _of_stack(project, ranking.fit(chosen))
    rest += [each for each in wanted if not each.may_move_stack]
    rest.sort(key=lambda each: each.is_constraint)  # a package matters more than a README's Python
    return _as_many_as_fit(_settled(found), rest, [chosen])


def package_for(use: Use, project: Project) -> str | None:
    """Returns the package for an import: one that the author says to install, or the table's."""
    known = import_names.packages_for(use.name)
    for hint in project.hints:
        if hint.is_for_pip and not core.role(hint.package):
            if import_names.provider(use.name, [hint.package]):
                return hint.package
            if not known and import_names.is_named_after(hint.package, use.name):
                return hint.package
    return known[0] if known else None


def is_given(use: Use, installed: Collection[str], listed: Collection[str]) -> bool:
    """Whether an installed package gives the module. `listed` are those of the user's files."""
    if use.package == "tensorflow" or import_names.provider(use.name, installed):
        return True
    is_known = import_names.packages_for(use.name)
    return not is_known and any(import_names.is_named_after(name, use.name) for name in listed)


def missing_packages(
    project: Project, served: Sequence[Program], lock: Lock, listed: Collection[str]
) -> list[Addition]:
    """Returns the packages that the code imports and the lock lacks, the most needed first."""
    installed = locked_versions(lock)
    listed = [name for name in listed if name in installed]
    main = modules_of(program for program in project.main_programs if program in served)
    is_main = set(main)
    found: dict[str, Addition] = {}
    seen = set()
    for module in dict.fromkeys([*main, *project.modules, *project.unimported]):
        for use in module.imports:
            if use.is_guarded or use.name in seen:
                continue
            seen.add(use.name)
            package = None if is_given(use, installed, listed) else package_for(use, project)
            if not package or package in installed or package in found:
                continue
            is_on_tensorflow = bool(_ON_TENSORFLOW.fullmatch(package))
            if module in is_main or not (is_on_tensorflow or _OTHER_FRAMEWORKS.fullmatch(package)):
                line = UserRequirement(package, package, use.place)
                found[package] = Addition(line, may_move_stack=is_on_tensorflow)
    return list(found.values())


def _bounds(project: Project, served: Sequence[Program]) -> list[Addition]:
    """Returns the limits on NumPy, Python and others that the served programs' names set."""
    programs = [p for p in (*project.main_programs, *project.programs) if p in served]
    found: dict[object, Addition] = {}
    for module in modules_of(programs):
        for use in module.names:
            if not use.is_guarded and (bound := bound_of(use)) and bound not in found:
                text = f"{bound.package}{' ' * (bound.package == 'python')}{bound.versions}"
                line = UserRequirement(bound.package, text, f"{use} in {use.place}")
                found[bound] = Addition(line, is_constraint=True, may_move_stack=True)
    return list(found.values())


def _of_stack(project: Project, fit: Fit) -> list[Addition]:
    """Returns the Keras that suits the code, where TensorFlow has none, and the README's Python."""
    found = []
    imports = (use for module in project.modules for use in module.imports)
    keras = next((use for use in imports if use.package == "keras"), None)
    if keras and fit.target.keras:
        found.append(Addition(UserRequirement("keras", f"keras=={fit.target.keras}", keras.place)))
    hint = hints.by_package(project.hints, ["python"]).get("python")
    if hint and core.series(hint.version) in PYTHONS and not fit.target.tf1_compat:
        line = UserRequirement("python", f"python {core.series(hint.version)}.*", hint.place)
        found.append(Addition(line, is_constraint=True))
    return found


def _holding(earlier: Lock, lock: Lock) -> list[Addition]:
    """Returns limits that keep the earlier lock's versions, except those that `lock` has moved."""
    python = core.series(lock.version("python") or "")
    lines = [UserRequirement("python", f"python {python}.*", "the lock")]
    for package in earlier.pypi:
        is_kept = lock.version(package.name) in (None, package.version)
        if is_kept and not (package.origin or core.is_protected(package.name)):
            text = f"{package.name}=={package.version}"
            lines.append(UserRequirement(package.name, text, "the lock"))
    return [Addition(line, is_constraint=True) for line in lines]


def _extended(requirements: UserRequirements, additions: Iterable[Addition]) -> UserRequirements:
    pypi, constraints = list(requirements.pypi), list(requirements.constraints)
    conda = list(requirements.conda)
    for addition in additions:
        if addition.line.name == "python":
            conda.append(addition.line)
        else:
            (constraints if addition.is_constraint else pypi).append(addition.line)
    return replace(requirements, pypi=pypi, constraints=constraints, conda=conda)


def _attempt(
    search: Search, additions: Sequence[Addition], stacks: Sequence[Stack]
) -> tuple[Search, Solution] | None:
    """Resolves with all of the additions, or returns None."""
    search = replace(search, requirements=_extended(search.requirements, additions))
    solution = search.run(stacks)
    return (search, solution) if solution else None


def _as_many_as_fit(
    found: tuple[Search, Solution], additions: Sequence[Addition], stacks: Sequence[Stack]
) -> tuple[Search, Solution]:
    """Resolves with the additions that fit. Where two conflict, the earlier is kept."""
    if not additions:
        return found
    if with_all := _attempt(found[0], additions, stacks):
        return with_all
    if len(additions) == 1:
        return found
    half = len(additions) // 2
    found = _as_many_as_fit(found, additions[:half], stacks)
    return _as_many_as_fit(found, additions[half:], stacks)


def _settled(found: tuple[Search, Solution]) -> tuple[Search, Solution]:
    """Fixes TensorFlow's patch, or a package could pull in an earlier one with looser ranges."""
    search, solution = found
    return replace(search, tensorflow=core.versions(solution.lock)["tensorflow"]), solution
