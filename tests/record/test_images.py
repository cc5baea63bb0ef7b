"""A job runs the image that it was submitted with. On the real Slurm."""

import re
import shlex
import shutil

import pytest

from tests.record.conftest import WAIT
from tests.support import sifs
from tests.support.commands import run, tfcontainer
from tests.support.users import give

# What a build and a pull both do, without the seconds that they take.
REPLACE = """\
import sys
from pathlib import Path
from tfcontainer.image import output
with output.replacing(Path("tf").absolute(), folder=True, force=True) as new:
    (new / ".singularity.d/env").mkdir(parents=True)
"""
WHICH = "import os; print('variable', os.environ.get('FROM_IMAGE'))\n"


@pytest.fixture
def builder(project, toy_stack, users_cache):
    """Runs a tfcontainer command as the user, with the toy's packages at hand."""

    def builder(*arguments, **options):
        return project.tfcontainer(*arguments, "--stack", toy_stack, env=users_cache, **options)

    return builder


def kept(project):
    return list(project.folder.glob(".*.kept"))


def test_a_rebuild_while_a_job_waits_keeps_its_image_until_it_has_run(project, builder):
    project.write({"train.py": WHICH})
    job = project.submit()
    recorded = project.show(job)["content_digest"]
    project.write({"environment.yml": "dependencies: [python]\nvariables:\n  FROM_IMAGE: new\n"})
    built = builder("build", "--environment=environment.yml", "--force", online=True)
    assert f"The old image is kept for job {job}" in built.stderr
    assert recorded not in project.tfcontainer("inspect", "tf.sif").stdout
    assert "variable None" in project.finish(job)
    assert project.listed(job)["verdict"] == "ok"
    assert kept(project) == []

    # Now that it is gone, rerun gives the build that brings it back.
    advice = project.tfcontainer("rerun", job, status=1).stderr
    build = shlex.split(re.search(r"tfcontainer (build --from .*)", advice)[1])
    builder(*build, online=True)
    again = project.rerun(job)
    assert "variable None" in project.wait(again)
    assert project.show(job, again)["packages"] == []


def test_a_job_goes_on_when_its_folder_image_is_replaced(project, toy_folder):
    shutil.copytree(toy_folder, project.folder / "tf", symlinks=True)
    project.write({"train.py": WAIT + "import numpy\nprint('sum', numpy.ones(3).sum())\n"})
    job = project.submit(image="tf")
    project.start(job)
    assert f"kept for job {job}" in project.run("python", "-c", REPLACE).stderr
    project.go_on()
    assert "sum 3.0" in project.wait(job)
    assert project.run("python", "-c", REPLACE).stderr == ""
    assert kept(project) == []
    assert project.listed(job)["verdict"] == "ok"
    assert (project.folder / "tf/.gitignore").read_text() == "*\n"


def test_a_job_in_a_hidden_partition_keeps_its_image(project):
    project.write({"train.py": "", "tf/.singularity.d/env/a": ""})
    slurm = project.user.cluster
    slurm.run("scontrol", "create", "PartitionName=condo", "Nodes=ALL", "Hidden=YES")
    job = project.submit("--partition=condo", "--gpus=0", image="tf")
    try:
        assert f"kept for job {job}" in project.run("python", "-c", REPLACE).stderr
        assert project.listed(job)["state"] == "PENDING"
    finally:
        slurm.run("scancel", job)
        slurm.run("scontrol", "delete", "PartitionName=condo")


def test_an_image_that_is_replaced_by_hand_is_told_and_stops_a_frozen_job(project):
    project.write({"train.py": "print('ran')\n"})
    live, frozen = project.submit(), project.submit("--frozen")
    sifs.overwrite(project.folder / "tf.sif", 48, b"another build id")
    log = project.finish(live)
    assert "\nran\n" in log
    assert "tf.sif changed. [code-changed]" in log
    assert "\nran\n" not in project.finish(frozen)
    assert project.listed(frozen)["verdict"] == "freeze-failed"


def test_another_user_builds_an_export_and_gets_the_same_result(
    project, cluster, toy_stack, scratch, runtime, installation
):
    program = """\
import sys, numpy
from lib.data import rows
print("result", numpy.random.default_rng(int(sys.argv[2])).normal(size=rows()).sum())
"""
    data = "def rows():\n    return len(open('rows.csv').read())\n"
    project.write({"train.py": program, "lib/data.py": data, "rows.csv": "1,2,3\n"})
    project.write({".gitignore": "tf.sif\n", "kaggle.json": '{"key": "mine"}'})
    project.git("init", "-q")
    project.git("add", "-A")
    project.git("commit", "-qm", "one")
    command = ["python", project.folder / "train.py", "--seed", "7", "--api-key", "s3cr3t-value"]
    job = project.submit("--partition=short", "--time=5", command=command)
    (result,) = re.findall("result .*", project.finish(job))
    project.write({"lib/data.py": "later\n"})

    exported = give(scratch) / "export"
    project.tfcontainer("show", job, "--export", exported)
    assert run("grep", "-rE", "s3cr3t|mine|short", exported, status=1).stdout == ""
    shutil.rmtree(project.folder)
    theirs = shutil.copytree(exported, scratch / "theirs")
    tfcontainer("build", "--from", "tf.lock", "--stack", toy_stack, cwd=theirs)
    path = f"PATH={installation}/bin:{runtime.parent}:/usr/bin"
    cluster.run("env", path, "API_KEY=x", theirs / "tfcontainer-job.sh", "--wait", "-olog")
    assert re.findall("result .*", (theirs / "log").read_text()) == [result]
