"""Publishes an image as an environment module. It is in Tcl, which Lmod reads too.

Its programs are wrapper scripts. Shell functions would not do: under srun and in shebangs, the
host's program would run instead. All the wrappers call one launcher, which names the image.
"""

import getpass
import grp
import os
import pwd
import re
import shlex
import stat
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfcontainer.host import paths
from tfcontainer.host.errors import Error, UsageError, writing_to
from tfcontainer.launch import script
from tfcontainer.launch.job import Container, Job
from tfcontainer.node.probes.files import read_text
from tfcontainer.runtime import labels
from tfcontainer.runtime.labels import Description
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.request import ResourceRequest

NAME = "TensorFlow"
PROGRAMS = (
    "python", "python3", "pip", "pip3", "tensorboard", "saved_model_cli", "tensorflow-check",
)  # fmt: skip
_WORD = r"\w[\w.+-]*"
_LAUNCHER = ".launch"
_OURS = "#!/bin/bash\n# Written by tfcontainer"
_ABOUT = r"(?:, for [\w-]+(?: at commit \w+)?)?(?:, with [\w. -]+)?"
_MOST_PACKAGES = 12

_MODULEFILE = """\
#%Module1.0
# Written by tfcontainer.
module-whatis "Name: {name}"
module-whatis "Version: {version}"
module-whatis "Description: {name} {version}, in a container{about}"

proc ModulesHelp {{}} {{
    puts stderr "Runs these in a container: {programs}."
    puts stderr "In a GPU job, tensorflow-check tests the GPU, or says why it cannot be used."
}}

conflict {name}
prepend-path PATH {{{wrappers}}}
"""


def write(
    container: Container,
    root: Path,
    programs: Sequence[str],
    *,
    name: str | None,
    version: str | None,
    force: bool,
) -> tuple[Path, bool]:
    """Writes the modulefile and its wrappers.

    Returns the modulefile, and whether it replaces one that ran another image.
    """
    description = labels.read(container.image)
    if not (version or description.is_ours):
        raise UsageError(
            f"{container.image} does not say which TensorFlow it has.", fix="give --version."
        )
    name = NAME if name is None else name
    version = version or _default_version(description, name)
    root = root.absolute()
    modulefile = root / name / version
    _require_plain_names(root, [name, version, *programs])

    # Module systems skip a hidden folder. No name has an @, so two modules cannot share one.
    wrappers = root / ".wrappers" / f"{name}{'-' if name == NAME else '@'}{version}"
    for folder in (modulefile.parent, wrappers):
        _require_writable(folder)
    chosen = list(dict.fromkeys([*PROGRAMS, *programs]))
    scripts = {program: _wrapper(program, wrappers) for program in chosen}
    scripts[_LAUNCHER] = _launcher(container, gpu=not description.is_cpu_only)
    in_lua = Path(f"{modulefile}.lua")  # Lmod would prefer it
    for path in (modulefile, in_lua, *(wrappers / each for each in scripts)):
        _require_replaceable(path, force=force)
    # Each wrapper of an earlier release starts the image itself.
    earlier = read_text(wrappers / _LAUNCHER) or read_text(wrappers / "python")
    is_published = modulefile.exists() and earlier.startswith(_OURS)
    replaces = is_published and not script.runs_image(earlier, container.image)

    text = _MODULEFILE.format(
        name=name,
        version=version,
        about=_about(description),
        programs=", ".join(chosen),
        wrappers=wrappers,
    )
    with writing_to(modulefile):
        _publish(wrappers, scripts, modulefile, text)
    in_lua.unlink(missing_ok=True)
    return modulefile, replaces


def unreadable(container: Container, modulefile: Path) -> list[Error]:
    """Returns an Error for each file that the module needs and other users cannot read."""
    needed = [container.image, modulefile]
    if container.fallback_runtime and not container.site.has_runtime:
        needed.append(container.fallback_runtime)
    return list(filter(None, map(_closed_to_others, needed)))


