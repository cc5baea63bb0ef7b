"""The lock that is kept beside an image: where it is, and what its file holds."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.host import progress, tomlfile
from tfcontainer.packages.lock import RENEW, Lock, digest
from tfcontainer.resolve import locks
from tfcontainer.resolve.inputs import Inputs

_DEFAULT = "tf.lock"


@dataclass(frozen=True)
class SavedLock:
    lock: Lock = field(default_factory=lambda: Lock(""))
    inputs: Inputs | None = None
    """None in a lock of an earlier release."""
    checksum: str = ""
    """Of the lock as it was resolved. Empty in a lock of an earlier release."""
    path: Path | None = field(default=None, compare=False)
    """None stands for no lock at all."""

    @classmethod
    def read(cls, path: Path) -> "SavedLock":
        table = tomlfile.read(path, fix=RENEW)
        lock, inputs = Lock.parse(table, path), table.get("inputs")
        return cls(
            lock,
            Inputs.parse(inputs, path) if isinstance(inputs, dict) else None,
            str(table.get("checksum", "")),
            path,
        )

    def write(self) -> None:
        assert self.path
        parts = [self.lock.text()]
        if self.checksum:
            parts.append(f'checksum = "{self.checksum}"\n')
        if self.inputs:
            parts.append(self.inputs.text(self.path))
        locks.write(self.path, "\n".join(parts))


def checksum(lock: Lock) -> str:
    return digest(lock.text())


def path_for(inputs: Inputs, output: Path) -> Path:
    """Returns where the image's lock goes: tf.lock for tf.sif.

    For mine.sif it is mine.sif.lock, if mine.lock belongs to the stack file mine.toml.
    """
    named = inputs.named_stack
    has_suffix = output.suffix in (".sif", ".sandbox", ".docker")
    path = output.parent / f"{output.stem if has_suffix else output.name}.lock"
    belongs_to_a_stack = named and named.lock_path.resolve() == path.resolve()
    if not belongs_to_a_stack and path.with_suffix(".toml").is_file() and locks.is_own(path):
        other = Lock.read(path)
        belongs_to_a_stack = bool(other.version("python")) and not other.stack
    if not belongs_to_a_stack:
        return path
    return path.with_suffix(f"{output.suffix}.lock" if has_suffix else ".image.lock")


def find(inputs: Inputs, output: Path) -> SavedLock:
    """Returns the output's own lock, or else the project's, or else an empty one."""
    if locks.is_own(own := path_for(inputs, output)):
        return SavedLock.read(own)
    is_elsewhere = output.parent.resolve() != Path.cwd()
    if inputs.stack and is_elsewhere and not inputs.has_files:
        return SavedLock()  # the stack alone is wanted, as for a module
    in_project = Path(inputs.project, _DEFAULT)
    if locks.is_own(in_project) and (saved := SavedLock.read(in_project)).lock.stack:
        return saved
    return SavedLock()


def completed(given: Inputs, output: Path) -> Inputs:
    """Returns the given inputs. If they name no files, adds those that the lock remembers."""
    if given.has_files:
        return given
    saved = find(given, output)
    if not saved.inputs:
        return given
    inputs = given.added_to(saved.inputs).normalised()
    if inputs == given.normalised():
        return given
    progress.note(f"Building as {saved.path} was asked for: {inputs.options()}")
    return replace(inputs, base=given.base or inputs.base)
