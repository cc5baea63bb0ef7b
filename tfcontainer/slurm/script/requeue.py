"""The lines for a job that starts again: by Slurm's choice, or by its own near the time limit."""

from pathlib import Path

from tfcontainer.host.bash import Lines, quote
from tfcontainer.slurm.request import Requeue, ResourceRequest
from tfcontainer.training import REQUEUE_STATUS


def restart(request: ResourceRequest) -> Lines:
    """Returns the lines that keep the log through a restart, and name the restart in it."""
    notice = "Restart $SLURM_RESTART_COUNT: the job was requeued, and starts again."
    lines = [f'[[ -z ${{SLURM_RESTART_COUNT-}} ]] || echo "{notice}" >&2']
    if request.empties_log:
        is_new = "[[ $0 == */slurm_script && -z ${SLURM_RESTART_COUNT-} ]]"
        lines.append(f"{is_new} && : >/proc/$$/fd/1 2>/proc/$$/fd/2  # a new job empties the log")
    return lines


def trap(requeue: Requeue, folder: Path) -> Lines:
    """Returns the lines that turn Slurm's warning of the time limit into a stop file."""
    return [
        "# Near the time limit, this file tells the program to save and exit.",
        f'export TFCONTAINER_STOP_FILE={quote(str(folder / ".tfcontainer-stop"))}"-$SLURM_JOB_ID"',
        f"export TFCONTAINER_STOP_MARGIN={requeue.margin}",
        'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}',
        """trap 'rm -f "$TFCONTAINER_STOP_FILE"{,.saved}' EXIT""",
        """trap 'touch "$TFCONTAINER_STOP_FILE"; woken=1' USR1""",
    ]


def loop(launch: str, request: ResourceRequest) -> Lines:
    """Returns the lines that run `launch`, and requeue the job if the program saved in time."""
    assert request.requeue
    limit, ranks_saved = request.requeue.limit, ""
    if request.shape.several_tasks:
        saved = "((status == 0)) && [[ -e $TFCONTAINER_STOP_FILE.saved ]]"
        ranks_saved = f"if {saved}; then status={REQUEUE_STATUS}; fi\n"
    return f"""\
{launch} &
pid=$! woken=1
while ((woken)); do  # a signal ends `wait` early
    woken=0 status=0
    wait "$pid" || status=$?
done

{ranks_saved}if ((status == {REQUEUE_STATUS})) && [[ -e $TFCONTAINER_STOP_FILE ]]; then
    date >>"$TFCONTAINER_STOP_FILE.requeues"  # Slurm's own count includes restarts by others
    count=$(wc -l <"$TFCONTAINER_STOP_FILE.requeues")
    if ((count <= {limit})); then
        echo "Saved before the time limit. Requeueing: $count of at most {limit}." >&2
        # The plain id of an array's last element would requeue them all.
        element=${{SLURM_ARRAY_TASK_ID:+${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID}}
        scontrol requeue "${{element:-$SLURM_JOB_ID}}"
        exit "$status"
    fi
    echo "error: Saved, but unfinished after {limit} requeue(s). [slurm-time-limit]" >&2
    echo "  Fix: submit it again to go on, with a larger --time or --max-requeues." >&2
fi
rm -f "$TFCONTAINER_STOP_FILE.requeues"
exit "$status\"""".splitlines()
