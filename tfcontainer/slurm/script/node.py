"""The lines that fit a program to what Slurm has given it on a node."""

from tfcontainer.host.bash import Lines

HAS_GPUS = "[[ -n ${SLURM_STEP_GPUS:-${SLURM_JOB_GPUS-}} && -n ${SLURMD_NODENAME-} ]]"
"""A condition: this is a job's own node, and the job has GPUs."""


def memory_growth() -> Lines:
    """Returns the lines that keep TensorFlow from taking all the memory of a shared GPU.

    Slurm does not enforce a job's share.
    """
    return [
        "if [[ -n ${SLURM_SHARDS_ON_NODE-}${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-} ]]; then",
        "    # Other jobs share this GPU, and TensorFlow would take all its memory.",
        "    export TF_FORCE_GPU_ALLOW_GROWTH=${TF_FORCE_GPU_ALLOW_GROWTH:-true}",
        "fi",
    ]
