"""What Slurm gave the job, as far as its variables tell."""

from __future__ import annotations

from tfcontainer.node.facts import Host

_SHARES = ("SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")


def lacks_gpus(host: Host) -> bool:
    env = host.environment
    return "SLURM_JOB_ID" in env and not (env.get("SLURM_JOB_GPUS") or env.get("SLURM_STEP_GPUS"))


def has_no_claim(host: Host) -> bool:
    """Some sites give GPUs by partition, unnamed. Their jobs have the whole node."""
    env = host.environment
    cpus = env.get("SLURM_CPUS_ON_NODE", "")
    has_whole_node = cpus.isdecimal() and 0 < host.cpus <= int(cpus)
    has_share = any(env.get(name, "0") != "0" for name in _SHARES)
    return lacks_gpus(host) and not (has_whole_node or has_share)
