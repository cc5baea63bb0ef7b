"""Commands that launch jobs."""

import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tfcontainer import apptainer, labels
from tfcontainer.cli.job_options import SITE, job_command, parse
from tfcontainer.errors import Error
from tfcontainer.job import absent, inherited, local, log, modules, plan, refusals, sites, slurm
from tfcontainer.job.model import Container, Job
from tfcontainer.job.script import render


@job_command(scheduled=True)
def script(**options: Any) -> None:
    """Print a Slurm job script, to keep, edit and sbatch.

    \b
    Example:
      tfcontainer script --gpus 1 --time 2:00:00 tf.sif -- python train.py > train.sbatch
    """
    job = plan.plan(parse(**options))
    try:
        plan.require_files(job)
    except Error as error:
        _warn(error)
    if doubt := absent.script(job):
        _warn(doubt)
    for folder in {path.parent for path in log.paths(job) if not path.parent.is_dir()}:
        _warn(f"create {folder} first, or the job will fail with no log.")
    if names := inherited.overriding(job.directives):
        _warn(f"sbatch obeys your shell over the script. First: unset {' '.join(names)}")
    click.echo(render(job), nl=False)


@job_command(scheduled=True)
@click.option("--wait", "-W", is_flag=True, help="Wait for the job, and exit with its code.")
def submit(wait: bool, **options: Any) -> None:
    """Submit a command to Slurm, to run in an image.

    \b
    Example:
      tfcontainer submit --gpus 1 --partition gpu tf.sif -- python train.py --epochs 10
    """
    job = _ready(plan.plan(parse(**options)))
    text = render(job)
    submission = slurm.submit(job, text)
    where = f" on cluster {submission.cluster}" if submission.cluster else ""
    click.echo(f"Submitted batch job {submission.job_id}{where}")
    for title, path in zip(("Log", "Errors"), submission.logs(), strict=False):
        click.echo(f"{title}: {path}")
    try:
        click.echo(f"Script: {slurm.save(submission, text)}")
    except OSError as error:
        _warn(f"the job is queued, but its script was not saved: {error}.")
    if wait:
        click.echo("Waiting. Ctrl-C leaves the job running.", err=True)
        sys.exit(_report(submission, slurm.wait(submission)))
    reasons = {element.reason for element in slurm.look(submission)}
    if problem := refusals.never_starts(submission.job_id, reasons):
        raise problem


@job_command(scheduled=False)
def run(**options: Any) -> None:
    """Run a command in an image, here and now, with a job's checks.

    \b
    Example:
      tfcontainer run --gpus 0 tf.sif -- python train.py
    """
    job = _ready(plan.plan(parse(scheduled=False, **options)))
    # Only a task that Slurm started has this variable. salloc's shell may be on the login node.
    if shutil.which("sbatch") and "SLURMD_NODENAME" not in os.environ:
        _warn(
            "this looks like a login node, which others share. For real work, use submit or srun."
        )
    local.run(job)


@click.command(params=[SITE])
@click.argument("image", type=click.Path(path_type=Path))
@click.option(
    "--root",
    required=True,
    type=click.Path(path_type=Path, file_okay=False),
    help="The folder of modulefiles, as given to 'module use'.",
)
@click.option("--version", help="The module's version. Default: the image's TensorFlow's.")
@click.option(
    "--program",
    "programs",
    multiple=True,
    metavar="NAME",
    help=f"One more program to put on PATH, besides {', '.join(modules.PROGRAMS)}. Repeatable.",
)
def module(
    image: Path, root: Path, version: str | None, programs: tuple[str, ...], site: str | None
) -> None:
    """Publish an image as a module, for Lmod and Environment Modules.

    \b
    Example:
      tfcontainer module /apps/images/tf-2.22.sif --root /apps/modules
    """
    own_image = bool(labels.read(image).own)
    container = _with_runtime(plan.container(image, sites.find(site), own_image=own_image))
    plan.require_runnable(container)
    modulefile, replaces = modules.write(container, root, version, programs)
    if replaces:
        _warn(
            f"{modules.NAME}/{modulefile.name} ran another image until now. To have both, publish "
            "that one again, and give this one another --version."
        )
    click.echo(f"Wrote {modulefile}\nIt runs {container.image}, which must stay there.\n\nNext:")
    click.echo(f"  module use {shlex.quote(str(root.absolute()))}")
    click.echo(f"  module load {modules.NAME}/{modulefile.name}")


def _report(submission: slurm.Submission, elements: list[slurm.Element]) -> int:
    """Says how the job ended, and explains its first failure."""
    from tfcontainer.job.explain import explain_job  # slow to import

    for element in elements:
        name = submission.job_id + f"_{element.index}" * element.index.isdecimal()
        click.echo(f"Job {name}: {element.state}, exit code {element.exit_code}")
    failed = next((element for element in elements if element.exit_code), None)
    if not failed:
        return 0
    logs = tuple(submission.logs(failed))
    click.echo(f"\n{explain_job(f'JobState={failed.state}', logs)}", err=True)
    return failed.exit_code


def _ready(job: Job) -> Job:
    plan.require_files(job)
    if doubt := absent.script(job):
        _warn(doubt)
    return replace(job, container=_with_runtime(job.container))


def _with_runtime(container: Container) -> Container:
    site = container.site
    if apptainer.site_runtime() or site.runtime or site.setup:
        return container
    return replace(container, fallback_runtime=apptainer.provision())


def _warn(message: object) -> None:
    click.echo(f"warning: {message}", err=True)
