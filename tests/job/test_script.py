"""launch.sh, and the settings that go before it. The runtime is a stand-in."""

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

from tests.node.test_explain import explain
from tests.support.commands import ROOT, answer, need, run, tfcontainer
from tests.support.launching import NO_NODE_FOLDERS, runtimes_arguments
from tests.support.texts import TEXT
from tfcontainer.launch import sites
from tfcontainer.launch.binds import IMAGE_FOLDERS, Bind
from tfcontainer.launch.job import Container, Job, Watch
from tfcontainer.launch.plan import Options, plan
from tfcontainer.launch.script import LAUNCH_SH, render, render_wrapper
from tfcontainer.runtime.labels import ImageKind
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.request import Requeue, ResourceRequest

SHAPES = [Shape(0), Shape(1), Shape(0, 1, True), Shape(2, 2, True)]


def job_with(arguments, value, folder, **request):
    name = "".join(filter(str.isprintable, value))
    container, bind = Container(Path(f"/{name}.sif")), Bind("/usr", f"/data/{name}")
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


def is_utf8(words):
    return "\udcff" not in "".join(words)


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
    env |= NO_NODE_FOLDERS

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
    if not is_utf8(arguments):  # the shell that comes next restores them
        shell = received.index("/bin/sh", image + 2)
        restore = [*received[shell : shell + 4], "/usr/bin/printf", "%s\\01340"]
        printed = subprocess.check_output([*restore, *received[-len(command) :]])
        received[-len(command) :] = os.fsdecode(printed).split("\0")[:-1]
    assert received[-len(command) :] == command
    fixed, variable = job.binds
    asked = [
        ("/usr", fixed.destination),
        ("/var", variable.destination.replace("${PLACE}", "/var")),
    ]
    assert binds_in(received[:image])[:2] == asked
    assert not list(tmp_path.rglob("owned"))


def test_a_whole_script_passes_shellcheck():
    need("shellcheck", install="shellcheck")
    arguments = ["~/data", "done", "a,b", "it's", "$HOME", "\\n"]
    request = {"shape": SHAPES[-1], "requeue": Requeue(60, 2), "empties_log": True}
    job = job_with(arguments, "0,1", Path("/w"), logs=Logs(Path("/w"), "a", "ada"), **request)
    container = replace(job.container, kind=ImageKind.EARLIER, has_other_folders=True)
    script = render(replace(job, container=container, check="quick", watch=Watch(True, 0.5)))
    assert run("shellcheck", "-", input=script).stdout == ""


def shellcheck_of_the_settings(script):
    need("shellcheck", install="shellcheck")
    body = LAUNCH_SH.read_text().removeprefix("#!/bin/bash\n")
    assert script.endswith(body)
    unused = "--exclude=SC2034"  # launch.sh uses them, and is slow to check
    return run("shellcheck", unused, "-", input=script.removesuffix(body)).stdout


@settings(max_examples=6)  # each has many texts, as shellcheck is slow to start
@given(texts=st.lists(TEXT, min_size=40, max_size=40))
def test_users_text_passes_shellcheck(texts):
    jobs = [job_with(texts, text, Path("/w")) for text in texts]
    binds = tuple(bind for job in jobs for bind in job.binds)
    env = {f"A{number}": text for number, text in enumerate(texts)}
    script = render(replace(jobs[-1], binds=binds, env=env))
    assert shellcheck_of_the_settings(script) == ""


@pytest.mark.parametrize("profile", sorted(ROOT.glob("sites/*.toml")), ids=lambda path: path.stem)
def test_each_sites_scripts_and_wrappers_pass_shellcheck(profile):
    container = Container(Path("/tf.sif"), sites.read(profile), ImageKind.THIRD_PARTY)
    job = Job(container, ("true",), Path("/w"), env={"TOKEN": None, "PIP_CERT": None})
    for script in (render(job), render_wrapper(job, "module", "# A module")):
        assert shellcheck_of_the_settings(script) == ""


def launch(settings, **options):
    """Runs launch.sh itself. Its runtime prints its arguments."""
    start = f"tfc_runtime=echo tfc_image=tf.sif tfc_gpus=0 tfc_command=(true); {settings}"
    return run("bash", "-c", f'{start}; source "$0"', LAUNCH_SH, env=NO_NODE_FOLDERS, **options)


