"""What a release offered is still offered, and what users stored with it still works.

The files in each release's folder were written by that release, or for it, in /home/user/project.
They are never to be edited: a later release gets a folder of its own.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.released import interface
from tests.support.commands import ROOT, TFCONTAINER, answer, need, run, tfcontainer, until
from tests.support.images import folder_image
from tests.support.launching import runtimes_arguments
from tests.support.slurm import unwatched
from tfcontainer.packages.lock import Lock
from tfcontainer.resolve import locks, stack

RELEASES = ["85d2f33", "99e5da3"]


def only(*releases):
    """Marks a test of something that the other releases did not write."""
    return pytest.mark.parametrize("release", releases, indirect=True)


@pytest.fixture(params=RELEASES)
def release(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def project(release, scratch):
    """The user's home folder, in another place. Only the paths in its files are changed."""
    project = shutil.copytree(release, scratch / "project")
    for path in filter(Path.is_file, project.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"/home/user", bytes(scratch)))
    checkout = scratch / "tfcontainer"
    checkout.mkdir()
    (checkout / "tfcontainer").symlink_to(ROOT / "tfcontainer")
    (checkout / ".venv").symlink_to(sys.prefix)
    (scratch / "data").mkdir()
    (scratch / "data/file").write_text("bound\n")
    return project


@pytest.fixture
def with_runtime(runtime):
    return {"PATH": f"{runtime.parent}:{os.environ['PATH']}"}


def test_every_flag_task_cause_and_function_is_still_there(release):
    offered = set((release / "interface.txt").read_text().splitlines())
    assert offered - set(interface.describe()) == set()


def missing_fields(name, printed):
    """Those of any release's JSON that are gone or of another type. Any may be null."""
    now = interface.fields(json.loads(printed))
    paths = {line.rpartition(": ")[0] for line in now}
    files = list(Path(__file__).parent.glob(f"*/json/{name}.txt"))
    assert files
    missing = []
    for file in files:
        for line in file.read_text().splitlines():
            path, _, kind = line.rpartition(": ")
            is_null = f"{path}: NoneType" in now or (kind == "NoneType" and path in paths)
            if line not in now and not is_null:
                missing.append(line)
    return missing


def test_the_json_of_stacks_and_explain(tmp_path):
    (tmp_path / "job.log").write_text("OOM when allocating tensor\n")
    explained = tfcontainer("explain", "--json", "job.log", cwd=tmp_path, status=1).stdout
    assert missing_fields("explain", explained) == []
    assert missing_fields("stacks", tfcontainer("stacks", "--json").stdout) == []


def test_the_json_of_inspect_and_check(inside, gpu_image, toy_image, driver):
    assert missing_fields("inspect", tfcontainer("inspect", "--json", gpu_image).stdout) == []
    assert missing_fields("sbom", tfcontainer("inspect", "--sbom", gpu_image).stdout) == []
    options = ["--cleanenv", "--nv", "--env=SIM_CAPABILITY=120"]
    quick = inside(
        gpu_image, "check", "--quick", "--json", options=options, driver=driver, status=None
    )
    assert missing_fields("check-quick", quick.stdout) == []
    cpu = inside(toy_image, "check", "--cpu", "--json", options=["--cleanenv"])
    assert missing_fields("check-cpu", cpu.stdout) == []


def test_an_images_labels(project):
    image = folder_image(project / "tf")
    shutil.copy(project / "labels.json", image / ".singularity.d")
    assert "TensorFlow 2.22.0" in tfcontainer("inspect", image).stdout
    script = tfcontainer("script", image, "--", "true").stdout
    assert "--check --quick --gpus 1" in " ".join(runtimes_arguments(script))


