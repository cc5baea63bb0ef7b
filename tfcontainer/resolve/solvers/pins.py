"""Resolves a stack's pins, or Apptainer's, into their lock."""

from dataclasses import replace

from tfcontainer.host import paths
from tfcontainer.packages import conda, tools
from tfcontainer.packages.lock import Lock, Pins, Platform
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve.solvers import pypi


def resolve(pins: Pins) -> Lock:
    """Solves conda's pins, and then pip's beside what conda has given."""
    lock = _with_tools(Lock(pins.digest, conda.resolve(pins.conda, pins.arch)), pins)
    if not pins.pypi:
        return lock
    # conda has compiled builds of some packages that the index has only as source.
    small = [p for p in lock.without_tools().conda if not p.name.startswith(("sysroot_", "cud"))]
    provided = tools.python_distributions(small)
    with tools.python_for(lock) as python, paths.temporary_with_locks("resolve") as folder:
        request = pypi.ResolveRequest(
            python=str(lock.version("python")),
            requirements=pins.pypi,
            exclude=pins.exclude,
            provided=provided,
            source=pins.source,
        )
        resolver = pypi.PypiResolver(
            folder, Platform(pins.arch), UserRequirements(), lambda version: python
        )
        return replace(lock, pypi=resolver.resolve(request))


def _with_tools(lock: Lock, pins: Pins) -> Lock:
    """Adds the pins' tools. They are solved after the rest, so that they hold nothing back."""
    if not pins.tools:
        return lock
    locked = {package.name for package in lock.conda}
    fixed = [conda.exact_spec(package) for package in lock.conda]
    solved = conda.CondaSolver().solve(pins.tools, Platform(pins.arch, 17), constraints=fixed)
    added = {name: solved[name].package for name in sorted(solved) if name not in locked}
    return replace(lock.updated(Lock("", tuple(added.values()))), tools=tuple(added))