@pytest.mark.parametrize("folder", sorted({*IMAGE_FOLDERS} - {"/opt"}))  # its entries are bound
def test_no_bind_may_hide_the_images_own_folders(folder):
    assert "would hide" in launch(f"tfc_binds=(/var {folder} rw)", status=255).stderr


def test_a_script_may_be_edited_to_treat_unset_variables_as_errors():
    assert launch("set -u").stdout.endswith(" tf.sif /opt/tf/bin/tfcontainer-task -- true\n")


@pytest.mark.parametrize(("kind", "ranks"), [("third-party", ""), ("earlier", 1)])
def test_a_job_that_needs_this_package_names_it_where_it_is_missing(kind, ranks):
    settings = f"tfc_image_kind={kind} tfc_ranks_per_node={ranks} tfc_package=/absent"
    srun = 'srun() { shift 3; "$@"; }; export SLURM_JOB_ID=1 SLURM_PROCID=0'
    assert "needs /absent" in launch(f"{settings}; {srun}", status=255).stderr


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
    arguments = " ".join(runtimes_arguments(script))
    assert " --nv " in arguments
    assert re.search(r" --check --quick --gpus 1 --watch .* -- python train.py -t 5$", arguments)


@pytest.mark.parametrize(
    "arguments", ["--gpus=0 gpu", "--gpus=a100:0 gpu", "--gres=gpu:0 gpu", "cpu"]
)
def test_a_cpu_job_asks_for_no_gpu_and_sees_none(work, arguments):
    script = tfcontainer("script", *arguments.split(), "--", "true").stdout
    assert "#SBATCH --g" not in script
    assert "--nv" not in runtimes_arguments(script)
    assert runtimes_arguments(script, 'printf "<%s>\\0" "${CUDA_VISIBLE_DEVICES-all}"') == ["<>"]


def test_a_script_may_be_written_early_but_warns(work):
    result = tfcontainer(
        "script", "--output=logs/%j.out", "later.sif", "--", "true", env={"PATH": work}
    )
    assert "there is no image" in result.stderr
    assert f"create {work}/logs first" in result.stderr
    assert f"{work}/later.sif" in runtimes_arguments(result.stdout)


def test_a_node_without_a_runtime_says_so(tmp_path):
    script = render(Job(Container(Path("/tf.sif")), ("true",), tmp_path))
    assert "module" in run("/bin/bash", input=script, env={"PATH": tmp_path}, status=127).stderr


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        ("-G2 gpu -- check", "check --gpus 2"),
        ("-G0 gpu -- check --json", "check --json --cpu"),
        ("gpu -- check --cpu", "check --cpu"),
    ],
)
def test_check_as_the_command_checks_what_the_job_asked_for(work, capsys, arguments, command):
    given = runtimes_arguments(answer(capsys, "script", *arguments.split()))
    assert " ".join(given).endswith(f"task.sh -- {command}")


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
    assert printed == (
        "error: the set-up in the site profile failed at: load 'a b' $HOME [site-setup-failed]\n"
    )


def test_a_set_up_that_fails_in_a_file_names_that_file(tmp_path):
    (tmp_path / "site.sh").write_text("true\nfalse\ntrue")
    printed = launch("tfc_site_setup=(true 'source site.sh')", cwd=tmp_path, status=1).stderr
    assert printed.endswith("failed at: source site.sh [site-setup-failed]\n")


def test_one_construct_of_a_set_up_may_span_its_entries(tmp_path):
    setup = ("if true; then", "declare -x SET=up", "fi", "[[ -e /absent ]] && exit 9")
    script = render(Job(Container(Path("/tf.sif"), sites.Site(setup=setup)), ("true",), tmp_path))
    assert runtimes_arguments(script, 'printf "%s\\0" "$SET"') == ["up"]


def test_explain_knows_each_error_that_our_scripts_print():
    shipped = ["tfcontainer/node/guest.sh", "images/rootfs/opt/tf/bin/tfcontainer-entrypoint"]
    shipped += ["tfcontainer/node/task.sh", LAUNCH_SH]
    texts = [(ROOT / name).read_text() for name in shipped]
    causes = set()
    for line in re.findall(r'(error: [^"]*)"', "".join(texts)):
        causes.add(",".join(finding.cause for finding in explain(line)))
    assert causes == {
        *("site-setup-failed", "runtime-missing", "task-failed", "slurm-time-limit"),
        *("driver-not-loaded", "check-cannot-run", "command-not-found"),
        *("bind-source-missing", "container-start-failed", "variable-not-set"),
        *("requeue-ignored", "freeze-failed"),
    }
