"""Reads the job that this process is in from its scheduler's environment variables.

No other Python module on the node knows their names. To add a scheduler, add it to `Scheduler` and
the two tables below, and give causes.Entry a field for its fixes.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from typing import Mapping, NamedTuple


class Scheduler(Enum):
    SLURM = "Slurm"
    PBS = "PBS"
    LSF = "LSF"
    GRID_ENGINE = "Grid Engine"


class _Variables(NamedTuple):
    """The names of the environment variables that a scheduler sets in its jobs."""

    marker: str
    """Set in this scheduler's jobs and nowhere else."""
    job: str
    queue: str
    submit_folder: str


# Slurm comes first, since some sites also set PBS's variables in its jobs.
_VARIABLES_OF = {
    Scheduler.SLURM: _Variables(
        "SLURM_JOB_ID", "SLURM_JOB_ID", "SLURM_JOB_PARTITION", "SLURM_SUBMIT_DIR"
    ),
    Scheduler.PBS: _Variables("PBS_JOBID", "PBS_JOBID", "PBS_QUEUE", "PBS_O_WORKDIR"),
    Scheduler.LSF: _Variables("LSB_JOBID", "LSB_JOBID", "LSB_QUEUE", "LS_SUBCWD"),
    Scheduler.GRID_ENGINE: _Variables("SGE_O_WORKDIR", "JOB_ID", "QUEUE", "SGE_O_WORKDIR"),
}
_PARTIAL_GPU_VARIABLES = ("SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
_GPU_SHARE_VARIABLES = ("SLURM_GPUS_ON_NODE", *_PARTIAL_GPU_VARIABLES)
_CORES_VARIABLE_OF = {
    Scheduler.PBS: "NCPUS",
    Scheduler.LSF: "LSB_DJOB_NUMPROC",
    Scheduler.GRID_ENGINE: "NSLOTS",
}

VARIABLES = (
    *dict.fromkeys(name for names in _VARIABLES_OF.values() for name in names),
    *_GPU_SHARE_VARIABLES,
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
    "SLURM_CPUS_ON_NODE",
    "SLURM_JOB_NUM_NODES",
    "SLURM_SUBMIT_HOST",
    "SLURMD_NODENAME",
)
"""Every variable that `read` looks at."""


@dataclass(frozen=True)
class Allocation:
    """A job, and what its scheduler has given it on this node."""

    scheduler: Scheduler
    job: str
    queue: str | None = None
    """Slurm calls it a partition."""
    gpus: str | None = None
    """The ids of the job's GPUs on this node, or "". None if the scheduler never lists them."""
    has_gpu_share: bool = False
    """It has a count of GPUs, a shard or an MPS share, which come without ids."""
    cpus: int | None = None
    """The job's cores on this node. None in a shell that the scheduler did not start (ssh)."""
    on_submit_host: bool = False
    """This is salloc's shell, which stays where salloc was typed."""
    nodes: int = 1

    @property
    def names_no_gpu(self) -> bool:
        """Whether the scheduler is one that lists a job's GPUs, and lists none for this job."""
        return self.gpus == ""

    def was_given_no_gpu(self, node_cpus: int) -> bool:
        """Whether it is certain that the job has no right to any GPU on this node.

        Some sites give GPUs with the partition, and do not list them. Their jobs have all of the
        node's `node_cpus` cores, so such a job is not counted.
        """
        if self.cpus is None or 0 < node_cpus <= self.cpus:
            return False
        return self.names_no_gpu and not self.has_gpu_share


def read(environment: Mapping[str, str], hostname: str) -> Allocation | None:
    """Returns the job that these variables describe, or None outside a job."""
    for scheduler, names in _VARIABLES_OF.items():
        if environment.get(names.marker) and environment.get(names.job):
            job, queue = environment[names.job], environment.get(names.queue)
            if scheduler is Scheduler.SLURM:
                return _read_slurm(job, queue, environment, hostname)
            return Allocation(scheduler, job, queue)
    return None


class Task(NamedTuple):
    """This process's place in its job, and what it was given. None marks what is not known."""

    job: str = ""
    """As users name it, such as 123_4 for an element of one of Slurm's arrays."""
    restart: int = 0
    rank: int | None = None
    cores: int | None = None
    memory: int | None = None
    """In MiB, for all of the job's tasks on this node."""
    end_time: int | None = None
    """When the time limit is reached, in seconds since 1970."""
    shares_gpu: bool = False
    time_limit: int | None = None
    """In seconds from the job's start. Torque says this; PBS Pro, LSF and Grid Engine do not."""


def task(environment: Mapping[str, str]) -> Task:
    """Returns the task that these variables describe. Outside a job, its `job` is empty."""

    def number(name: str) -> int | None:
        value = environment.get(name, "")
        return int(value) if value.isdecimal() else None

    job = read(environment, "")
    shares_gpu = any(environment.get(name, "0") != "0" for name in _PARTIAL_GPU_VARIABLES)
    if not job:
        return Task(shares_gpu=shares_gpu)
    if job.scheduler is not Scheduler.SLURM:
        cores, limit = number(_CORES_VARIABLE_OF[job.scheduler]), number("PBS_WALLTIME")
        return Task(job.job, cores=cores, shares_gpu=shares_gpu, time_limit=limit)
    array, index = number("SLURM_ARRAY_JOB_ID"), number("SLURM_ARRAY_TASK_ID")
    memory_by_cores = (number("SLURM_MEM_PER_CPU") or 0) * (job.cpus or 0)
    return Task(
        job=job.job if index is None else f"{array}_{index}",
        restart=number("SLURM_RESTART_COUNT") or 0,
        rank=number("SLURM_PROCID") if (number("SLURM_STEP_NUM_TASKS") or 1) > 1 else None,
        cores=number("SLURM_CPUS_PER_TASK") or _cores_of_a_task(job.cpus, environment),
        memory=number("SLURM_MEM_PER_NODE") or memory_by_cores or None,
        end_time=number("SLURM_JOB_END_TIME"),
        shares_gpu=shares_gpu,
    )


def _cores_of_a_task(on_node: int | None, environment: Mapping[str, str]) -> int | None:
    tasks = re.match(r"[1-9]\d*", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))  # as 2(x3),1
    if on_node and tasks:
        return max(on_node // int(tasks[0]), 1)
    return on_node


def submit_folder(environment: Mapping[str, str]) -> str | None:
    """Returns the folder that the job was submitted in, or None outside a job."""
    folders = (environment.get(names.submit_folder) for names in _VARIABLES_OF.values())
    return next(filter(None, folders), None)


def _read_slurm(job: str, queue: str | None, env: Mapping[str, str], hostname: str) -> Allocation:
    cpus, nodes = env.get("SLURM_CPUS_ON_NODE", ""), env.get("SLURM_JOB_NUM_NODES", "")
    # salloc's shell has no SLURMD_NODENAME. Nor has an ssh session on an allocated node, but that
    # one is not on the host where the job was submitted.
    submitted_here = (
        _without_domain(env.get("SLURM_SUBMIT_HOST", "")) == _without_domain(hostname) != ""
    )
    return Allocation(
        Scheduler.SLURM,
        job,
        queue,
        gpus=env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS") or "",
        has_gpu_share=any(env.get(name, "0") != "0" for name in _GPU_SHARE_VARIABLES),
        cpus=int(cpus) if cpus.isdecimal() else None,
        on_submit_host=submitted_here and not env.get("SLURMD_NODENAME"),
        nodes=int(nodes) if nodes.isdecimal() else 1,
    )


def _without_domain(hostname: str) -> str:
    return hostname.partition(".")[0]
