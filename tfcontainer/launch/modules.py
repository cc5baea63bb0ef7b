"""Publishes an image as an environment module. It is in Tcl, which Lmod reads too."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfcontainer.host import bash, paths
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.launch import permissions
from tfcontainer.launch.job import Container
from tfcontainer.launch.script import wrapper
from tfcontainer.runtime import labels

NAME = "TensorFlow"
PROGRAMS = {
    **{name: name for name in ("python", "python3", "pip", "tensorboard", "saved_model_cli")},
    "tensorflow-check": "check",
}
_WORD = r"\w[\w.+-]*"
_HEADER = "#%Module1.0\n# Written by tfcontainer.\n"

_MODULEFILE = """\
module-whatis "Name: {name}"
module-whatis "Version: {version}"
module-whatis "Description: {name} {version}, in a container"

proc ModulesHelp {{}} {{
    puts stderr "Runs these in a container: {programs}."
    puts stderr "In a GPU job, tensorflow-check tests the GPU, or says why it cannot be used."
}}

conflict {name}
prepend-path PATH {{{wrappers}}}
"""


def write(
    container: Container, root: Path, version: str | None, programs: Sequence[str], *, force: bool
) -> tuple[Path, bool]:
    """Writes the modulefile and its wrappers.

    Returns the modulefile, and whether it replaces one that ran another image.
    """
    description = labels.read(container.image)
    gpu = not description.is_cpu_only
    if not (version or description.is_ours):
        raise UsageError(
            f"{container.image} does not say which TensorFlow it has.", fix="give --version."
        )
    version = version or description.own["tensorflow"] + ("" if gpu else "-cpu")
    root = root.absolute()
    modulefile = root / NAME / version
    _require_plain_names(root, [version, *programs])

    # Module systems skip a hidden folder.
    wrappers = root / ".wrappers" / f"{NAME}-{version}"
    for folder in (modulefile.parent, wrappers):
        permissions.require_writable(folder)
    chosen = PROGRAMS | {name: name for name in programs}
    in_lua = Path(f"{modulefile}.lua")  # Lmod would prefer it
    for path in (modulefile, in_lua, *(wrappers / name for name in chosen)):
        _require_replaceable(path, force=force)
    earlier, image = wrappers / "python", os.fsencode(f" {bash.quote(str(container.image))} ")
    replaces = _is_own(modulefile) and _is_own(earlier) and image not in earlier.read_bytes()
    for name, program in chosen.items():
        _publish(wrappers / name, wrapper.render(container, program, gpu=gpu), 0o755)
    for path in wrappers.iterdir():
        if path.name not in chosen and _is_own(path):
            path.unlink()
    fields = {"name": NAME, "version": version, "programs": ", ".join(chosen), "wrappers": wrappers}
    _publish(modulefile, _HEADER + _MODULEFILE.format(**fields), 0o644)
    in_lua.unlink(missing_ok=True)
    return modulefile, replaces


def unreadable(container: Container, modulefile: Path) -> list[Error]:
    """Returns an Error for each file that the module needs and other users cannot read."""
    needed = [container.image, modulefile]
    if container.fallback_runtime and not container.site.has_runtime:
        needed.append(container.fallback_runtime)
    return list(filter(None, map(permissions.closed_to_others, needed)))


def _require_plain_names(root: Path, words: Sequence[str]) -> None:
    """Refuses names that module systems cannot take."""
    for word in words:
        if not re.fullmatch(_WORD, word, re.ASCII):
            raise UsageError(
                f"{word!r} cannot name a version or a program.", fix="use letters, digits and ._+-"
            )
    # The path goes through Tcl, Lua and the user's shell. Lmod loses spaces and accents on the way.
    if mark := re.search(r"[^\w./+@=-]", str(root), re.ASCII):
        raise UsageError(
            f"--root cannot hold {mark[0]!r}, which module systems may misread.",
            fix="choose another folder.",
        )


def _require_replaceable(path: Path, *, force: bool) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a folder.", fix="give another --version, or move it.")
    if os.path.lexists(path) and not (force or _is_own(path)):
        raise UsageError(
            f"{path} exists, and tfcontainer did not write it.",
            fix="give another --version, or add --force to replace it.",
        )


def _is_own(path: Path) -> bool:
    """Whether it is a modulefile or a wrapper of ours. A link to one is a site's alias."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"#.*\n# Written by tfcontainer\b", file.read(200)))


def _publish(path: Path, text: str, mode: int) -> None:
    """Writes a file for all to read, whatever the umask, since that is what a module is for."""
    permissions.make_folders(path.parent)
    if path.is_symlink():
        path.unlink()
    paths.write(path, text.encode(), mode=mode)
