#!/bin/bash
#SBATCH --job-name=printenv
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=30
#SBATCH --mem=1G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
# Written by tfcontainer, which it does not need to run.
# shellcheck disable=SC2317,SC2329  # srun calls the functions

# Near the time limit, this file tells the program to save and exit.
export TFCONTAINER_STOP_FILE=/home/user/project/.stop"-$SLURM_JOB_ID"
export TFCONTAINER_STOP_MARGIN=300
rm -f "$TFCONTAINER_STOP_FILE"{,.saved}
trap 'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}' EXIT
trap 'touch "$TFCONTAINER_STOP_FILE"; woken=1' USR1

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
    export CUDA_VISIBLE_DEVICES=''  # a CPU job; unset would mean every GPU
    exec "$runtime" exec "${options[@]}" /home/user/project/tf.sif "$@"
}

task() {
    if [[ -n ${SLURM_CPUS_ON_NODE-} ]]; then  # TensorFlow would count the whole node's cores
        cpus=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}
        export TF_NUM_INTRAOP_THREADS=${TF_NUM_INTRAOP_THREADS:-$cpus}
        export TF_NUM_INTEROP_THREADS=${TF_NUM_INTEROP_THREADS:-$((cpus > 2 ? cpus : 2))}
        export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$cpus}
    fi
    workers=\"${TFCONTAINER_WORKERS//,/\",\"}\"
    layout='{"cluster": {"worker": [%s]}, "task": {"type": "worker", "index": %d}}'
    # shellcheck disable=SC2059
    TF_CONFIG=$(printf "$layout" "$workers" "$SLURM_PROCID")
    # gRPC would send the workers' traffic to a web proxy.
    hosts=$(tr , '\n' <<<"$TFCONTAINER_WORKERS" | cut -d: -f1 | paste -sd,)
    export TF_CONFIG no_grpc_proxy="$hosts,${no_grpc_proxy:-${no_proxy:-localhost}}"
    echo "$(date '+%F %T') on $(uname -n), with $("$runtime" --version)" >&2
    # srun reports the highest status, which should be that of the rank that failed first.
    trap 'kill -KILL $!; exit 1' TERM
    (container /opt/tf/bin/check --quick --cpu) >&2 </dev/null && container "$@" &  # TensorFlow may outlast a TERM
    status=0
    wait $! || status=$?
    if ((status == 75)) && [[ -e $TFCONTAINER_STOP_FILE ]]; then
        touch "$TFCONTAINER_STOP_FILE.saved"  # a failure would end those still saving
        exit 0
    fi
    ((status == 0)) || echo "error: rank $SLURM_PROCID on $(uname -n) failed with exit status $status." >&2
    exit "$status"
}

# A free port that differs by job and task, below those that Linux hands out.
address() {
    port=$((20000 + (SLURM_JOB_ID * 32 + SLURM_PROCID) % 12000))
    while (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 32)); done
    echo "worker $(uname -n):$port"
}

on_each_task() {
    shared=$(declare -p runtime; declare -f address container task)
    # One failed task ends them all. srun inherits neither the environment nor the CPUs.
    srun --label --kill-on-bad-exit --export=ALL \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
        bash -euc "$shared; \"\$@\"" bash "$@"
}

addresses=$(on_each_task address | sort -n | sed -n 's/.*: worker //p' | paste -sd,)
export TFCONTAINER_WORKERS=$addresses

on_each_task task printenv TF_CONFIG &
pid=$! woken=1
while ((woken)); do  # a signal ends `wait` early
    woken=0 status=0
    wait "$pid" || status=$?
done

if ((status == 0)) && [[ -e $TFCONTAINER_STOP_FILE.saved ]]; then status=75; fi
if ((status == 75)) && [[ -e $TFCONTAINER_STOP_FILE ]]; then
    restarts=${SLURM_RESTART_COUNT:-0}
    if ((restarts < 10)); then
        echo "Saved before the time limit. Requeueing: $((restarts + 1)) of at most 10." >&2
        # The plain id of an array's last element would requeue them all.
        element=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
        scontrol requeue "${element:-$SLURM_JOB_ID}"
    else
        echo "error: Saved, but unfinished after $restarts requeue(s). [slurm-time-limit]" >&2
        echo "  Fix: submit it again to go on, with a larger --time or --max-requeues." >&2
    fi
fi
exit "$status"
