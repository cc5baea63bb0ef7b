#!/bin/bash
#SBATCH --job-name=sh
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=30
#SBATCH --mem=1G
#SBATCH --gres=gpu:sim:1
#SBATCH --partition=main
#SBATCH --open-mode=append
# Written by tfcontainer, which it does not need to run.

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
    echo "$(date '+%F %T') on $(uname -n), with $("$runtime" --version)" >&2
    exec {lifeline}> >(read -r && ! read -r && echo "watch| The watcher was killed, and the program with it." >&2)
    exec "$runtime" exec --nv "${options[@]}" /home/user/project/gpu.sif env $'GREETING=a $b' /opt/tf/bin/tfcontainer-entrypoint /opt/tf/bin/tfcontainer-task \
        --check --quick --gpus 1 --watch --gpus 1 --batch --time-limit 1800 --lifeline "$lifeline" -- "$@"
}

# Keep this line last: the job's exit status is the command's.
task sh -c $'echo "$GREETING $FROM_SITE"; cat /srv/file'
