"""An interactive bash in which `python` is the image's, whatever the user's ~/.bashrc activates."""

from dataclasses import replace
from typing import NoReturn

from tfcontainer.host import paths
from tfcontainer.launch import local, plan
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.job import Job
from tfcontainer.launch.script import render
from tfcontainer.slurm import claims, interactive

# Earlier and third-party images lack these files, so every image gets this machine's.
FILES = Bind(
    str(paths.IMAGES / "rootfs/opt/tf/etc/tfcontainer/shell"), "/.tfcontainer-shell", read_only=True
)
LAUNCHER = f"{FILES.destination}/bin/bash"

_BASH = ("bash", "/bin/bash", "/usr/bin/bash", "/opt/tf/bin/bash")


def plan_shell(options: plan.Options) -> Job:
    """Plans a shell: in a new job if the options ask for one, and otherwise on this machine."""
    given = options.scheduling
    scheduled = interactive.asks_for_a_job(given)
    if scheduled:
        given = interactive.one_task(given)
    elif not given and not local.has_gpu():
        given = {"gpus": "0"}
    # The watcher would take a pause for thought as a wasted GPU.
    return plan.plan(replace(options, scheduling=given, scheduled=scheduled, watch="off"))


def start(job: Job) -> NoReturn:
    """Replaces this process with the shell."""
    job = with_launcher(job)
    claims.claim_for_this_run(job.container.image)
    if not job.is_batch:
        local.run(job)
    local.restore_signals()
    interactive.srun(render(replace(job, request=replace(job.request, logs=None))), job.request)


def with_launcher(job: Job) -> Job:
    """Returns the job, started through the launcher if its command may be an interactive bash."""
    program, *arguments = job.command
    if program not in _BASH or (arguments and not arguments[0].startswith(("-i", "-l", "--login"))):
        return job
    return replace(job, command=(LAUNCHER, *arguments), binds=(*job.binds, FILES))