def test_a_stack_file_and_its_lock(release, project, monkeypatch):
    monkeypatch.setattr(locks, "resolve", lambda pins: pytest.fail("the lock was not taken"))
    mine = stack.find(str(project / "mine.toml"))
    lock = locks.current(mine)
    assert lock.text() == (release / "mine.lock").read_text()
    assert mine.summary()["tensorflow"] == "2.18.0"
    assert mine.gpu.oldest_driver == "525.60.13"


BUILD = ["build", "--stack=2.22-cpu", "-rrequirements.txt", "--environment=environment.yml"]


@only("85d2f33")
def test_a_lock_of_a_users_own_packages(release, project, cpu_image):
    built = tfcontainer(*BUILD, cwd=project)
    assert "Resolving" not in built.stderr
    assert (project / "tf.lock").read_text() == (release / "tf.lock").read_text()
    script = "jq --version; tqdm --version"
    printed = tfcontainer("run", "--check=off", "tf.sif", "--", "bash", "-ec", script, cwd=project)
    assert printed.stdout.split() == ["jq-1.8.2", "4.70.1"]


@only("99e5da3")
def test_a_lock_of_a_whole_image(release, project, downloads):
    built = tfcontainer(*BUILD, "--lock-only", "--json", cwd=project)
    assert "Resolving" not in built.stderr
    lock, now = Lock.read(release / "tf.lock"), Lock.read(project / "tf.lock")
    assert now.conda == lock.conda
    assert now.pypi == lock.pypi
    listed = {(each["name"], each["version"]) for each in json.loads(built.stdout)["packages"]}
    assert listed == {(each.name, each.version) for each in (*lock.conda, *lock.pypi)}
    assert missing_fields("build", built.stdout) == []


def test_a_checkpoint(project, cpu_image):
    options = ["--check=off", "--resume=checkpoints/backup-aa7071fc", cpu_image]
    printed = tfcontainer("run", *options, "--", "python", "train.py", cwd=project)
    assert re.findall(r"^Epoch (\d)", printed.stdout, re.MULTILINE) == ["2", "3"]


GREETED = re.compile(r"OK: 1 GPU.*\na \$b yes\nbound\n$", re.DOTALL)


def test_a_job_script_for_a_gpu(cluster, gpu_image, project, with_runtime):
    (project / "gpu.sif").symlink_to(gpu_image)
    cluster.run("sbatch", "--wait", "-olog", "gpu.sbatch", cwd=project, env=with_runtime)
    assert GREETED.search(unwatched((project / "log").read_text()))


@only("85d2f33")  # the next release's is the same file
def test_a_site_profile(submit, gpu_image, project, with_runtime):
    command = ["sh", "-c", 'echo "$GREETING $FROM_SITE"; cat /srv/file']
    options = ["--site=site.toml", "--env=GREETING=a $b", gpu_image]
    log = submit(*options, "--", *command, cwd=project, env=with_runtime)
    assert GREETED.search(unwatched(log))


def test_a_job_script_for_two_nodes(cluster, toy_image, project, with_runtime):
    (project / "tf.sif").symlink_to(toy_image)
    cluster.run("sbatch", "--wait", "-olog", "workers.sbatch", cwd=project, env=with_runtime)
    assert sorted(re.findall(r'"index": (\d)', (project / "log").read_text())) == ["0", "1"]


@only("99e5da3")
def test_a_job_script_that_requeues(cluster, toy_image, project, with_runtime):
    (project / "tf.sif").symlink_to(toy_image)
    (log := project / "log").touch()
    command = ["sbatch", "--parsable", "-olog", "requeue.sbatch"]
    job = cluster.run(*command, cwd=project, env=with_runtime).stdout.strip().partition(";")[0]

    def state():
        return cluster.run("squeue", "--states=all", f"--jobs={job}", "-ho%T").stdout.strip()

    until(lambda: "started" in log.read_text() or state() == "FAILED")
    cluster.run("scancel", "--batch", "--signal=USR1", job)  # as near the time limit
    until(lambda: state() in ("COMPLETED", "FAILED"))
    assert re.findall(r"(?m)^(?:started|resumed)$", log.read_text()) == ["started", "resumed"]
    assert state() == "COMPLETED"


