"""The lock that is kept beside an image: where it is, and what its file holds."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from tfcontainer.host import progress, tomlfile
from tfcontainer.packages.lock import RENEW, Lock, digest
from tfcontainer.resolve import locks
from tfcontainer.resolve.inputs import Inputs
from tfcontainer.resolve.request import Request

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


def path_for(request: Request) -> Path:
    """Returns where the image's lock goes: tf.lock for tf.sif.

    For mine.sif it is mine.sif.lock, if mine.lock belongs to the stack file mine.toml.
    """
    output = request.output
    has_suffix = output.suffix in (".sif", ".sandbox", ".docker")
    path = output.parent / f"{output.stem if has_suffix else output.name}.lock"
    belongs_to_a_stack = request.stack and request.stack.lock_path.resolve() == path.resolve()
    if not belongs_to_a_stack and path.with_suffix(".toml").is_file() and locks.is_own(path):
        other = Lock.read(path)
        belongs_to_a_stack = bool(other.version("python")) and not other.stack
    if not belongs_to_a_stack:
        return path
    return path.with_suffix(f"{output.suffix}.lock" if has_suffix else ".image.lock")


def find(request: Request) -> SavedLock:
    """Returns the output's own lock, or else the project's, or else an empty one."""
    if locks.is_own(own := path_for(request)):
        return SavedLock.read(own)
    is_elsewhere = request.output.parent.resolve() != Path.cwd()
    if request.stack and is_elsewhere and not Inputs.of(request).has_files:
        return SavedLock()  # the stack alone is wanted, as for a module
    projects = (request.project or Path()) / _DEFAULT
    if locks.is_own(projects) and (saved := SavedLock.read(projects)).lock.stack:
        return saved
    return SavedLock()


def repeated(request: Request, *, arch_given: bool) -> Request:
    """Returns a request that names no files with the inputs that its lock remembers."""
    given = Inputs.of(request)
    if given.has_files:
        return request
    saved = find(request)
    if not saved.inputs:
        return request
    inputs = given.added_to(saved.inputs)
    if arch_given:
        inputs = replace(inputs, arch=given.arch)
    if inputs == given:
        return request
    progress.note(f"Building as {saved.path} was asked for: {inputs.options()}")
    return inputs.applied_to(request)
