"""The lines that run several tasks under srun. Each is a rank, and a TensorFlow worker."""

from collections.abc import Container, Sequence

from tfcontainer.host.bash import Lines, function, quote
from tfcontainer.slurm.layout import Shape
from tfcontainer.training import REQUEUE_STATUS

SHELLCHECK = "# shellcheck disable=SC2317,SC2329  # srun calls the functions"
_CALL = 'eval "$TFCONTAINER_FUNCTIONS"; unset TFCONTAINER_FUNCTIONS; "$@"'


def sharing(shape: Shape, own_variables: Container[str]) -> list[str]:
    """Returns the arguments that tell `node/task.sh` of the other tasks.

    It is not asked to set a variable that the user has set.
    """
    words = []
    if shape.tasks_per_node > 1:
        words += ["--tasks-per-node", str(shape.tasks_per_node)]
        if shape.gpus_per_task and "CUDA_VISIBLE_DEVICES" not in own_variables:
            words += ["--gpus-per-task", str(shape.gpus_per_task)]
    if shape.several_tasks and "TF_CONFIG" not in own_variables:
        words += ["--workers", '"$TFCONTAINER_WORKERS"']
    return words


def supervise(command: Lines, *, requeue: bool) -> Lines:
    """Returns the lines that run a rank's command, and say how it ended."""
    lines = [
        "# srun reports the highest status, which should be that of the rank that failed first.",
        "trap 'kill -KILL $!; exit 1' TERM  # TensorFlow may outlast a TERM",
        *command[:-1],
        f"{command[-1]} &",
        "status=0",
        "wait $! 2>/dev/null || status=$?  # of a crash, bash would quote the whole command",
    ]
    if requeue:
        lines += [
            f"if ((status == {REQUEUE_STATUS})) && [[ -e $TFCONTAINER_STOP_FILE ]]; then",
            '    touch "$TFCONTAINER_STOP_FILE.saved"',
            "    status=0  # a failure would end those still saving",
            "fi",
        ]
    failed = "error: rank $SLURM_PROCID on $(uname -n) failed with exit status $status."
    return [
        *lines,
        f'((status == 0)) || {{ echo "{failed}" >&2; exit "$status"; }}',
        r"""printf '\nRank %s ended without error.\n' "$SLURM_PROCID" >&2""",
    ]


def launcher(functions: Sequence[str], finding_host: Lines, host: str) -> Lines:
    """Defines `all_ranks`, which finds the workers' addresses and runs one of `functions`.

    On each node, `host` is a bash word for its address once `finding_host` has run.
    """
    address = function(
        "address",
        "port=$((20000 + (SLURM_JOB_ID * 32 + SLURM_PROCID) % 12000))",
        'while (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 32)); done',
        *finding_host,
        f'echo "worker {host}:$port"',
    )
    on_each_task = function(
        "on_each_task",
        "local functions",
        f"functions=$(declare -p runtime; declare -f address {' '.join(functions)})",
        "# One failed task ends them all. srun inherits neither the environment nor the CPUs.",
        "TFCONTAINER_FUNCTIONS=$functions srun --label --kill-on-bad-exit --export=ALL \\",
        '    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \\',
        f'    bash -euc {quote(_CALL)} bash "$@"',
    )
    missing = "error: srun reported no failure, but only $ended rank(s) ran to the end."
    all_ranks = function(
        "all_ranks",
        "TFCONTAINER_WORKERS=$(on_each_task address | sort -n | sed -n 's/.*: worker //p' | "
        "paste -sd,)",
        "export TFCONTAINER_WORKERS",
        "# srun can return 0 without having run its tasks, so count those that end well.",
        """{ ended=$(on_each_task "$@" 2>&1 >&3 3>&- |  # after a TERM, they still have a say""",
        "    { trap '' TERM; tee >(grep -ac ': Rank [0-9]* ended without error') >&2; }); } 3>&1",
        r"""((ended == $(tr , '\n' <<<"$TFCONTAINER_WORKERS" | wc -l))) ||""",
        f'    {{ echo "{missing} [task-failed]" >&2; exit 1; }}',
    )
    return [
        "# A free port that differs by job and task, below those that Linux hands out.",
        *address,
        "",
        *on_each_task,
        "",
        *all_ranks,
    ]
