#!/bin/bash
#SBATCH --job-name=python
#SBATCH --nodes=1
#SBATCH --ntasks=1
# Written by tfcontainer

set -euo pipefail
cd /home/user/project
runtime=$(command -v apptainer || command -v singularity) ||
    { echo "error: this node has no apptainer or singularity. Fix: load its module first." >&2; exit 127; }

# Becomes a command in the image.
container() {
    # These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
    unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
    options=(--no-privs --pwd "$(pwd -P)")
    if [[ -d ${TMPDIR-} && $TMPDIR != *[,:\"\\]* ]]; then options+=(--bind "$TMPDIR");
    else unset TMPDIR; fi  # one that cannot be bound gives way to /tmp
    options+=(--bind /home/user/tfcontainer/tfcontainer:/.tfcontainer/tfcontainer:ro)
    options+=(--bind /home/user/project)
    export CUDA_VISIBLE_DEVICES=''  # a CPU job; unset would mean every GPU
    exec "$runtime" exec "${options[@]}" /home/user/project/other.sif sh /.tfcontainer/tfcontainer/node/guest.sh "$@"
}

task() {
    if [[ -n ${SLURM_CPUS_ON_NODE-} ]]; then  # TensorFlow would count the whole node's cores
        cpus=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}
        export TF_NUM_INTRAOP_THREADS=${TF_NUM_INTRAOP_THREADS:-$cpus}
        export TF_NUM_INTEROP_THREADS=${TF_NUM_INTEROP_THREADS:-$((cpus > 2 ? cpus : 2))}
        export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cpus}
    fi
    echo "$(date '+%F %T') on $(uname -n), with $("$runtime" --version)" >&2
    # A failed check ends the job, with the cause in the log.
    (container check --quick --cpu) >&2 </dev/null
    container "$@"
}

# Keep this line last: the job's exit status is the command's.
task python -c 'from tfcontainer import training; print(training.is_chief())'