def test_a_job_script_that_binds_this_package_into_an_image(toy_image, project, with_runtime):
    (project / "other.sif").symlink_to(toy_image)
    result = run("bash", "foreign.sbatch", cwd=project, env=with_runtime)
    assert "OK:" in result.stderr
    assert result.stdout == "True\n"


@only("99e5da3")
def test_a_converted_script(toy_image, project, with_runtime):
    (project / "tf.sif").symlink_to(toy_image)
    result = run("bash", "converted.sbatch", cwd=project, env=with_runtime)
    assert result.stdout.split() == ["/opt/tf", "bound"]


def test_a_module(toy_image, project, with_runtime):
    need("/usr/share/lmod/lmod/libexec/lmod", install="lmod")
    (project / "tf.sif").symlink_to(toy_image)
    session = """source /usr/share/lmod/lmod/init/bash
        module use modules; module load TensorFlow/2.22.0-cpu
        python -c 'import sys; print(sys.prefix)'; tensorflow-check --quick | tail -1"""
    env = with_runtime | {"LMOD_IGNORE_CACHE": 1}
    prefix, verdict = run("bash", "-c", session, cwd=project, env=env).stdout.splitlines()
    assert prefix == "/opt/tf"
    assert verdict.startswith("OK:")
    # Publishing it again must take it for ours, and for the same image.
    command = ["module", "tf.sif", "--site=site.toml", "--root=modules"]
    assert tfcontainer(*command, cwd=project, env=with_runtime).stderr == ""


@only("99e5da3")
def test_a_kernel(toy_image, project, with_runtime):
    (project / "tf.sif").symlink_to(toy_image)
    (project / "ipykernel.py").touch()  # the toy has no Jupyter
    launcher = "import os, sys; print(sys.prefix, os.environ['GREETING'], *sys.argv[1:])"
    (project / "ipykernel_launcher.py").write_text(launcher)
    (connection := project / "connection.json").touch()
    argv = json.loads((project / "jupyter/kernels/thesis/kernel.json").read_text())["argv"]
    command = [word.format(connection_file=connection) for word in argv]
    assert run(*command, cwd=project, env=with_runtime).stdout == f"/opt/tf a $b -f {connection}\n"
    # Installing it again must take it for ours, and for the same image.
    env = with_runtime | {"JUPYTER_DATA_DIR": project / "jupyter"}
    assert tfcontainer("kernel", "tf.sif", "--name=thesis", cwd=project, env=env).stderr == ""


@only("99e5da3")
def test_a_recording(project, capsys):
    printed = answer(capsys, "report", "--json", project / "sound.log")
    assert missing_fields("report", printed) == []
    (task,) = json.loads(printed)["facts"]["tasks"]
    assert task["command"] == "python fit.py used"
    assert round(task["gpus"][0]["busy_percent"]) == 69


@only("99e5da3")
def test_a_page_of_a_report_is_taken_for_ours(project):
    tfcontainer("report", "failed.log", "--html=report.html", cwd=project, status=1)
    assert "gpu-out-of-memory" in (project / "report.html").read_text()


@only("99e5da3")
def test_the_list_of_jobs_that_slurm_has_forgotten(cluster, project):
    # As a user who has none of the other tests' jobs.
    command = ["unshare", "--map-user=1", "env", f"XDG_STATE_HOME={project}/state", *TFCONTAINER]
    listed = cluster.run(*command, "jobs", "--json").stdout
    verdicts = {job["name"]: job["verdict"] for job in json.loads(listed)["jobs"]}
    assert verdicts == {"sound": "ok", "failed": "gpu-out-of-memory"}
    assert missing_fields("jobs", listed) == []
    assert cluster.run(*command, "logs", "4201").stdout == (project / "sound.log").read_text()
