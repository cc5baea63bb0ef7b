"""Says which packages differ between two locks."""

from dataclasses import dataclass

from tfcontainer.packages.lock import Lock, Package


@dataclass(frozen=True)
class Change:
    source: str
    """conda or pypi."""
    name: str
    before: Package | None
    after: Package | None

    def __str__(self) -> str:
        if not self.before:
            assert self.after
            return f"+ {self.name} {self.after.version}"
        if not self.after:
            return f"- {self.name} {self.before.version}"
        if self.before.version == self.after.version:
            return f"~ {self.name} {self.before.version}, from another file"
        return f"~ {self.name} {self.before.version} -> {self.after.version}"


def changes(before: Lock, after: Lock) -> list[Change]:
    found = []
    for source, old, new in (
        ("conda", before.conda, after.conda),
        ("pypi", before.pypi, after.pypi),
    ):
        old_by_name = {package.name: package for package in old}
        new_by_name = {package.name: package for package in new}
        for name in sorted(old_by_name | new_by_name):
            if old_by_name.get(name) != new_by_name.get(name):
                found.append(Change(source, name, old_by_name.get(name), new_by_name.get(name)))
    return found
