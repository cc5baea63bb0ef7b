"""Commands that launch jobs: `script`, `submit` and `run`."""

import sys
from dataclasses import replace
from typing import Any

import click

from tfcontainer.cli import printing
from tfcontainer.cli.job_options import job_command, parse
from tfcontainer.host.errors import Error
from tfcontainer.launch import local, plan, shell
from tfcontainer.launch.job import Job
from tfcontainer.launch.script import render
from tfcontainer.slurm import client, follow, history, submission
from tfcontainer.slurm.records import Record


@job_command(scheduled=True)
def script(**given: Any) -> None:
    """Print a Slurm job script, to keep, edit and sbatch.

    \b
    Example:
      tfcontainer script --gpus 1 --time 2:00:00 tf.sif -- python train.py > train.sbatch
    """
    job = plan.plan(parse(**given))
    try:
        plan.require_files(job)
    except Error as error:
        printing.warn(error)
    for warning in plan.warnings(job):
        printing.warn(warning)
    assert job.request.logs
    for folder in job.request.logs.folders_to_make():
        printing.warn(
            f"create {folder} first. Before version 23.02, Slurm fails the job with no log."
        )
    if names := job.request.overriding_variables:
        printing.warn(f"sbatch obeys your shell over the script. First: unset {' '.join(names)}")
    click.echo(render(job), nl=False)


@job_command(scheduled=True)
@click.option("--wait", "-W", is_flag=True, help="Wait for the job, and exit with its code.")
def submit(wait: bool, **given: Any) -> None:
    """Submit a command to Slurm, to run in an image.

    \b
    Example:
      tfcontainer submit --gpus 1 --partition gpu tf.sif -- python train.py --epochs 10
    """
    submitted = send(prepare(plan.plan(parse(**given))))
    if wait:
        printing.status("Waiting. Ctrl-C leaves the job running.")
        ended = follow.wait(submitted, printing.status)
        history.remember(ended)
        sys.exit(_print_endings(ended))
    follow.require_can_start(submitted.job, printing.warn)


@job_command(scheduled=False)
def run(**given: Any) -> None:
    """Run a command in an image, here and now, with a job's checks.

    It also serves in a job script of your own. --gpus auto uses a GPU only if the job has one.

    \b
    Example:
      tfcontainer run --gpus 0 tf.sif -- python train.py
    """
    history.remember_this_job()
    given["gpus"] = local.resolve_auto(given["gpus"])
    job = prepare(plan.plan(parse(scheduled=False, **given)))
    if client.is_login_node():
        printing.warn(
            "this looks like a login node, which others share. For real work, use submit or srun."
        )
    local.run(shell.with_launcher(job))


def prepare(job: Job) -> Job:
    """Checks the job's files, prints its warnings, and returns it with a runtime to start it."""
    plan.require_files(job)
    for warning in plan.warnings(job):
        printing.warn(warning)
    return replace(job, container=plan.with_runtime(job.container))


def send(job: Job) -> submission.Submission:
    """Submits the job, and says where its log and its script are."""
    text = render(job)
    submitted = submission.submit(text, job.request, job.container.site.rules)
    lines = [f"Submitted batch job {submitted.job}"]
    for title, path in zip(("Log", "Errors"), submitted.log_paths, strict=False):
        lines.append(f"{title}: {path}")
    try:
        lines.append(f"Script: {submitted.save(text)}")
    except OSError as error:
        printing.warn(f"the job is queued, but its script was not saved: {error}.")
    printing.out("\n".join(lines))
    history.remember_job(submitted.job)
    return submitted


def _print_endings(ended: list[Record]) -> int:
    """Says how the job ended and what it used, and returns the first failure's exit code."""
    from tfcontainer.history import waiting  # slow to import

    printing.out(waiting.states(ended))
    if account := waiting.account(ended):
        printing.status(f"\n{account}")
    return waiting.exit_code(ended)
