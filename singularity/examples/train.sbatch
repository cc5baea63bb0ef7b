#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=2:00:00
#SBATCH --gpus=1
#SBATCH --open-mode=append
# Written by tfcontainer, which it does not need to run.

if [[ -n ${SLURM_RESTART_COUNT-} ]]; then
    echo "Restart $SLURM_RESTART_COUNT: the job was requeued, and starts again." >&2
fi

set -euo pipefail
cd /home/user/project
runtime=$(command -v apptainer || command -v singularity) ||
    { echo "error: this node has no apptainer or singularity. Fix: load its module first." >&2; exit 127; }

# Becomes a command in the image.
container() {
    # These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
    unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
    options=(--no-privs --pwd "$(pwd -P)")
    if [[ -n ${SLURM_SHARDS_ON_NODE-}${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE-} ]]; then
        # Other jobs share this GPU, and TensorFlow would take all its memory.
        export TF_FORCE_GPU_ALLOW_GROWTH=${TF_FORCE_GPU_ALLOW_GROWTH:-true}
    fi
    options+=(--bind /home/user/project)
    if [[ -d ${TMPDIR-} && $TMPDIR != *[,:\"\\]* ]]; then options+=(--bind "$TMPDIR");
    else unset TMPDIR; fi  # TMPDIR cannot be bound, so use /tmp
    bind_scratch() {
        local above=${1%/} taken=" ${options[*]} ${APPTAINER_BIND-} ${APPTAINER_BINDPATH-} "
        taken+="${SINGULARITY_BIND-} ${SINGULARITY_BINDPATH-} "
        while [[ $above == /* ]]; do  # leave it to a bind of this folder, or of one above
            [[ ! $taken =~ [\ :,]"$above"/?(:r[ow])?[\ ,] ]] || return 0
            above=${above%/*}
        done
        [[ $1 != /?* || $1 == *[,:\"\\]* ]] || options+=(--bind "${1%/}")
    }
    for scratch_name in SLURM_TMPDIR SLURM_SCRATCH SCRATCH SCRATCHDIR JOBSCRATCH \
        L_SCRATCH LOCAL_SCRATCH LOCALSCRATCH SNIC_TMP VSC_SCRATCH_NODE PBS_JOBFS; do
        [[ -d ${!scratch_name-} ]] || continue
        bind_scratch "$(readlink -f "${!scratch_name}")"  # it may be a link
        bind_scratch "${!scratch_name}"
    done
    exec "$runtime" exec --nv "${options[@]}" /home/user/project/tf.sif "$@"
}

# A failed check ends the job, with the cause in the log.
check_first() {
    (container /opt/tf/bin/check --quick --gpus 1) >&2 </dev/null && return
    local status=$?
    ((status > 2)) ||  # the container did not start, so the check never ran
        echo "The command was not started. To run it without the check, pass --check off." >&2
    return "$status"
}

task() {
    if [[ -n ${SLURM_CPUS_ON_NODE-} ]]; then  # TensorFlow would count the whole node's cores
        cpus=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}
        export TF_NUM_INTRAOP_THREADS=${TF_NUM_INTRAOP_THREADS:-$cpus}
        export TF_NUM_INTEROP_THREADS=${TF_NUM_INTEROP_THREADS:-$((cpus > 2 ? cpus : 2))}
        export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cpus}
    fi
    echo "$(date '+%F %T') on $(uname -n), with $("$runtime" --version)" >&2
    check_first
    container /opt/tf/bin/tfcontainer-watch --gpus 1 --batch --time-limit 7200 -- "$@"
}

# Keep this line last: the job's exit status is the command's.
task python train.py
