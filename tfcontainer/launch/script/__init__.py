"""A job as a bash script that a user can read, keep and edit.

The script holds only what must happen outside the container. `node/task.sh` does the rest.
"""

from tfcontainer.host import bash
from tfcontainer.host.bash import Lines, quote
from tfcontainer.launch.job import Job
from tfcontainer.launch.script import binds, container, network, task, variables
from tfcontainer.slurm.script import requeue, tasks


def render(job: Job) -> str:
    """Returns the job's script."""
    request = job.request
    header = ["#!/bin/bash", *request.header()]
    if job.container.own_image:
        header.append("# Written by tfcontainer, which it does not need to run.")
    else:
        header.append("# Written by tfcontainer")

    functions = [binds.definitions(job.container.site.binds + job.binds), _task(job)]
    launch = f"task {bash.join(task.command(job))}"
    launcher = []
    if request.shape.several_tasks:
        header.append(tasks.SHELLCHECK)
        defined = [name for lines in functions for name in _function_names(lines)]
        launcher = tasks.launcher(defined, *network.workers_host(job.container.site.network))
        launch = f"all_ranks {launch}"

    trap = []
    ending = ["# Keep this line last: the job's exit status is the command's.", launch]
    if request.requeue:
        trap = requeue.trap(request.requeue, job.folder)
        ending = requeue.loop(launch, request)

    preparation = [
        *(requeue.restart(request) if request.logs else []),
        *variables.pack(job.env),
        *container.setup(job.container.site),
        "set -euo pipefail",
        f"cd {quote(str(job.folder))}",
        *container.runtime(job.container),
    ]
    return bash.text(header, trap, preparation, *functions, launcher, ending)


def _function_names(lines: Lines) -> list[str]:
    return [line.removesuffix("() {") for line in lines if line.endswith("() {")]


def _task(job: Job) -> Lines:
    """Defines `task`, which runs its arguments in the image."""
    gpu = job.request.shape.gpus_per_task > 0
    choice, program = task.program(job)
    body = [
        *container.options(job.container),
        *choice,
        *(line for bind in job.binds for line in binds.required(bind)),
    ]
    if gpu:
        body += network.settings(job.container.site.network)
    else:
        body.append("export CUDA_VISIBLE_DEVICES=''  # a CPU job; unset would mean every GPU")
    body += [*container.host_folders(job.container), container.INTRODUCTION, *task.lifeline(job)]

    start = f"{container.start(job.container, has_env=bool(job.env), nv=gpu)} {program} \\"
    arguments = f'    {" ".join(task.arguments(job))} "$@"'
    if job.request.shape.several_tasks:
        body += tasks.supervise([start, arguments], requeue=bool(job.request.requeue))
    else:
        body += [f"exec {start}", arguments]
    return bash.function("task", *body)
