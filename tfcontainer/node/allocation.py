"""The job that this process is in. No other module on the node knows a scheduler's variables."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Mapping, NamedTuple


class Scheduler(Enum):
    SLURM = "Slurm"
    PBS = "PBS"
    LSF = "LSF"
    GRID_ENGINE = "Grid Engine"


class _Names(NamedTuple):
    marker: str
    """Set in this scheduler's jobs and nowhere else."""
    job: str
    queue: str
    submit_folder: str


# Slurm comes first, since some sites also set PBS's variables in its jobs.
_NAMES = {
    Scheduler.SLURM: _Names(
        "SLURM_JOB_ID", "SLURM_JOB_ID", "SLURM_JOB_PARTITION", "SLURM_SUBMIT_DIR"
    ),
    Scheduler.PBS: _Names("PBS_JOBID", "PBS_JOBID", "PBS_QUEUE", "PBS_O_WORKDIR"),
    Scheduler.LSF: _Names("LSB_JOBID", "LSB_JOBID", "LSB_QUEUE", "LS_SUBCWD"),
    Scheduler.GRID_ENGINE: _Names("SGE_O_WORKDIR", "JOB_ID", "QUEUE", "SGE_O_WORKDIR"),
}
_SHARES = ("SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")

VARIABLES = (
    *dict.fromkeys(name for names in _NAMES.values() for name in names),
    *_SHARES,
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "SLURM_CPUS_ON_NODE",
    "SLURM_SUBMIT_HOST",
    "SLURMD_NODENAME",
)
"""All that `read` looks at."""


@dataclass(frozen=True)
class Allocation:
    scheduler: Scheduler
    job: str
    queue: str | None = None
    """Slurm calls it a partition."""
    gpus: str | None = None
    """The ids of the job's GPUs here, empty if it names none. None if the scheduler never does."""
    has_gpu_share: bool = False
    """It has a count of GPUs, a shard or an MPS share, which come without ids."""
    cpus: int | None = None
    """The job's on this node. None in a shell that the scheduler did not start, as after ssh."""
    on_submit_host: bool = False
    """This is salloc's shell, which stays where salloc was typed."""

    @property
    def names_no_gpu(self) -> bool:
        return self.gpus == ""

    def has_no_claim(self, node_cpus: int) -> bool:
        """Whether any GPU here is surely not this job's.

        Some sites give GPUs by partition, unnamed. Their jobs have the whole node.
        """
        if self.cpus is None or 0 < node_cpus <= self.cpus:
            return False
        return self.names_no_gpu and not self.has_gpu_share


def read(environment: Mapping[str, str], hostname: str) -> Allocation | None:
    """The job that these variables describe, or None outside a job."""
    for scheduler, names in _NAMES.items():
        if environment.get(names.marker) and environment.get(names.job):
            job, queue = environment[names.job], environment.get(names.queue)
            if scheduler is Scheduler.SLURM:
                return _slurm(job, queue, environment, hostname)
            return Allocation(scheduler, job, queue)
    return None


def submit_folder(environment: Mapping[str, str]) -> str | None:
    """The folder that the job was submitted in."""
    folders = (environment.get(names.submit_folder) for names in _NAMES.values())
    return next(filter(None, folders), None)


def _slurm(job: str, queue: str | None, env: Mapping[str, str], hostname: str) -> Allocation:
    cpus = env.get("SLURM_CPUS_ON_NODE", "")
    # A shell from ssh to an allocated node has no node name either, but nor has it this host.
    submitted_here = _short(env.get("SLURM_SUBMIT_HOST", "")) == _short(hostname) != ""
    return Allocation(
        Scheduler.SLURM,
        job,
        queue,
        gpus=env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS") or "",
        has_gpu_share=any(env.get(name, "0") != "0" for name in _SHARES),
        cpus=int(cpus) if cpus.isdecimal() else None,
        on_submit_host=submitted_here and not env.get("SLURMD_NODENAME"),
    )


def _short(hostname: str) -> str:
    return hostname.partition(".")[0]
