"""Reads the user's files, and reuses or makes the lock that is kept beside the image."""

from dataclasses import dataclass, replace
from pathlib import Path

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.host.wording import first_few
from tfcontainer.packages import ptxas
from tfcontainer.packages.lock import Lock, Platform
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve import lock_changes, locks, readers, saved_lock
from tfcontainer.resolve.inputs import Inputs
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

    def save(self) -> None:
        """Writes the lock beside the image, with the versions that builds from source gave."""
        if self.unsaved:
            checksum = saved_lock.checksum(self.lock) if self.unsaved.checksum else ""
            replace(self.unsaved, lock=self.lock, checksum=checksum).write()


def of_stack(chosen: Stack) -> Resolution:
    """Returns the stack with none of the user's packages."""
    return _resolution(
        chosen, replace(locks.current(chosen), stack=chosen.name), UserRequirements()
    )


def resolve(
    inputs: Inputs, output: Path, *, glibc: int, always_lock: bool = False, force: bool = False
) -> Resolution:
    """Returns the saved lock if the user's files have not changed, and otherwise resolves them.

    The lock is kept beside `output`; for a stack alone, only with `always_lock`. `glibc` is the
    minor version of the image's glibc. `force` lets the new lock drop packages of the saved one.
    """
    requirements = readers.read(
        inputs.requirements,
        Path(inputs.environment) if inputs.environment else None,
        project=Path(inputs.project) if inputs.project else None,
        extras=inputs.extras,
        groups=inputs.groups,
        install_project=inputs.install_project,
    )
    path, earlier = saved_lock.path_for(inputs, output), saved_lock.find(inputs, output)
    has_own_lock = earlier.path == path
    if not (requirements or always_lock or has_own_lock):
        return of_stack(inputs.stack_or_default)
    locks.require_own(path)

    if reused := saved_lock.reusable(inputs, requirements, glibc, earlier):
        chosen, lock = reused
        saved = earlier
        if earlier.lock.stack:  # a lock of additions alone stays as it is
            saved = replace(earlier, inputs=inputs.normalised(), path=path)
    else:
        chosen, lock = _resolve_anew(inputs, requirements, glibc, earlier)
        saved = SavedLock(lock, inputs.normalised(), saved_lock.checksum(lock), path)
        _report_changes(earlier, saved, chosen, force=force)
    resolution = _resolution(chosen, lock, requirements)
    if saved.lock.stack and resolution.lock != lock:  # it has gained a sound ptxas
        saved = replace(saved, lock=resolution.lock, checksum=saved_lock.checksum(resolution.lock))
    is_saved = has_own_lock and saved == earlier
    return replace(resolution, lock_path=path, unsaved=None if is_saved else saved)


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
    inputs: Inputs, requirements: UserRequirements, glibc: int, earlier: SavedLock
) -> tuple[Stack, Lock]:
    named, arch = inputs.named_stack, inputs.architecture
    pins = saved_lock.request_digest(requirements, named, arch, glibc)
    if not requirements:
        chosen = inputs.stack_or_default
        return chosen, replace(locks.current(chosen), pins=pins, stack=chosen.name)

    from tfcontainer.resolve import stack_choice  # slow to import
    from tfcontainer.resolve.solvers.joint import open_solvers

    stale = saved_lock.outdated(earlier.lock, requirements)
    kept = replace(earlier.lock, pypi=tuple(p for p in earlier.lock.pypi if p not in stale))
    with (
        progress.step("Resolving your packages"),
        open_solvers(requirements, Platform(arch, glibc)) as solvers,
    ):
        solution, notes = stack_choice.choose(requirements, named, solvers, kept)
    base = locks.current(solution.stack)
    for note in (
        *notes,
        *lock_changes.version_changes(base, solution.lock, "the stack's versions"),
    ):
        progress.note(note)
    return solution.stack, replace(solution.lock, pins=pins, stack=solution.stack.name)


def _report_changes(earlier: SavedLock, new: SavedLock, chosen: Stack, *, force: bool) -> None:
    """Says what the new lock moves and drops. Fails if it drops what no edit has taken out."""
    for note in lock_changes.version_changes(
        earlier.lock, new.lock, f"the versions in {earlier.path}"
    ):
        progress.note(note)
    base = lock_changes.stacks_lock(earlier.lock) or locks.current(chosen)
    dropped = first_few(lock_changes.dropped(earlier.lock, base, new.lock), _NAMES_SHOWN)
    if not dropped or earlier.path != new.path:
        return
    given = new.inputs or Inputs()
    if force or (earlier.inputs and given.covers(earlier.inputs)):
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
