"""Publishes an image as an environment module. It is in Tcl, which Lmod reads too.

Its programs are wrapper scripts. Shell functions would not do: under srun and in shebangs, the
host's program would run instead.
"""

import getpass
import grp
import os
import pwd
import re
import shlex
import stat
from collections.abc import Sequence
from pathlib import Path

from tfcontainer.host import paths
from tfcontainer.host.errors import Error, UsageError
from tfcontainer.launch import script
from tfcontainer.launch.job import Container, Job
from tfcontainer.node.probes.files import read_text
from tfcontainer.runtime import labels
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.request import ResourceRequest

NAME = "TensorFlow"
PROGRAMS = (
    "python", "python3", "pip", "pip3", "tensorboard", "saved_model_cli", "tensorflow-check",
)  # fmt: skip
_WORD = r"\w[\w.+-]*"

_MODULEFILE = """\
#%Module1.0
# Written by tfcontainer.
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
        _require_writable(folder)
    chosen = list(dict.fromkeys([*PROGRAMS, *programs]))
    in_lua = Path(f"{modulefile}.lua")  # Lmod would prefer it
    for path in (modulefile, in_lua, *(wrappers / name for name in chosen)):
        _require_replaceable(path, force=force)
    earlier = wrappers / "python"
    is_published = modulefile.exists() and _is_own(earlier)
    replaces = is_published and not script.runs_image(read_text(earlier), container.image)
    for name in chosen:
        _publish(wrappers / name, _wrapper(container, name, gpu=gpu), 0o755)
    for path in wrappers.iterdir():
        if path.name not in chosen and _is_own(path):
            path.unlink()
    text = _MODULEFILE.format(
        name=NAME, version=version, programs=", ".join(chosen), wrappers=wrappers
    )
    _publish(modulefile, text, 0o644)
    in_lua.unlink(missing_ok=True)
    return modulefile, replaces


def unreadable(container: Container, modulefile: Path) -> list[Error]:
    """Returns an Error for each file that the module needs and other users cannot read."""
    needed = [container.image, modulefile]
    if container.fallback_runtime and not container.site.has_runtime:
        needed.append(container.fallback_runtime)
    return list(filter(None, map(_closed_to_others, needed)))


def _wrapper(container: Container, name: str, *, gpu: bool) -> str:
    program = "check" if name == "tensorflow-check" else name
    request = ResourceRequest(Shape(gpus_per_task=int(gpu)))
    job = Job(container, (program,), Path(), request, check="quick" if gpu else "off")
    comment = f"# Written by tfcontainer. Runs {program} in an image."
    return script.render_wrapper(job, "module", comment)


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
            f"{path} exists, and tfcontainer did not write it, or it has been edited.",
            fix="give another --version, or add --force to replace it.",
        )


def _is_own(path: Path) -> bool:
    """Whether it is a wrapper of ours, or a modulefile of ours that nobody has edited."""
    if path.is_symlink() or not path.is_file():  # a link to one is a site's alias
        return False
    text = read_text(path)
    if text.startswith("#!/bin/bash\n# Written by tfcontainer"):
        return True
    # Releases have differed only in the fields.
    fields = re.search(r'Version: (.*)"(?s:.*)container: (.*)\."(?s:.*)PATH \{(.*)\}', text)
    if not fields:
        return False
    version, programs, wrappers = fields.groups()
    return text == _MODULEFILE.format(
        name=NAME, version=version, programs=programs, wrappers=wrappers
    )


def _publish(path: Path, text: str, mode: int) -> None:
    """Writes a file for all to read, whatever the umask, since that is what a module is for."""
    _make_folders(path.parent)
    if path.is_symlink():
        path.unlink()
    paths.write(path, text.encode(), mode=mode)


def _closed_to_others(path: Path) -> Error | None:
    """Returns why other users cannot read `path`, or None if they can.

    It goes by the modes of the path and of the folders above it.
    """
    real = path.resolve()
    folders = dict.fromkeys([*reversed(path.parents), *reversed(real.parents)])
    for place in [*folders, real]:
        is_folder = place.is_dir()
        for_others, for_group = (
            (stat.S_IXOTH, stat.S_IXGRP) if is_folder else (stat.S_IROTH, stat.S_IRGRP)
        )
        status = place.stat()
        if not status.st_mode & for_others:
            who = _owner(status)
            if status.st_mode & for_group:
                who += f" and the group {_group(status)}"
            verb, letter = ("enter", "x") if is_folder else ("read", "r")
            return Error(
                f"other users cannot read {path}: only {who} can {verb} {place}.",
                fix=f"put it where all can read it, or: chmod o+{letter} {shlex.quote(str(place))}",
            )
    return None


def _require_writable(folder: Path) -> None:
    """Refuses a folder that this user can neither write in nor make."""
    nearest = next(place for place in [folder, *folder.parents] if os.path.exists(place))
    if not os.access(nearest, os.W_OK | os.X_OK):
        status, quoted = nearest.stat(), shlex.quote(str(nearest))
        raise Error(
            f"you ({getpass.getuser()}) cannot write in {nearest}, which belongs to "
            f"{_owner(status)} and the group {_group(status)}.",
            fix=f"choose another --root. Or ask {_owner(status)} to share it with a group of "
            f"yours: chgrp GROUP {quoted} && chmod g+ws {quoted}",
        )


def _make_folders(folder: Path) -> None:
    """Makes a folder and its parents for all to read, whatever the umask.

    In a group's shared folder, that group may write in them too.
    """
    shared = stat.S_ISGID | stat.S_IWGRP
    for place in [*reversed(folder.parents), folder]:
        if not place.exists():
            place.mkdir()
            mode = place.stat().st_mode | 0o755
            is_shared = place.parent.stat().st_mode & shared == shared
            place.chmod(mode | shared if is_shared else mode)


def _owner(status: os.stat_result) -> str:
    try:
        return pwd.getpwuid(status.st_uid).pw_name
    except KeyError:
        return f"user {status.st_uid}"


def _group(status: os.stat_result) -> str:
    try:
        return grp.getgrgid(status.st_gid).gr_name
    except KeyError:
        return str(status.st_gid)
