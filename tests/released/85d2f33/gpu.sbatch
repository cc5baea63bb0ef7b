#!/bin/bash
#SBATCH --job-name=sh
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=30
#SBATCH --mem=1G
#SBATCH --gres=gpu:sim:1
#SBATCH --partition=main
# Written by tfcontainer, which it does not need to run.

# The site's set-up. A job does not always inherit `module`, or stop when it fails.
trap 'sed -n "${LINENO}s/^/error: the set-up in the site profile failed at: /p" >&2 \
    <<<"${BASH_EXECUTION_STRING:-$(<"$0")}"; exit 1' ERR
export FROM_SITE=yes
trap - ERR

set -euo pipefail
cd /home/user/project
runtime=$(command -v apptainer) ||
    { echo "error: this node has no apptainer. Fix: load its module first." >&2; exit 127; }

# Becomes a command in the image.
container() {
    # These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
    unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
    options=(--no-privs --pwd "$(pwd -P)")
    if [[ -d ${TMPDIR-} && $TMPDIR != *[,:\"\\]* ]]; then options+=(--bind "$TMPDIR");
    else unset TMPDIR; fi  # one that cannot be bound gives way to /tmp
    [[ ! -e /home/user/data ]] || options+=(--bind /home/user/data:/srv:ro)
    binds=$(echo /home/user/data) ||
        { echo "error: the site's bind-command failed." >&2; exit 1; }
    options+=(${binds:+--bind "${binds//$'\n'/,}"})
    options+=(--bind /home/user/project)
    exec "$runtime" exec --nv "${options[@]}" /home/user/project/gpu.sif env $'GREETING=a $b' /opt/tf/bin/tfcontainer-entrypoint "$@"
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
    (container /opt/tf/bin/check --quick --gpus 1) >&2 </dev/null
    container "$@"
}

# Keep this line last: the job's exit status is the command's.
task sh -c $'echo "$GREETING $FROM_SITE"; cat /srv/file'
