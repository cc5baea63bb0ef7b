"""Finds the host paths that a command will look for outside its working folder."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from tfcontainer.job.binds import Bind

# An image has its own of these, and the host's would hide them.
SYSTEM = (
    *("/bin", "/etc", "/lib", "/lib64", "/opt", "/sbin", "/usr"),
    *("/dev", "/proc", "/run", "/sys"),
)
_TOO_WIDE = ("/", "/home", "/var", "/var/lib")
# A parallel file system lists large folders slowly.
_DEPTH, _ENTRIES = 3, 5000
_MOST_BINDS = 32
_MOST_LINKS = 40  # Linux's own limit
_BUNDLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def binds(
    folder: Path, words: Iterable[str], explicit: Sequence[Bind], *, own_image: bool = True
) -> tuple[Bind, ...]:
    """For the targets of `folder`'s symlinks, and for the words that are paths."""
    named = (part for word in words for part in {word, word.partition("=")[2]})
    paths = [folder / text for text in named if text == ".." or "/" in text]
    shown = [folder, Path(os.path.expanduser("~"))]
    taken = [str(folder), *SYSTEM, *(bind.destination for bind in explicit)]
    found = {
        place
        for path in [*_links(folder), *paths]
        if (place := _folder_to_bind(path, shown, own_image))
        and not any(map(place.is_relative_to, taken))
        and str(place).isprintable()
    }
    return tuple(Bind(str(place), str(place)) for place in _fewest(found))


def certificates(env: Mapping[str, str], bound: Sequence[Bind]) -> tuple[Bind, ...]:
    """The bundles that `env` names. At the usual paths an image has its own, without a site's."""
    named = {os.path.normpath(env[name]) for name in _BUNDLES if env.get(name, "").startswith("/")}
    # Outside /etc, a link may be in a folder that the container sees, and cannot be mounted on.
    places = {
        Path(
            path if path.startswith("/etc/") or not os.path.islink(path) else os.path.realpath(path)
        )
        for path in filter(os.path.isfile, named)
    }
    taken = ["/opt/tf", *(bind.destination for bind in bound)]
    return tuple(
        Bind(str(place), str(place), read_only=True)
        for place in sorted(places)
        if str(place).isprintable() and not any(map(place.is_relative_to, taken))
    )


def _links(folder: Path) -> Iterator[Path]:
    entries = islice(_breadth_first(folder), _ENTRIES)
    return (Path(entry) for entry in entries if entry.is_symlink())


def _breadth_first(top: Path) -> Iterator[os.DirEntry[str]]:
    waiting = deque([(str(top), 1)])
    while waiting:
        folder, depth = waiting.popleft()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    yield entry
                    hidden = entry.name.startswith(".")
                    if depth < _DEPTH and not hidden and entry.is_dir(follow_symlinks=False):
                        waiting.append((entry.path, depth + 1))
        except OSError:
            continue


def _folder_to_bind(path: Path, shown: Sequence[Path], own_image: bool) -> Path | None:
    """The folder that holds `path`, under the name by which the container will look for it."""
    place = _follow(path, shown)
    folder = next(part for part in [place, *place.parents] if os.path.isdir(part))
    # An output's folder may not exist yet. But in another's image, /app/run.py is likely its own.
    in_image = not own_image and len(folder.parts) < 3 and not os.path.exists(place)
    return None if in_image or str(folder) in _TOO_WIDE else folder


def _follow(path: Path, shown: Sequence[Path]) -> Path:
    """Resolves the links in `shown` folders. The container lacks others, so they stay as names."""
    place, parts, links = Path("/"), deque(path.parts), 0
    while parts:
        part = parts.popleft()
        step = place.parent if part == ".." else place / part
        if any(map(place.is_relative_to, shown)) and os.path.islink(step) and links < _MOST_LINKS:
            parts.extendleft(reversed(step.readlink().parts))
            links += 1
        else:
            place = step
    return place


def _fewest(folders: set[Path]) -> list[Path]:
    """Drops those inside others. Too many, as from a link for each sample, become parents."""
    while True:
        folders = {folder for folder in folders if folders.isdisjoint(folder.parents)}
        depth = max((len(folder.parts) for folder in folders), default=0)
        if len(folders) <= _MOST_BINDS or depth <= 3:
            return sorted(folders)
        folders = {folder.parent if len(folder.parts) == depth else folder for folder in folders}
