"""Finds the files that list a project's packages, by their names or by what is in them."""

import os
import re
from dataclasses import dataclass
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
_MOST_FILES_OPENED = 2000
_LARGEST_LIST = 100_000
"""Bytes. A file of no usual name that is larger holds data."""


@dataclass(frozen=True)
class Candidate:
    path: Path
    format: Format
    is_guess: bool = False
    """Whether it is in a folder where such files are seldom kept."""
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
    found = [Candidate(path, kind) for path in near if (kind := _format_of(path))]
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


def _in_other_folders(folder: Path, seen: set[Path]) -> list[Candidate]:
    """Returns the files that name TensorFlow, or that stand beside most of the code."""
    files = Files.under(folder.resolve())
    setups = [path for path in files.paths if path.name == "setup.py"]
    found = []
    for absolute in setups + files.others[:_MOST_FILES_OPENED]:
        inner = absolute.relative_to(files.root)
        path = folder / inner
        if path in seen or any(map(_FOLDERS_OF_OTHERS.fullmatch, inner.parent.parts)):
            continue
        if not (kind := _format_of(path)):
            continue
        # A file in web/docker/ is about the code in web/. One in data/ is about all of the code.
        for scope in absolute.parents:
            beside = [each for each in files.paths if each.is_relative_to(scope)]
            if beside or scope == files.root:
                break
        is_for_a_part = len(beside) < len(files.paths) / 2
        if _names_tensorflow(path) or (scope == absolute.parent and not is_for_a_part):
            found.append(Candidate(path, kind, is_guess=True, is_for_a_part=is_for_a_part))
    return found


def _format_of(path: Path) -> Format | None:
    """Returns the format of a file that lists packages, and None for any other file."""
    kind = formats.by_usual_name(path)
    if not (kind or path.suffix in ("", ".txt", ".pip", ".list", ".md")):
        return None
    if not os.path.isfile(path):
        return None
    if kind is formats.ENVIRONMENT:
        # Many other tools have YAML files, and conda's have any name.
        start = r"^dependencies\s*:\s*(#.*\s*)*(\[|-(?! *(name|role|src):)|\w+\s*$)"
        is_condas = re.search(start, formats.text_of(path), re.MULTILINE | re.IGNORECASE)
        return kind if is_condas else None
    if kind is formats.DEFINITION:
        return kind if "bootstrap" in formats.text_of(path).lower() else None
    in_own_folder = path.suffix == ".txt" and path.parent.name.lower().startswith("req")
    return formats.of_given_file(path) if kind or in_own_folder or _is_list(path) else None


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
