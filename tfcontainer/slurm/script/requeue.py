"""The lines for a job that starts again: by Slurm's choice, or by its own near the time limit."""

from pathlib import Path

from tfcontainer.bash import Lines, quote
from tfcontainer.slurm.request import Requeue, ResourceRequest
from tfcontainer.training import REQUEUE_STATUS


def restart(request: ResourceRequest) -> Lines:
    """Keeps the log through a restart, and names the restart in it."""
    lines = [
        "if [[ -n ${SLURM_RESTART_COUNT-} ]]; then",
        '    echo "Restart $SLURM_RESTART_COUNT: the job was requeued, and starts again." >&2',
    ]
    if request.empties_log:
        lines += [
            "elif [[ $0 == */slurm_script ]]; then  # only a new job empties the log",
            '    for stream in "/proc/$$/fd/"{1,2}; do [[ ! -f $stream ]] || : >"$stream"; done',
        ]
    return [*lines, "fi"]


def trap(requeue: Requeue, folder: Path) -> Lines:
    """Turns Slurm's warning of the time limit into a file that the program can see."""
    return [
        "# Near the time limit, this file tells the program to save and exit.",
        f'export TFCONTAINER_STOP_FILE={quote(str(folder / ".stop"))}"-$SLURM_JOB_ID"',
        f"export TFCONTAINER_STOP_MARGIN={requeue.margin}",
        'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}',
        """trap 'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}' EXIT""",
        """trap 'touch "$TFCONTAINER_STOP_FILE"; woken=1' USR1""",
    ]


def loop(launch: str, requeue: Requeue) -> Lines:
    """Runs `launch`, and puts the job back in the queue if the program saved when it was told."""
    limit = requeue.limit
    return f"""\
{launch} &
pid=$! woken=1
while ((woken)); do  # a signal ends `wait` early
    woken=0 status=0
    wait "$pid" || status=$?
done

# Slurm's own count of restarts would include those for a failed node, or by support.
requeue_file=$TFCONTAINER_STOP_FILE.requeues requeues=0
if [[ -n ${{SLURM_RESTART_COUNT-}} && -s $requeue_file ]]; then requeues=$(<"$requeue_file"); fi
if ((status == 0)) && [[ -e $TFCONTAINER_STOP_FILE.saved ]]; then status={REQUEUE_STATUS}; fi
if ((status == {REQUEUE_STATUS})) && [[ -e $TFCONTAINER_STOP_FILE ]]; then
    if ((requeues < {limit})); then
        echo $((requeues + 1)) >"$requeue_file"
        echo "Saved before the time limit. Requeueing: $((requeues + 1)) of at most {limit}." >&2
        # The plain id of an array's last element would requeue them all.
        element=${{SLURM_ARRAY_TASK_ID:+${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID}}
        scontrol requeue "${{element:-$SLURM_JOB_ID}}"
        exit "$status"
    fi
    echo "error: Saved, but unfinished after $requeues requeue(s). [slurm-time-limit]" >&2
    echo "  Fix: submit it again to go on, with a larger --time or --max-requeues." >&2
fi
rm -f "$requeue_file"
exit "$status\"""".splitlines()
