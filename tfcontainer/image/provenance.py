"""The labels that say whose image it is: the project, its commit, and the packages asked for.

Images are published, so no label has a login or a path. None has a clock or a user either, since
the same lock and labels must give the same bytes.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from tfcontainer.diagnosis.findings import printable
from tfcontainer.host import git
from tfcontainer.host.errors import UsageError
from tfcontainer.node.labels import LABEL_PREFIX
from tfcontainer.packages.user_requirements import UserRequirement
from tfcontainer.resolve.inputs import Inputs
from tfcontainer.resolve.resolve import Resolution
from tfcontainer.resolve.starting_point import StartingPoint
from tfcontainer.runtime.labels import OCI_PREFIX

_TITLE = f"{OCI_PREFIX}title"


def parse_labels(texts: Sequence[str]) -> dict[str, str]:
    """Returns the labels of each `--label NAME=VALUE`."""
    labels = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and re.fullmatch(r"\S+", name) and text.isprintable()):
            raise UsageError(f"--label cannot be {text!r}.", fix="write NAME=VALUE, on one line.")
        if name.startswith(LABEL_PREFIX):
            raise UsageError(
                f"--label cannot set {name}: jobs rely on the {LABEL_PREFIX}* labels.",
                fix="choose another name.",
            )
        labels[name] = value
    return labels


def labels(
    inputs: Inputs, resolution: Resolution, start: StartingPoint | None = None
) -> dict[str, str]:
    found = {}
    if folder := _project_folder(inputs):
        found = _of_project(folder, resolution.lock_path)
    elif start and (title := start.description.labels.get(_TITLE)):
        found = {_TITLE: title}  # it is no longer that commit's image
    lines = [*resolution.requirements.conda, *resolution.requirements.pypi]
    if requested := sorted({_without_source(line) for line in lines} - {""}):
        found[f"{LABEL_PREFIX}requested"] = " ".join(requested)
    return found


def _project_folder(inputs: Inputs) -> Path | None:
    """Returns the folder of --project; or else the checkout or folder that the first file is in."""
    if inputs.project:
        return Path(inputs.project).resolve()
    for file in map(Path, (inputs.environment, *inputs.requirements)):
        if file.is_file() and inputs.is_repeatable:
            checkout = git.checkout_of(file.parent)
            return checkout.root if checkout else file.parent.resolve()
    return None


def _of_project(folder: Path, lock: Path | None) -> dict[str, str]:
    if _holds_home(folder):  # its name may be the user's
        return {}
    found = {_TITLE: printable(folder.name)}
    if checkout := git.checkout_of(folder):
        found[f"{OCI_PREFIX}revision"] = checkout.commit
        is_clean = checkout.is_clean(ignoring=[lock] if lock else [])  # the build writes the lock
        found[f"{LABEL_PREFIX}tree"] = "clean" if is_clean else "dirty"
        if remote := checkout.public_remote():
            found[f"{OCI_PREFIX}source"] = printable(remote)
    return found


def _holds_home(folder: Path) -> bool:
    return Path("~").expanduser().resolve().is_relative_to(folder)


def _without_source(line: UserRequirement) -> str:
    """Returns the name with its extras and versions; or alone, if a URL or a channel comes too."""
    text = line.text.partition(";")[0].strip()
    if re.search("[@/:]", text):
        return line.name
    # conda writes "python 3.10" for "python=3.10".
    return "".join(re.sub(r"(?<=[\w*]) +(?=\w)", "=", text).split())
