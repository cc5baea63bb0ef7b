"""Replaces the usual fixes where they would not work: other schedulers, runtimes and builds."""

from __future__ import annotations

from typing import NamedTuple

from tfcontainer.diagnosis.allocation import Scheduler
from tfcontainer.diagnosis.causes import EXCLUDE_NODE


class Setting(NamedTuple):
    """Where a program runs, as far as that changes the fixes."""

    scheduler: Scheduler | None = None
    runtime: str | None = None
    nightly: bool = False


STACK_FITS = "This fits the node: "
"""Comes before the command that builds a stack. tfcheck rewords that sentence."""
ADD_PROGRAM = (
    "Add its conda-forge package to environment.yml, and run: tfcontainer build --environment "
    "environment.yml. Outside an image, install it or load its module."
)

_IN_DOCKER = {
    "nv-flag-missing": "Add --gpus all: docker run --gpus all IMAGE check. The host needs "
    "NVIDIA's container toolkit.",
    "no-gpu-on-node": "On a machine with a GPU: docker run --gpus all IMAGE check. "
    "To check the CPU alone: docker run IMAGE check --cpu",
    "too-few-gpus": "Give the container that many GPUs (docker run --gpus all), or use fewer.",
    "stub-libcuda": "Take the stubs folder out of LD_LIBRARY_PATH, and run with --gpus all.",
    "nvml-missing": "Give the container that library: "
    "docker run -e NVIDIA_DRIVER_CAPABILITIES=compute,utility --gpus all IMAGE",
    "shm-too-small": "Make it larger: docker run --shm-size=1g",
    "path-not-bound": "Mount it: docker run -v /that/path:/that/path",
    "tmpdir-not-bound": "Mount it with -v, or leave TMPDIR, TMP and TEMP unset.",
    "image-read-only": 'Work in a folder of yours: docker run --user "$(id -u)" -v "$PWD":/w -w /w',
    "visible-devices-wrong": "Leave CUDA_VISIBLE_DEVICES unset, and choose GPUs with --gpus.",
    "bind-source-missing": "Give docker run -v or --mount a path that exists on the host.",
}
_IN_ENROOT = {
    "nv-flag-missing": "Before starting the container, run: export NVIDIA_VISIBLE_DEVICES=all "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility",
    "path-not-bound": "Mount it: srun --container-mounts=/that/path:/that/path",
    "tmpdir-not-bound": "Mount it with --container-mounts, or unset TMPDIR, TMP and TEMP.",
    "bind-source-missing": "Give --container-mounts a path that exists on the compute node.",
    "image-read-only": "Write to a mounted folder, or add srun --container-writable.",
    "disk-quota": "Free some space, or point ENROOT_CACHE_PATH, ENROOT_DATA_PATH and "
    "ENROOT_TEMP_PATH at scratch.",
    "container-start-failed": "Correct what enroot names in the lines that start with 'pyxis:'. "
    "If it cannot make a folder, point XDG_RUNTIME_DIR, or ENROOT_RUNTIME_PATH, ENROOT_CACHE_PATH "
    "and ENROOT_DATA_PATH, at folders of yours.",
}
_BY_RUNTIME = {"docker": _IN_DOCKER, "enroot": _IN_ENROOT}

_RESUME = "and save checkpoints to resume from."
_SHRINK = "or shrink shuffle and prefetch buffers."
_AGAIN = "If you did not mean to cancel it, submit it again."
_BY_SCHEDULER = {
    Scheduler.PBS: {
        "no-gpu-requested": "Ask PBS for one, in a GPU queue: -l select=1:ngpus=1 "
        "(Torque: -l nodes=1:gpus=1).",
        "too-few-gpus": "Ask PBS for that many on each node (-l select=1:ngpus=N), or use fewer.",
        "slurm-time-limit": f"Raise -l walltime, {_RESUME}",
        "slurm-oom-kill": f"Raise mem in -l select (Torque: -l mem and vmem), {_SHRINK}",
        "job-cancelled": f"{_AGAIN} 'qstat -xf JOBID' says more.",
        "cpu-no-avx": "Ask for newer nodes; 'pbsnodes -a' lists them.",
    },
    Scheduler.LSF: {
        "no-gpu-requested": "Ask LSF for one, in a GPU queue: bsub -gpu num=1",
        "too-few-gpus": "Ask LSF for that many on each node (bsub -gpu num=N), or use fewer.",
        "slurm-time-limit": f"Raise bsub -W, {_RESUME}",
        "slurm-oom-kill": f"Raise bsub -M and -R 'rusage[mem=...]', {_SHRINK}",
        "job-cancelled": f"{_AGAIN} 'bhist -l JOBID' names the user who killed it.",
        "cpu-no-avx": "Ask for newer nodes with bsub -R; 'lshosts' lists them.",
    },
    Scheduler.GRID_ENGINE: {
        "no-gpu-requested": "Ask Grid Engine for one: qsub -l gpu=1. 'qconf -sc' lists your "
        "site's name for that resource.",
        "too-few-gpus": "Ask Grid Engine for that many (qsub -l gpu=N), or use fewer.",
        "slurm-time-limit": f"Raise -l h_rt, {_RESUME}",
        "slurm-oom-kill": "Raise -l h_vmem. It counts virtual memory, of which CUDA reserves far "
        "more than it uses, so ask support whether GPU jobs can go without that limit.",
        "job-cancelled": f"{_AGAIN} 'qacct -j JOBID' says more.",
        "cpu-no-avx": "Ask for newer nodes with qsub -l; 'qhost' lists them.",
    },
}
_ON_NIGHTLY = {
    "gpu-too-new": "No TensorFlow is newer than this nightly. Ask for an older type of GPU, or "
    "use a build made for this one, such as NVIDIA's own container.",
    "keras3-mismatch": "pip install tf-keras-nightly (tf-keras does not fit a nightly), export "
    "TF_USE_LEGACY_KERAS=1, and use tf.keras rather than 'import keras'.",
    "tf-keras-missing": "pip install tf-keras-nightly, or unset TF_USE_LEGACY_KERAS.",
}


def in_terms_of(setting: Setting, cause: str, fix: str) -> str:
    """Returns the fix for `cause` that works in this setting.

    `fix` is the usual one, which assumes Slurm, Apptainer and a released TensorFlow.
    """
    if setting.nightly:
        fix = _ON_NIGHTLY.get(cause, fix)
    if setting.scheduler in _BY_SCHEDULER:
        fix = _BY_SCHEDULER[setting.scheduler].get(cause, fix).replace(EXCLUDE_NODE, "node")
    if setting.runtime == "docker":
        fix = fix.replace(EXCLUDE_NODE, "machine")
    return _BY_RUNTIME.get(setting.runtime or "", {}).get(cause, fix)
