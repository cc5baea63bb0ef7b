"""Says which variables no image can set, whether a user's file or a conda package asks."""

import re

_SET_BY_THE_JOB = re.compile(
    r"PATH|HOME|PWD|USER|LOGNAME|SHELL|UID|EUID|GID|PPID|IFS|OPTIND|HOSTNAME|PYTHONHOME"
    r"|(CUDA|NVIDIA)_VISIBLE_DEVICES|(SLURM_|APPTAINER|SINGULARITY).*"
)


def why_not_settable(name: str, value: str) -> str | None:
    """Returns the reason that an image cannot set this variable, or None if it can."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
        return "a shell cannot set it"
    if _SET_BY_THE_JOB.fullmatch(name):
        return "each job has its own"
    return None
