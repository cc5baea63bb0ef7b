"""The lines that run several tasks under srun. Each is a rank, and a TensorFlow worker."""

from collections.abc import Sequence

from tfcontainer.bash import Lines, function
from tfcontainer.training import REQUEUE_STATUS

SHELLCHECK = "# shellcheck disable=SC2317,SC2329  # srun calls the functions"


def configure() -> Lines:
    """Tells TensorFlow who its fellow workers are."""
    return [
        r"workers=\"${TFCONTAINER_WORKERS//,/\",\"}\"",
        """layout='{"cluster": {"worker": [%s]}, "task": {"type": "worker", "index": %d}}'""",
        "# shellcheck disable=SC2059",
        'TF_CONFIG=$(printf "$layout" "$workers" "$SLURM_PROCID")',
        "# gRPC would send the workers' traffic to a web proxy.",
        """hosts=$(tr , '\\n' <<<"$TFCONTAINER_WORKERS" | cut -d: -f1 | paste -sd,)""",
        'export TF_CONFIG no_grpc_proxy="$hosts,${no_grpc_proxy:-${no_proxy:-localhost}}"',
    ]


def supervise(command: str, *, requeue: bool) -> Lines:
    """Runs a rank's command, and says how it ended."""
    lines = [
        "# srun reports the highest status, which should be that of the rank that failed first.",
        "trap 'kill -KILL $!; exit 1' TERM",
        f"{command} &  # TensorFlow may outlast a TERM",
        "status=0",
        "wait $! || status=$?",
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
        "if ((status == 0)); then",
        r"""    printf '\nRank %s ended without error.\n' "$SLURM_PROCID" >&2""",
        "else",
        f'    echo "{failed}" >&2',
        "fi",
        'exit "$status"',
    ]


def launcher(functions: Sequence[str]) -> Lines:
    """Finds the workers' addresses, and defines `all_ranks`, which runs one of `functions`."""
    address = function(
        "address",
        "port=$((20000 + (SLURM_JOB_ID * 32 + SLURM_PROCID) % 12000))",
        'while (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do port=$((port + 32)); done',
        'echo "worker $(uname -n):$port of $SLURM_NTASKS"',
    )
    on_each_task = function(
        "on_each_task",
        f"shared=$(declare -p runtime; declare -f address {' '.join(functions)})",
        "# One failed task ends them all. srun inherits neither the environment nor the CPUs.",
        "srun --label --kill-on-bad-exit --export=ALL \\",
        '    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \\',
        r'    bash -euc "$shared; \"\$@\"" bash "$@"',
    )
    require_ranks = function(
        "require_ranks",
        "(($1 > 0 && $1 == rank_count)) && return",
        'echo "error: srun reported no failure, but only $1 rank(s) $2. [task-failed]" >&2',
        'echo "  Fix: submit the job again. If it recurs, send this log to support." >&2',
        "exit 1",
    )
    all_ranks = function(
        "all_ranks",
        "# tee outlasts a TERM, to pass on what the ranks say as they are ended.",
        """{ ranks_ended=$(on_each_task "$@" 2>&1 >&3 3>&- |""",
        "    { trap '' TERM; tee >(grep -ac ': Rank [0-9]* ended without error') >&2; }); } 3>&1",
        'require_ranks "$ranks_ended" "ran to the end"',
    )
    return [
        "# A free port that differs by job and task, below those that Linux hands out.",
        *address,
        "",
        *on_each_task,
        "",
        "# srun can return 0 without having run its tasks, so each rank must be heard from.",
        *require_ranks,
        "",
        *all_ranks,
        "",
        "worker_list=$(on_each_task address | sort -n | sed -n 's/.*: worker //p')",
        "rank_count=${worker_list##* of }",
        'require_ranks "$(grep -c . <<<"$worker_list")" started',
        """TFCONTAINER_WORKERS=$(cut -d' ' -f1 <<<"$worker_list" | paste -sd,)""",
        "export TFCONTAINER_WORKERS",
    ]
