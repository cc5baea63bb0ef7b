"""Reads the user's files, and reuses or makes the lock that is kept beside the image."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.host.wording import first_few
from tfcontainer.packages import addresses, ptxas
from tfcontainer.packages.lock import UNKNOWN_VERSION, Lock, Platform
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve import lock_changes, locks, readers, saved_lock
from tfcontainer.resolve.code.needs import CodeNeeds
from tfcontainer.resolve.inputs import Inputs
from tfcontainer.resolve.saved_lock import SavedLock
from tfcontainer.resolve.stack import Stack, is_file_name

_NAMES_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Resolution:
    stack: Stack
    """Its `gpu` lists only the generations that `lock`'s cuDNN runs on."""
    lock: Lock
    """Every package of the image."""
    added: set[str]
    """Those that the stack's own lock lacks or has in another version: conda:NAME or pypi:NAME."""
    requirements: UserRequirements
    needs: CodeNeeds = field(default_factory=CodeNeeds)
    """What the project's code imports and uses, for verification to try."""
    warnings: tuple[str, ...] = ()
    """What was guessed, left out or not carried over. They have been printed."""
    tf1_compat: bool = False
    to_save: SavedLock | None = None
    """None for the stack alone, which has a lock of its own."""
    on_disk: SavedLock | None = None
    """What that file has now."""

    @property
    def lock_path(self) -> Path | None:
        return self.to_save.path if self.to_save else None

    def save(self) -> None:
        """Writes the lock beside the image, unless the file has it already."""
        saved = self.to_save
        if not (saved and saved.lock.stack):  # a lock of additions alone stays as it is
            return
        if saved.lock != self.lock:  # by a sound ptxas, or by versions that only a build tells
            saved = replace(saved, lock=self.lock, checksum=saved_lock.checksum(self.lock))
        if saved != self.on_disk:
            saved.write()


def of_stack(chosen: Stack) -> Resolution:
    """Returns the stack with none of the user's packages."""
    lock = replace(locks.current(chosen), stack=chosen.name)
    return _resolution(chosen, lock, UserRequirements())


def resolve(
    inputs: Inputs, output: Path, *, glibc: int, always_lock: bool = False, force: bool = False
) -> Resolution:
    """Returns the saved lock if the user's files have not changed, and otherwise resolves them.

    The lock is kept beside `output`; for a stack alone, only with `always_lock`. `glibc` is the
    minor version of the image's glibc. `force` lets the new lock drop what the saved one has.
    """
    requirements = _read(inputs)
    path, earlier = saved_lock.path_for(inputs, output), saved_lock.find(inputs, output)
    has_own_lock = earlier.path == path
    if not (requirements or always_lock or has_own_lock or inputs.tf1_compat):
        return of_stack(inputs.stack_or_default)
    locks.require_own(path)

    remembered = inputs.normalised() if inputs.is_repeatable else None
    if reused := saved_lock.reusable(inputs, requirements, glibc, earlier):
        chosen, lock = reused
        saved = replace(earlier, inputs=remembered, path=path)
    else:
        chosen, lock = _resolve_anew(inputs, requirements, glibc, earlier)
        saved = SavedLock(lock, remembered, saved_lock.checksum(lock), path)
        lock_changes.note_version_changes(earlier.lock, lock, f"the versions in {earlier.path}")
    if has_own_lock:
        dropped = lock_changes.dropped(earlier.lock, chosen, lock)
        _require_nothing_lost(inputs.normalised(), requirements, earlier, dropped, force=force)
    elif earlier.inputs and _left_out(earlier.inputs, inputs.normalised(), requirements):
        progress.note(f"The other files of {earlier.path} are not read: {earlier.inputs.options()}")
    resolution = _resolution(chosen, lock, requirements)
    on_disk = earlier if has_own_lock else None
    return replace(resolution, tf1_compat=inputs.tf1_compat, to_save=saved, on_disk=on_disk)


def _read(inputs: Inputs, *, quiet: bool = False) -> UserRequirements:
    return readers.read(
        inputs.requirements,
        Path(inputs.environment) if inputs.environment else None,
        project=Path(inputs.project) if inputs.project else None,
        extras=inputs.extras,
        groups=inputs.groups,
        install_project=inputs.install_project,
        quiet=quiet,
    )


def _resolution(chosen: Stack, lock: Lock, requirements: UserRequirements) -> Resolution:
    # A lock that was resolved anew has a sound ptxas already, but a stored one may not.
    wheels = ptxas.with_sound_ptxas(lock.pypi)
    if wheels != lock.pypi or ptxas.overrules(requirements.pypi, wheels):
        progress.note(ptxas.NOTE)
    lock = replace(lock, pypi=wheels)
    base = locks.current(chosen)
    for note in lock_changes.limitations(chosen, base, lock):
        progress.note(note)
    added = lock.added_to(base)
    return Resolution(
        stack=lock_changes.with_supported_gpus(chosen, base, lock),
        lock=lock,
        added={f"conda:{p.name}" for p in added.conda} | {f"pypi:{p.name}" for p in added.pypi},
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
    for note in notes:
        progress.note(note)
    base = locks.current(solution.stack)
    lock_changes.note_version_changes(base, solution.lock, "the stack's versions")
    # Only a build tells a local folder's version, so the last build's stands until the next.
    built = {(p.name, p.origin): p for p in earlier.lock.pypi if not p.sha256}
    pypi = tuple(
        built.get((p.name, p.origin), p) if p.version == UNKNOWN_VERSION else p
        for p in solution.lock.pypi
    )
    return solution.stack, replace(solution.lock, pins=pins, pypi=pypi, stack=solution.stack.name)


def _require_nothing_lost(
    given: Inputs,
    requirements: UserRequirements,
    earlier: SavedLock,
    dropped: list[str],
    *,
    force: bool,
) -> None:
    """Says what the new lock drops. Fails if that is because the lock's own files are not named."""
    before = earlier.inputs
    left_out = _left_out(before, given, requirements) if before else None
    what = first_few(dropped or left_out or [], _NAMES_SHOWN)
    if not what:
        return
    old_stack_file = before.stack if before and is_file_name(before.stack) else given.stack
    is_from_an_edit = left_out == [] and old_stack_file == given.stack
    if force or is_from_an_edit:
        progress.note(f"Dropping from {earlier.path}: {what}.")
        return
    evidence = "It does not say which files it was made from."
    keep = "name its files with --project, -r or --environment."
    if before:
        evidence = f"It was made with: {before.options()}"
        both = replace(given.added_to(before), stack=old_stack_file or before.stack)
        if both.covers(before):  # two projects cannot both be named
            keep = f"build with: {both.options()}"
    kind = "packages" if dropped else "settings"
    raise Error(
        f"this build would drop {kind} from {earlier.path}: {what}.",
        evidence=evidence,
        fix=f"to drop them, add --force. To keep them, {keep}",
    )


def _left_out(earlier: Inputs, given: Inputs, requirements: UserRequirements) -> list[str] | None:
    """Returns what the earlier files ask for now and the given ones do not. None if not known."""
    if given.covers(earlier):
        return []
    try:
        asked = _read(earlier.without_missing_files(), quiet=True)
    except Error:
        return None

    def lines(of: UserRequirements) -> list[str]:
        return [*of.pip_texts, *(line.text for line in of.conda), *of.options, *of.channels]

    kept = set(lines(requirements))
    left_out = [addresses.public(line) for line in lines(asked) if line not in kept]
    for name, value in asked.variables.items():
        if requirements.variables.get(name) != value:
            left_out.append(f"the variable {name}")
    return left_out
