"""Finds the files that list a project's packages, by their names or by what is in them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfcontainer.host.errors import UsageError
from tfcontainer.resolve.code.files import Files
from tfcontainer.resolve.readers import conda_specs, formats
from tfcontainer.resolve.readers.formats import Format

_TENSORFLOW = re.compile(r"^[^#\n]*?(tensorflow|\btf[-_]nightly)", re.IGNORECASE | re.MULTILINE)
_FOR_OTHER_WORK = re.compile(
    r"(?<![a-z])(dev|develop|docs?|tests?|testing|lint|ci|examples?|optional|additional|extras?|"
    r"cpu|mac(os)?|osx|m1|apple|win(dows)?|tpu|rocm|arm64|torch|jax)(?![a-z])"
)
_LIKELY_FOLDERS = re.compile(
    r"requirements?|reqs|(conda[-_]?)?env(ironment)?s?|conda|docker(files)?|singularity|apptainer|"
    r"containers?|\.?binder|install|setup|src|code"
)
_FOLDERS_OF_OTHERS = re.compile(
    r"third.?party|3rd.?party|extern(als?)?|vendor(ed)?|submodules|docs?|tests?|wandb|artifacts|"
    r"old|archived?|legacy|deprecated|backups?"
)
_STANDARD_NAMES = re.compile(r"(requirements|base)\.txt|environment\.ya?ml|pylock\.toml|dockerfile")
_SUGGESTIVE_NAME = re.compile(r"req|pack|pkg|lib|depend|deps|env|pip|modul|freeze|version")
_LISTS_TENSORFLOW = re.compile(r"^\W*(pip3? install )?(tensorflow|keras)\b", re.I | re.MULTILINE)
_WITH_VERSION = re.compile(r"[A-Za-z][\w.-]* *([=>~]=? ?\d| @ | \d+\.\d+\.\d)")
_CONDAS_DEPENDENCIES = re.compile(
    r"^dependencies\s*:(?!\s*- *(name|role|src):|\s*\w+:)", re.IGNORECASE | re.MULTILINE
)
_MOST_FILES_OPENED = 2000
_LARGEST_LIST = 100_000
"""Bytes. A file of no usual name that is larger holds data."""


@dataclass(frozen=True)
class Candidate:
    path: Path
    format: Format
    is_guess: bool = False
    """Whether its name or its folder is an unusual one."""
    is_for_a_part: bool = False
    """Whether its folder has some of the project's code, but not most."""


def candidates(folder: Path) -> list[Candidate]:
    """Returns the project's files, the likeliest first.

    Files for other work, such as the docs or a Mac, come last. Before that, the top folder's come
    before those of docker/ and the like, and one that names TensorFlow before one that does not.
    All other folders are searched only if none of those files names TensorFlow.
    """
    if not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder.", fix="give a single file with -r.")
    top = _listing(folder)
    likely = [sub for sub in top if _LIKELY_FOLDERS.fullmatch(sub.name.lower())]
    near = top + [path for sub in likely for path in _listing(sub)]
    found = list(_among(near))
    if not any(_names_tensorflow(candidate.path) for candidate in found):
        found += _in_other_folders(folder, set(near))

    def rank(candidate: Candidate) -> tuple[int, ...]:
        path, name = candidate.path, candidate.path.name.lower()
        return (
            bool(_FOR_OTHER_WORK.search(name)),
            candidate.is_guess,
            path.parent != folder,
            not _names_tensorflow(path),
            len(path.parts),
            formats.FORMATS.index(candidate.format),
            not _STANDARD_NAMES.fullmatch(name),
        )

    return sorted(found, key=rank)


def _in_other_folders(folder: Path, seen: set[Path]) -> Iterator[Candidate]:
    """Yields the files that name TensorFlow, or that stand beside most of the code."""
    files = Files.under(folder.resolve())
    code = [path.relative_to(files.root) for path in files.paths]
    code_below = Counter(parent for path in code for parent in path.parents)
    inner = [path for path in code if path.name == "setup.py"]
    inner += [path.relative_to(files.root) for path in files.others]
    own = (path for path in inner if not any(map(_FOLDERS_OF_OTHERS.fullmatch, path.parts[:-1])))
    for candidate in _among(folder / path for path in own if folder / path not in seen):
        # A file in web/docker/ is about the code in web/. One in data/ is about all of the code.
        counts = [code_below[parent] for parent in candidate.path.relative_to(folder).parents]
        is_for_a_part = next(filter(None, counts), 0) < len(code) / 2
        if _names_tensorflow(candidate.path) or (counts[0] and not is_for_a_part):
            yield replace(candidate, is_guess=True, is_for_a_part=is_for_a_part)


def _among(paths: Iterable[Path]) -> Iterator[Candidate]:
    """Yields the files that list packages."""
    opened = 0
    for path in paths:
        kind = formats.by_usual_name(path)
        in_own_folder = path.suffix == ".txt" and path.parent.name.lower().startswith("req")
        if kind or in_own_folder:
            if os.path.isfile(path) and _has_format(path, kind):
                yield Candidate(path, formats.of_given_file(path))
        elif path.suffix in ("", ".txt", ".pip", ".list", ".md") and opened < _MOST_FILES_OPENED:
            opened += 1
            if os.path.isfile(path) and _is_list(path):
                yield Candidate(path, formats.of_given_file(path), is_guess=True)


def _has_format(path: Path, kind: Format | None) -> bool:
    """Whether the file is what its name suggests. Other tools have YAML and .def files too."""
    if kind is formats.ENVIRONMENT:
        return bool(_CONDAS_DEPENDENCIES.search(formats.text_of(path)))
    return kind is not formats.DEFINITION or "bootstrap" in formats.text_of(path).lower()


def _is_list(path: Path) -> bool:
    """Whether a text file of no usual name lists packages, and TensorFlow or Keras among them."""
    if path.name.lower().startswith("readme") or path.stat().st_size > _LARGEST_LIST:
        return False
    text = formats.text_of(path)
    if conda_specs.is_list(text) or formats.is_environment(text):
        return bool(_TENSORFLOW.search(text))
    if not _LISTS_TENSORFLOW.search(text):
        return False
    lines = [line for line in map(str.strip, text.split("\n")) if line and line[0] != "#"]
    if _SUGGESTIVE_NAME.search(path.name.lower()):
        return sum(len(line.split()) <= 4 for line in lines) > len(lines) * 2 / 3
    return sum(bool(_WITH_VERSION.match(line)) for line in lines) > len(lines) / 2


def _names_tensorflow(path: Path) -> bool:
    return bool(_TENSORFLOW.search(formats.text_of(path)))


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # it is a file, or is not the user's to read
        return []
