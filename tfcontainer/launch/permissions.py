"""Says who cannot read or write a path, for what support staff publish to others."""

import getpass
import grp
import os
import pwd
import shlex
import stat
from pathlib import Path

from tfcontainer.host.errors import Error


def closed_to_others(path: Path) -> Error | None:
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


def require_writable(folder: Path) -> None:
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


def make_folders(folder: Path) -> None:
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
