#!/bin/bash
#SBATCH --job-name=python
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --open-mode=append
# Written by tfcontainer

[[ -z ${SLURM_RESTART_COUNT-} ]] || echo "Restart $SLURM_RESTART_COUNT: the job was requeued, and starts again." >&2
set -euo pipefail
cd /home/user/project
runtime=$(command -v apptainer || command -v singularity || command -v /home/user/.cache/tfcontainer/apptainer-3a635e984c84/bin/apptainer) ||
    { echo "error: this node has no apptainer or singularity. Fix: load its module first." >&2; exit 127; }

task() {
    # These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
    unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
    options=(--no-privs --pwd "$(pwd -P)")
    options+=(--bind /home/user/tfcontainer/tfcontainer:/.tfcontainer/tfcontainer:ro)
    [[ ! -e /etc/ssl/certs/ca-certificates.crt ]] || options+=(--bind /etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro)
    options+=(--bind /home/user/project)
    # Bind the node's scratch folders and their links' targets, unless one above is bound.
    for scratch_name in TMPDIR SLURM_TMPDIR SLURM_SCRATCH SCRATCH SCRATCHDIR JOBSCRATCH \
        L_SCRATCH LOCAL_SCRATCH LOCALSCRATCH SNIC_TMP VSC_SCRATCH_NODE PBS_JOBFS; do
        for scratch_dir in ${!scratch_name:+"$(readlink -f "${!scratch_name}")" "${!scratch_name%/}"}; do
            above=$scratch_dir bound="${APPTAINER_BIND-} ${APPTAINER_BINDPATH-} ${SINGULARITY_BIND-} ${SINGULARITY_BINDPATH-}"
            until [[ $above != /* || " ${options[*]} $bound " =~ [\ :,]"$above"/?(:r[ow])?[\ ,] ]]; do above=${above%/*}; done
            [[ $above || ! -d $scratch_dir || $scratch_dir == / || $scratch_dir == *[,:\"\\]* ]] || options+=(--bind "$scratch_dir")
        done
    done
    export CUDA_VISIBLE_DEVICES=''  # a CPU job; unset would mean every GPU
    echo "$(date '+%F %T') on $(uname -n), with $("$runtime" --version)" >&2
    exec {lifeline}> >(read -r && ! read -r && echo "watch| The watcher was killed, and the program with it." >&2)
    exec "$runtime" exec "${options[@]}" /home/user/project/other.sif sh /.tfcontainer/tfcontainer/node/guest.sh /bin/sh /.tfcontainer/tfcontainer/node/task.sh \
        --check --quick --cpu --watch --gpus 0 --batch --lifeline "$lifeline" -- "$@"
}

# Keep this line last: the job's exit status is the command's.
task python -c 'from tfcontainer import training; print(training.is_chief())'
