"""The lines that fit a program to what Slurm has given it on a node."""

from tfcontainer.bash import Lines
from tfcontainer.slurm.layout import Shape

SCRATCH_VARIABLES = ("SLURM_TMPDIR", "SLURM_SCRATCH")
"""Slurm itself sets neither. Sites do, to a folder on the node that lasts as long as the job."""

HAS_GPUS = "[[ -n ${SLURM_STEP_GPUS:-${SLURM_JOB_GPUS-}} && -n ${SLURMD_NODENAME-} ]]"
"""A condition: this is a job's own node, and the job has GPUs."""


def memory_growth() -> Lines:
    """Nothing fences off a share of a GPU, so TensorFlow must not take all its memory."""
    return [
        "if [[ -n ${SLURM_SHARDS_ON_NODE-}${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-} ]]; then",
        "    # Other jobs share this GPU, and TensorFlow would take all its memory.",
        "    export TF_FORCE_GPU_ALLOW_GROWTH=${TF_FORCE_GPU_ALLOW_GROWTH:-true}",
        "fi",
    ]


def share(shape: Shape) -> Lines:
    """Gives a task its part of the node's cores and GPUs."""
    tasks = shape.tasks_per_node
    cpus = f"$((SLURM_CPUS_ON_NODE / {tasks}))" if tasks > 1 else "$SLURM_CPUS_ON_NODE"
    lines = [
        "if [[ -n ${SLURM_CPUS_ON_NODE-} ]]; then  # TensorFlow would count the whole node's cores",
        f"    cpus=${{SLURM_CPUS_PER_TASK:-{cpus}}}",
        "    export TF_NUM_INTRAOP_THREADS=${TF_NUM_INTRAOP_THREADS:-$cpus}",
        "    export TF_NUM_INTEROP_THREADS=${TF_NUM_INTEROP_THREADS:-$((cpus > 2 ? cpus : 2))}",
        "    export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cpus}",
        "fi",
    ]
    each = shape.gpus_per_task
    if not each or tasks == 1:
        return lines
    # A site that gives whole nodes may not set the variable. Another may have split the GPUs.
    everything = ",".join(map(str, range(each * tasks)))
    return [
        *lines,
        f'IFS=, read -ra gpus <<<"${{CUDA_VISIBLE_DEVICES-{everything}}}"',
        f'((${{#gpus[@]}} <= {each})) || gpus=("${{gpus[@]:SLURM_LOCALID*{each}:{each}}}")',
        'CUDA_VISIBLE_DEVICES=$(IFS=,; echo "${gpus[*]}")',
        "export CUDA_VISIBLE_DEVICES",
    ]
