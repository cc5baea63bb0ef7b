"""The text of job scripts."""

import csv
import os
import re
import subprocess
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import ROOT, need, run, tfcontainer
from tests.support.texts import TEXT
from tfcontainer.diagnosis.logs.rank import judge
from tfcontainer.diagnosis.logs.scan import scan_lines
from tfcontainer.launch import sites
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.job import Container, Job, Watch
from tfcontainer.launch.plan import Options, plan
from tfcontainer.launch.script import render, wrapper
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.request import Requeue, ResourceRequest

SHAPES = [Shape(0), Shape(1), Shape(0, 1, True), Shape(2, 2, True)]


def job_with(arguments, value, folder, **request):
    name = "".join(filter(str.isprintable, value))
    container, bind = Container(Path(f"/{name}.sif")), Bind("/data", f"/data/{name}")
    command = ("python", *arguments)
    binds = (bind, Bind("$PLACE", f"/mnt/${{PLACE}}{name.replace('$', '')}.x", has_variables=True))
    return Job(
        container, command, folder, ResourceRequest(**request), "off", binds=binds, env={"A": value}
    )


def binds_in(arguments):
    found = []
    for option, value in pairwise(arguments):
        if option == "--bind":
            found.append(tuple(value.split(":")))
        elif option == "--mount":
            kind, source, destination = next(csv.reader([value]))
            assert kind == "type=bind"
            found.append((source.removeprefix("source="), destination.removeprefix("destination=")))
    return found


@given(arguments=st.lists(TEXT, max_size=4), value=TEXT, name=TEXT, shape=st.sampled_from(SHAPES))
def test_users_text_arrives_unchanged(tmp_path, arguments, value, name, shape):
    programs = {
        "apptainer": 'printf \'%s\\0\' "$PWD" "$APPTAINERENV_TFCONTAINER_ENV" "$@" >arguments',
        "srun": 'shift 3; { "$@" 2>&1 >&3 | sed "s/^/0: /" >&2; } 3>&1 | sed "s/^/0: /"',
    }
    for program, body in programs.items():
        (tmp_path / program).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / program).chmod(0o755)
    folder = tmp_path / f"in{name}"
    folder.mkdir(parents=True, exist_ok=True)
    job = job_with(arguments, value, folder, shape=shape)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": 1, "PLACE": "/var"}
    env["BASH_FUNC_timeout%%"] = "() { false; }"  # for speed, none of the node's folders is usable

    run(
        "bash",
        input=render(job),
        env=env | {"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NTASKS": 1},
    )

    cwd, packed, *received = os.fsdecode((folder / "arguments").read_bytes()).split("\0")[:-1]
    image, command = received.index(str(job.container.image)), ["--", "python", *arguments]
    assert Path(cwd) == folder.resolve()
    unpack = [*received[image + 1 :][:4], "/usr/bin/printenv", "A"]
    printed = subprocess.check_output(unpack, env={"TFCONTAINER_ENV": packed})
    assert os.fsdecode(printed) == f"{value}\n"
    assert received[-len(command) :] == command
    fixed, variable = job.binds
    asked = [
        ("/data", fixed.destination),
        ("/var", variable.destination.replace("${PLACE}", "/var")),
    ]
    assert binds_in(received[:image])[:2] == asked
    assert not list(tmp_path.rglob("owned"))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("requeue", [None, Requeue(60, 2)])
def test_scripts_pass_shellcheck(shape, requeue):
    need("shellcheck", install="shellcheck")
    arguments = ["~/data", "done", "a,b", "it's", "$HOME", "\\n"]
    logs = Logs(Path("/w"), "a", "ada")
    job = job_with(
        arguments, "0,1", Path("/w"), shape=shape, requeue=requeue, logs=logs, empties_log=True
    )
    for has_watcher in (True, False, None):
        container = replace(job.container, has_watcher=has_watcher)
        script = render(replace(job, container=container, check="quick", watch=Watch()))
        assert run("shellcheck", "-", input=script).stdout == ""


@settings(max_examples=6)  # each has many texts, as shellcheck is slow to read a script
@given(texts=st.lists(TEXT, min_size=40, max_size=40))
def test_users_text_passes_shellcheck(texts):
    need("shellcheck", install="shellcheck")
    jobs = [job_with(texts, text, Path("/w")) for text in texts]
    binds = tuple(bind for job in jobs for bind in job.binds)
    env = {f"A{number}": text for number, text in enumerate(texts)}
    script = render(replace(jobs[-1], binds=binds, env=env))
    assert run("shellcheck", "-", input=script).stdout == ""


@pytest.mark.parametrize("profile", sorted(ROOT.glob("sites/*.toml")), ids=lambda path: path.stem)
def test_each_sites_scripts_and_wrappers_pass_shellcheck(profile):
    need("shellcheck", install="shellcheck")
    container = Container(Path("/tf.sif"), sites.read(profile), own_image=False)
    container = replace(container, has_watcher=False, has_other_folders=True)
    job = Job(container, ("true",), Path("/w"), env={"TOKEN": None, "PIP_CERT": None})
    for script in (render(job), wrapper.render(container, "python", gpu=True)):
        assert run("shellcheck", "-", input=script).stdout == ""


