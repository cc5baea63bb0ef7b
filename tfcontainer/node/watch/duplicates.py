"""Finds out whether another task of this step does the same training as this one.

The hook gives checksums of a training. The first task to have one claims it, with a symlink beside
the recordings. Making one is atomic even on NFS, so no task has to wait for another, or poll.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress

# Job ids come round again. srun's port tells such jobs apart.
_STEP = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID", "SLURM_SRUN_COMM_PORT")


def first_to_repeat(folder: str, rank: int, checksums: list[str]) -> int | None:
    """Returns the rank whose training this one repeats, unless another task has found a repeat."""
    step = " ".join(os.environ.get(name, "") for name in _STEP)
    prefix = os.path.join(folder, f".training-{hashlib.sha256(step.encode()).hexdigest()[:12]}")
    with suppress(OSError, ValueError):  # the folder may be read-only
        for checksum in checksums:
            first = _claim(f"{prefix}-{checksum}", rank)
            if first != rank:
                return first if _claim(f"{prefix}-told", rank) == rank else None
    return None


def _claim(path: str, rank: int) -> int:
    """Returns the rank that was the first to claim a path."""
    with suppress(FileExistsError):
        os.symlink(str(rank), path)
    return int(os.readlink(path))
