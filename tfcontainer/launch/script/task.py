"""The lines that start `node/task.sh` in the container. It checks, and then runs "$@", watched."""

import re

from tfcontainer.diagnosis.logs.marks import PREFIX
from tfcontainer.host import bash
from tfcontainer.host.bash import Lines
from tfcontainer.launch.job import Job, Watch
from tfcontainer.launch.script import binds
from tfcontainer.launch.script.container import GUEST
from tfcontainer.slurm.script import tasks

_IMAGE_TASK = "/opt/tf/bin/tfcontainer-task"
_HOST_TASK = f"/bin/sh {GUEST.destination}/node/task.sh"
_KILLED = f"{PREFIX}The watcher was killed, and the program with it."
_UNWATCHED = f"{PREFIX}Not watched: this node cannot see tfcontainer."


def program(job: Job) -> tuple[Lines, str]:
    """Returns lines to run first, and the words that start task.sh.

    An image that lacks it gets this machine's.
    """
    image = job.container
    if not image.own_image:
        return [], _HOST_TASK
    if image.has_watcher:
        return [], _IMAGE_TASK
    # A node that cannot see this package still runs the job.
    missing = f"[[ ! -e {bash.quote(GUEST.source)} ]]"
    bring = f"{missing} || starter=({_HOST_TASK}) {binds.adding(GUEST)}"
    if image.has_watcher is None:  # it will most likely be built with one
        return [bring], f'"${{starter[@]-{_IMAGE_TASK}}}"'
    if job.request.shape.several_tasks:  # without TF_CONFIG, each would train by itself
        return binds.required(GUEST), _HOST_TASK
    alone = f"starter=(/bin/sh -c {bash.quote(_only_check(job))} sh)"
    return [alone, bring], '"${starter[@]}"'


def lifeline(job: Job) -> Lines:
    """Returns the line that reports a killed watcher.

    The script itself cannot, as the container has replaced it. So a reader waits on a pipe from the
    watcher, and speaks if that closes early.
    """
    if not _has_lifeline(job):
        return []
    return [f'exec {{lifeline}}> >(read -r && ! read -r && echo "{_KILLED}" >&2)']


def arguments(job: Job) -> list[str]:
    """Returns task.sh's arguments as bash words, with the -- that comes before the command."""
    words = tasks.sharing(job.request.shape, job.env)
    if _is_checked(job):
        words += ["--check", *map(bash.quote, _check_arguments(job))]
    if job.watch:
        words += ["--watch", *_watch_arguments(job, job.watch)]
    return [*words, "--"]


def command(job: Job) -> list[str]:
    """Returns the job's command. A bare `check` is given the job's number of GPUs, or --cpu."""
    names_devices = any(re.match(r"--(cpu|gpus)\b", word) for word in job.command)
    return [
        *job.command,
        *(_devices(job) if job.command[0] == "check" and not names_devices else []),
    ]


def _only_check(job: Job) -> str:
    """Returns the sh code for an older image, which can check but cannot watch."""
    steps = [f'echo "{_UNWATCHED}" >&2'] if job.watch else []
    if _is_checked(job):
        check = bash.join(["/opt/tf/bin/check", *_check_arguments(job)])
        steps.append(f"{check} >&2 </dev/null || exit")
    return "; ".join([*steps, f"shift {len(arguments(job))}", 'exec "$@"'])


def _has_lifeline(job: Job) -> bool:
    """Whether the watcher needs a lifeline. A rank's does not, as its shell waits for it."""
    return bool(job.watch) and not job.request.shape.several_tasks


def _is_checked(job: Job) -> bool:
    return job.check != "off" and job.command[0] != "check"


def _check_arguments(job: Job) -> list[str]:
    words = ["--quick"] if job.check == "quick" else []
    return [*words, *_devices(job), *(["--python", job.python] if job.python else [])]


def _devices(job: Job) -> list[str]:
    gpus = job.request.shape.gpus_per_task
    return ["--gpus", str(gpus)] if gpus else ["--cpu"]


def _watch_arguments(job: Job, watch: Watch) -> list[str]:
    words = ["--gpus", str(job.request.shape.gpus_per_task)]
    if job.request.logs:
        words.append("--batch")
    if job.request.time_limit:
        words += ["--time-limit", str(job.request.time_limit)]
    if watch.strict:
        words.append("--strict")
    if watch.idle_minutes:
        words += ["--idle-limit", f"{watch.idle_minutes:g}"]
    if _has_lifeline(job):
        words += ["--lifeline", '"$lifeline"']
    return words