def example_script():
    given = {"gpus": "1", "time": "2:00:00"}
    command = ["python", "train.py"]
    job = plan(Options(image=Path("absent"), command=command, scheduling=given))
    folder = Path("/home/user/project")
    binds = (Bind(str(folder), str(folder)),)
    container = Container(folder / "tf.sif")
    return render(replace(job, container=container, folder=folder, binds=binds))


def test_the_example_script_is_what_the_launcher_writes():
    assert (ROOT / "singularity/examples/train.sbatch").read_text() == example_script()


def test_a_gpu_is_the_default_and_is_checked_first(work):
    script = tfcontainer("script", "-t", "10", "gpu", "--", "python", "train.py", "-t", "5").stdout
    assert "#SBATCH --time=10\n#SBATCH --gpus=1\n" in script
    assert " exec --nv " in script
    assert script.index("check --quick --gpus 1") < script.index("python train.py -t 5")


@pytest.mark.parametrize(
    "arguments", ["--gpus=0 gpu", "--gpus=a100:0 gpu", "--gres=gpu:0 gpu", "cpu"]
)
def test_a_cpu_job_asks_for_no_gpu_and_sees_none(work, arguments):
    script = tfcontainer("script", *arguments.split(), "--", "true").stdout
    assert "#SBATCH --g" not in script
    assert "--nv" not in script
    assert "export CUDA_VISIBLE_DEVICES=''" in script


def test_a_script_may_be_written_early_but_warns(work):
    result = tfcontainer(
        "script", "--output=logs/%j.out", "later.sif", "--", "true", env={"PATH": work}
    )
    assert "there is no image" in result.stderr
    assert f"create {work}/logs first" in result.stderr
    assert f" {work}/later.sif " in result.stdout


def test_a_node_without_a_runtime_says_so(tmp_path):
    script = render(Job(Container(Path("/tf.sif")), ("true",), tmp_path))
    assert "module" in run("/bin/bash", input=script, env={"PATH": tmp_path}, status=127).stderr


@pytest.mark.parametrize(
    ("arguments", "last_line"),
    [
        ("-G2 gpu -- check", "task check --gpus 2"),
        ("-G0 gpu -- check --json", "task check --json --cpu"),
        ("gpu -- check --cpu", "task check --cpu"),
    ],
)
def test_check_as_the_command_checks_what_the_job_asked_for(work, arguments, last_line):
    assert tfcontainer("script", *arguments.split()).stdout.splitlines()[-1] == last_line


def test_variables_that_would_override_the_script_are_named(work):
    env = {"SBATCH_GPUS": "4", "SBATCH_ACCOUNT": "mine", "SBATCH_PARTITION": "other"}
    result = tfcontainer("script", "-pgpu", "gpu", "--", "true", env=env)
    assert "#SBATCH --account=mine\n" in result.stdout
    assert "unset SBATCH_GPUS SBATCH_PARTITION\n" in result.stderr


@pytest.mark.parametrize("as_file", [True, False])
def test_a_failed_set_up_is_quoted_as_written(tmp_path, as_file):
    setup = ("load() { true; return 3; }\ntrue", "load 'a b' $HOME")
    container = Container(Path("/tf.sif"), sites.Site(setup=setup))
    script = render(Job(container, ("true",), tmp_path))
    (tmp_path / "script").write_text(script)
    printed = run("bash", *([tmp_path / "script"] if as_file else ["-c", script]), status=1).stderr
    assert printed == "error: the set-up in the site profile failed at: load 'a b' $HOME\n"


def test_explain_knows_each_error_that_our_scripts_print():
    container = Container(Path("/tf.sif"), sites.Site(setup=("true",), bind_command="true"))
    request = ResourceRequest(Shape(1, 1, True), requeue=Requeue(60, 2))
    job = Job(
        container, ("true",), Path("/w"), request, binds=(Bind("$A", "/a", has_variables=True),)
    )
    job = replace(job, env={"TOKEN": None})
    shipped = ["tfcontainer/node/guest.sh", "images/rootfs/opt/tf/bin/tfcontainer-entrypoint"]
    shipped.append("tfcontainer/node/task.sh")
    texts = [render(job), wrapper.render(container, "python", gpu=True)]
    texts += [(ROOT / name).read_text() for name in shipped]
    causes = set()
    for line in re.findall(r'(error: [^"]*)"', "".join(texts)):
        causes.add(",".join(finding.cause for finding in judge([scan_lines([line])]).findings))
    assert causes == {
        *("site-setup-failed", "runtime-missing", "task-failed", "slurm-time-limit"),
        *("driver-not-loaded", "check-cannot-run", "command-not-found"),
        *("bind-source-missing", "container-start-failed", "variable-not-set"),
    }
