"""A job as a bash script that a user can read, keep and edit. No I/O happens here."""

import re

from tfcontainer import bash
from tfcontainer.bash import Lines, quote
from tfcontainer.job.model import Job
from tfcontainer.job.script import binds, container, watcher
from tfcontainer.slurm.script import node, requeue, tasks

_NOT_STARTED = "The command was not started. To run it without the check, pass --check off."


def render(job: Job) -> str:
    request = job.request
    header = ["#!/bin/bash", *request.header()]
    if job.container.own_image:
        header.append("# Written by tfcontainer, which it does not need to run.")
    else:
        header.append("# Written by tfcontainer")

    functions = {
        binds.ADD_BIND: binds.definitions(job.container.site.binds + job.binds),
        "container": _container(job),
        "check_first": _check(job),
        "task": _task(job),
    }
    launch = f"task {bash.join(_command(job))}"
    launcher = []
    if request.shape.several_tasks:
        header.append(tasks.SHELLCHECK)
        launcher = tasks.launcher([name for name, lines in functions.items() if lines])
        launch = f"all_ranks {launch}"

    trap = []
    ending = ["# Keep this line last: the job's exit status is the command's.", launch]
    if request.requeue:
        trap = requeue.trap(request.requeue, job.folder)
        ending = requeue.loop(launch, request.requeue)

    return bash.text(
        header,
        trap,
        requeue.restart(request) if request.logs else [],
        container.setup(job.container.site),
        ["set -euo pipefail", f"cd {quote(str(job.folder))}", *container.runtime(job.container)],
        *functions.values(),
        launcher,
        ending,
    )


def _container(job: Job) -> Lines:
    gpu = job.request.shape.gpus_per_task > 0
    body = [
        *container.options(job.container, gpu=gpu),
        *watcher.bind(job),
        *map(binds.if_there, job.auto_binds),
        *(line for bind in job.binds for line in binds.required(bind)),
        *binds.scratch(),
    ]
    if not gpu:
        body.append("export CUDA_VISIBLE_DEVICES=''  # a CPU job; unset would mean every GPU")
    settings = [f"{name}={value}" for name, value in job.env.items()]
    body.append(container.become(job.container, settings, nv=gpu))
    return ["# Becomes a command in the image.", *bash.function("container", *body)]


def _is_checked(job: Job) -> bool:
    return job.check != "off" and job.command[0] != "check"


def _check(job: Job) -> Lines:
    if not _is_checked(job):
        return []
    # By its full path, since --env may replace PATH.
    words = ["/opt/tf/bin/check" if job.container.own_image else "check"]
    if job.check == "quick":
        words.append("--quick")
    words += _devices(job)
    if job.python:
        words += ["--python", job.python]
    body = [
        f"(container {bash.join(words)}) >&2 </dev/null && return",
        "local status=$?",
        "((status > 2)) ||  # the container did not start, so the check never ran",
        f'    echo "{_NOT_STARTED}" >&2',
        'return "$status"',
    ]
    return [
        "# A failed check ends the job, with the cause in the log.",
        *bash.function("check_first", *body),
    ]


def _task(job: Job) -> Lines:
    shape = job.request.shape
    first, command = watcher.start(job)
    steps = ["check_first", command] if _is_checked(job) else [command]
    body = [*node.share(shape), *first]
    if shape.several_tasks:
        body += [*tasks.configure(), container.INTRODUCTION]
        body += tasks.supervise(" && ".join(steps), requeue=bool(job.request.requeue))
    else:
        body += [container.INTRODUCTION, *steps]
    return bash.function("task", *body)


def _command(job: Job) -> list[str]:
    """`check` as the command checks what the job asked for, unless it is told otherwise."""
    told = any(re.match(r"--(cpu|gpus)\b", word) for word in job.command)
    return [*job.command, *(_devices(job) if job.command[0] == "check" and not told else [])]


def _devices(job: Job) -> list[str]:
    gpus = job.request.shape.gpus_per_task
    return ["--gpus", str(gpus)] if gpus else ["--cpu"]