def _project(description: Description) -> str:
    """Returns the name of the image's project as a module's name can have it, or "" for none."""
    title = description.labels.get(f"{labels.OCI_PREFIX}title", NAME)
    if not description.is_ours or title == NAME:
        return ""
    unaccented = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"\w+", unaccented))[:50]


def _default_version(description: Description, name: str) -> str:
    """Returns such as 2.22.0-thesis-cpu. A module with a name of its own needs no project there."""
    parts = [description.own["tensorflow"]]
    if name == NAME and _project(description):
        parts.append(_project(description))
    if description.is_cpu_only:
        parts.append("cpu")
    return "-".join(parts)


def _about(description: Description) -> str:
    """Returns the project, its commit and its packages, as _ABOUT has them.

    Tcl would run what a label has in brackets, so only plain words are taken.
    """
    about = ""
    if project := _project(description):
        about = f", for {project}"
        revision = description.labels.get(f"{labels.OCI_PREFIX}revision", "")
        if commit := re.match("[0-9a-f]{7,12}", revision):
            about += f" at commit {commit[0]}"
    if packages := re.findall(r"(?a)(?:^| )([\w.-]+)", description.own.get("requested", "")):
        about += f", with {' '.join(packages[:_MOST_PACKAGES])}"
        if len(packages) > _MOST_PACKAGES:
            about += f" and {len(packages) - _MOST_PACKAGES} more"
    return about


def _launcher(container: Container, *, gpu: bool) -> str:
    request = ResourceRequest(Shape(gpus_per_task=int(gpu)))
    job = Job(container, (), Path(), request, check="quick" if gpu else "off")
    comment = "# Written by tfcontainer. Runs its arguments in an image."
    return script.render_wrapper(job, "module", comment)


def _wrapper(program: str, wrappers: Path) -> str:
    command = f"exec {wrappers / _LAUNCHER} {program}"
    if program in ("check", "tensorflow-check"):  # it needs no check before it
        command = f"TFCONTAINER_CHECK=off exec {wrappers / _LAUNCHER} check"
    return f'{_OURS}. Runs {program} in an image.\n{command} "$@"\n'


def _require_plain_names(root: Path, words: Sequence[str]) -> None:
    """Refuses names that module systems cannot take."""
    for word in words:
        if not re.fullmatch(_WORD, word, re.ASCII):
            raise UsageError(
                f"{word!r} cannot name a version, a module or a program.",
                fix="use letters, digits and ._+-",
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
    if text.startswith(_OURS):
        return True
    # Releases have differed only in the fields.
    fields = re.search(
        rf'Name: (?P<name>.*)"\n.*Version: (?P<version>.*)"\n.*container(?P<about>{_ABOUT})"'
        r'(?s:.*)container: (?P<programs>.*)\."(?s:.*)PATH \{(?P<wrappers>.*)\}',
        text,
    )
    return fields is not None and text == _MODULEFILE.format(**fields.groupdict())


def _publish(wrappers: Path, scripts: Mapping[str, str], modulefile: Path, text: str) -> None:
    """Writes the files for all to read, whatever the umask, since that is what a module is for.

    All are written before any is replaced. The launcher, which is the last script, changes the
    image for every program in one step.
    """
    for folder in (wrappers, modulefile.parent):
        _make_folders(folder)
    with paths.scratch(wrappers, "wrappers") as staged:
        for name, content in scripts.items():
            (staged / name).write_text(content, "utf-8", "surrogateescape")
            (staged / name).chmod(0o755)
        with paths.scratch(modulefile.parent, modulefile.name) as beside:
            (beside / "new").write_text(text, "utf-8")
            (beside / "new").chmod(0o644)
            for path in wrappers.iterdir():
                if path.name not in scripts and _is_own(path):
                    path.unlink()
            for name in scripts:
                (staged / name).replace(wrappers / name)
            (beside / "new").replace(modulefile)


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
