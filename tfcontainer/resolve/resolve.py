"""Reads the user's files, and reuses or makes the lock that is kept beside the image."""

from dataclasses import dataclass, replace
from pathlib import Path

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.host.wording import first_few
from tfcontainer.packages import ptxas
from tfcontainer.packages.lock import Lock, Platform
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve import freshness, lock_changes, locks, readers, saved_lock, stack
from tfcontainer.resolve.inputs import Inputs
from tfcontainer.resolve.request import Request
from tfcontainer.resolve.saved_lock import SavedLock
from tfcontainer.resolve.stack import Stack

_NAMES_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Resolution:
    stack: Stack
    """Its `gpu` lists only the generations that `lock`'s cuDNN runs on."""
    lock: Lock
    """Every package of the image."""
    added: Lock
    """Those that the stack's own lock lacks, or has in another version."""
    requirements: UserRequirements
    lock_path: Path | None = None
    """None for the stack alone, which has a lock of its own."""
    unsaved: SavedLock | None = None
    """What to write there, unless the file has it already."""


def of_stack(chosen: Stack) -> Resolution:
    """Returns the stack with none of the user's packages."""
    return _resolution(
        chosen, replace(locks.current(chosen), stack=chosen.name), UserRequirements()
    )


def resolve(request: Request, glibc: int) -> Resolution:
    """Returns the saved lock if the user's files have not changed, and otherwise resolves them.

    `glibc` is the minor version of the image's glibc.
    """
    requirements = readers.read(
        request.requirements,
        request.environment,
        project=request.project,
        extras=request.extras,
        groups=request.groups,
        install_project=request.install_project,
    )
    path, earlier = saved_lock.path_for(request), saved_lock.find(request)
    has_own_lock = earlier.path == path
    if not (requirements or request.lock_only or has_own_lock):
        return of_stack(request.stack or stack.find(stack.DEFAULT, request.arch))
    locks.require_own(path)

    if reused := freshness.reusable(request, requirements, glibc, earlier):
        chosen, lock = reused
        # A lock of additions alone stays as it is.
        saved = (
            replace(earlier, inputs=Inputs.of(request), path=path)
            if earlier.lock.stack
            else earlier
        )
    else:
        chosen, lock = _resolve_anew(request, requirements, glibc, earlier)
        saved = SavedLock(lock, Inputs.of(request), saved_lock.checksum(lock), path)
        _tell_changes(request, earlier, saved, chosen)
    resolution = _resolution(chosen, lock, requirements)
    if saved.lock.stack and resolution.lock != lock:  # it has gained a sound ptxas
        saved = replace(saved, lock=resolution.lock, checksum=saved_lock.checksum(resolution.lock))
    is_saved = has_own_lock and saved == earlier
    return replace(resolution, lock_path=path, unsaved=None if is_saved else saved)


def save(resolution: Resolution) -> None:
    """Writes the lock beside the image, with the versions that building from source has given."""
    if saved := resolution.unsaved:
        checksum = saved_lock.checksum(resolution.lock) if saved.checksum else ""
        replace(saved, lock=resolution.lock, checksum=checksum).write()


def _resolution(chosen: Stack, lock: Lock, requirements: UserRequirements) -> Resolution:
    # A lock that was resolved anew has a sound ptxas already, but a stored one may not.
    wheels = ptxas.with_sound_ptxas(lock.pypi)
    if wheels != lock.pypi or ptxas.overrules(requirements.pypi, wheels):
        progress.note(ptxas.NOTE)
    lock = replace(lock, pypi=wheels)
    base = locks.current(chosen)
    for note in lock_changes.limitations(chosen, base, lock):
        progress.note(note)
    return Resolution(
        stack=lock_changes.with_supported_gpus(chosen, base, lock),
        lock=lock,
        added=lock_changes.added(base, lock),
        requirements=requirements,
    )


def _resolve_anew(
    request: Request, requirements: UserRequirements, glibc: int, earlier: SavedLock
) -> tuple[Stack, Lock]:
    pins = freshness.request_digest(requirements, request.stack, request.arch, glibc)
    if not requirements:
        chosen = request.stack or stack.find(stack.DEFAULT, request.arch)
        return chosen, replace(locks.current(chosen), pins=pins, stack=chosen.name)

    from tfcontainer.resolve import stack_choice  # slow to import
    from tfcontainer.resolve.solvers.joint import open_solvers

    stale = freshness.outdated(earlier.lock, requirements)
    kept = replace(earlier.lock, pypi=tuple(p for p in earlier.lock.pypi if p not in stale))
    with (
        progress.step("Resolving your packages"),
        open_solvers(requirements, Platform(request.arch, glibc)) as solvers,
    ):
        solution, notes = stack_choice.choose(requirements, request.stack, solvers, kept)
    base = locks.current(solution.stack)
    for note in (
        *notes,
        *lock_changes.version_changes(base, solution.lock, "the stack's versions"),
    ):
        progress.note(note)
    return solution.stack, replace(solution.lock, pins=pins, stack=solution.stack.name)


def _tell_changes(request: Request, earlier: SavedLock, new: SavedLock, chosen: Stack) -> None:
    """Says what the new lock moves and drops. Fails if it drops what no edit has taken out."""
    for note in lock_changes.version_changes(
        earlier.lock, new.lock, f"the versions in {earlier.path}"
    ):
        progress.note(note)
    base = lock_changes.stacks_lock(earlier.lock) or locks.current(chosen)
    dropped = first_few(lock_changes.dropped(earlier.lock, base, new.lock), _NAMES_SHOWN)
    if not dropped or earlier.path != new.path:
        return
    given = Inputs.of(request)
    if request.force or (earlier.inputs and given.covers(earlier.inputs)):
        progress.note(f"Dropping from {earlier.path}: {dropped}.")
        return
    if earlier.inputs:
        evidence = f"It was made with: {earlier.inputs.options()}"
        keep = f"build with {given.added_to(earlier.inputs).options()}"
    else:
        evidence = "It does not say which files it was made from."
        keep = "name those files with --project, -r or --environment"
    raise Error(
        f"this build would drop packages from {earlier.path}: {dropped}.",
        evidence=evidence,
        fix=f"to keep them, {keep}. To drop them, add --force.",
    )
