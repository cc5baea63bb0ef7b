#!/bin/bash
#SBATCH --job-name=resume
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=30
#SBATCH --mem=1G
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
# Written by tfcontainer, which it does not need to run.

# Near the time limit, this file tells the program to save and exit.
export TFCONTAINER_STOP_FILE=/home/user/project/.stop"-$SLURM_JOB_ID"
export TFCONTAINER_STOP_MARGIN=300
rm -f "$TFCONTAINER_STOP_FILE"{,.saved}
trap 'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}' EXIT
trap 'touch "$TFCONTAINER_STOP_FILE"; woken=1' USR1

[[ -z ${SLURM_RESTART_COUNT-} ]] || echo "Restart $SLURM_RESTART_COUNT: the job was requeued, and starts again." >&2
# The site's set-up. A job does not always inherit `module`, or stop when it fails.
trap 'sed -n "${LINENO}s/^/error: the set-up in the site profile failed at: /p" >&2 \
    <<<"${BASH_EXECUTION_STRING:-$(<"$0")}"; exit 1' ERR
export FROM_SITE=yes
trap - ERR
set -euo pipefail
cd /home/user/project
runtime=$(command -v apptainer || command -v /home/user/.cache/tfcontainer/apptainer-3a635e984c84/bin/apptainer) ||
    { echo "error: this node has no apptainer. Fix: load its module first." >&2; exit 127; }

task() {
    # These would drop or replace CUDA_VISIBLE_DEVICES, which says which GPUs are yours.
    unset {APPTAINER,SINGULARITY}{_CLEANENV,_CONTAINALL,_COMPAT,ENV_CUDA_VISIBLE_DEVICES}
    options=(--no-privs --pwd "$(pwd -P)")
    [[ ! -e /home/user/data ]] || options+=(--bind /home/user/data:/srv:ro)
    binds=$(echo /home/user/data) ||
        { echo "error: the site's bind-command failed." >&2; exit 1; }
    options+=(${binds:+--bind "${binds//$'\n'/,}"})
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
    exec "$runtime" exec "${options[@]}" /home/user/project/tf.sif /opt/tf/bin/tfcontainer-task \
        --check --quick --cpu --watch --gpus 0 --batch --time-limit 1800 --lifeline "$lifeline" -- "$@"
}

task python resume.py &
pid=$! woken=1
while ((woken)); do  # a signal ends `wait` early
    woken=0 status=0
    wait "$pid" || status=$?
done

if ((status == 75)) && [[ -e $TFCONTAINER_STOP_FILE ]]; then
    date >>"$TFCONTAINER_STOP_FILE.requeues"  # Slurm's own count includes restarts by others
    count=$(wc -l <"$TFCONTAINER_STOP_FILE.requeues")
    if ((count <= 10)); then
        echo "Saved before the time limit. Requeueing: $count of at most 10." >&2
        # The plain id of an array's last element would requeue them all.
        element=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
        scontrol requeue "${element:-$SLURM_JOB_ID}"
        exit "$status"
    fi
    echo "error: Saved, but unfinished after 10 requeue(s). [slurm-time-limit]" >&2
    echo "  Fix: submit it again to go on, with a larger --time or --max-requeues." >&2
fi
rm -f "$TFCONTAINER_STOP_FILE.requeues"
exit "$status"
