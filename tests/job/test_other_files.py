"""Jobs, kernels and surveys harm no file that tfcontainer did not write, and keep to the umask."""

import json
import os
import re
import stat

import pytest

from tests.support.commands import TFCONTAINER, answer, refusal
from tfcontainer.launch import survey
from tfcontainer.slurm import history
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.records import Record

THEIRS = "the user's own\n"


def next_job(cluster):
    """A job's id. Each worker has a cluster of its own."""
    last = cluster.run("sbatch", "--parsable", "--hold", "--wrap=:").stdout.strip().split(";")[0]
    cluster.run("scancel", last)
    return int(last) + 1


@pytest.mark.parametrize("option", ["--requeue", "--directive=no-requeue"])
def test_a_job_leaves_the_files_at_its_paths_whole(cluster, toy_image, scratch, option):
    job = next_job(cluster)
    names = [f"slurm-{job}.sbatch", *(f".stop-{job}{end}" for end in ("", ".saved", ".requeues"))]
    for name in [*names, f"slurm-{job}.out"]:
        (scratch / name).write_text(THEIRS)
    (scratch / f"slurm-{job}.2.sbatch").symlink_to("dangling")
    command = [*TFCONTAINER, "submit", "--wait", option, "--check=off", toy_image, "--", "true"]
    printed = cluster.run(*command, cwd=scratch).stdout
    assert [(scratch / name).read_text() for name in names] == [THEIRS] * len(names)
    assert (scratch / f"slurm-{job}.out").read_text().startswith(THEIRS)
    assert f"Script: {scratch}/slurm-{job}.3.sbatch\n" in printed


def test_all_that_a_job_writes_keeps_to_the_umask(cluster, toy_image, scratch):
    options = ["--wait", "--requeue", "-N2", "--check=off", "-ologs/%j.out", toy_image]
    cluster.run(*TFCONTAINER, "submit", *options, "--", "touch", "out", cwd=scratch, umask=0o077)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in scratch.rglob("*")}
    assert {"logs", "out"} < set(modes)
    assert [name for name, mode in modes.items() if mode & 0o077] == []


def test_the_job_list_neither_replaces_nor_expires_anothers_file(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("LOGNAME", "ada")
    folder = tmp_path / "tfcontainer/jobs"
    folder.mkdir(parents=True)
    (folder / "7@c.json").write_text(THEIRS)
    for number in "87":
        names = Logs(tmp_path, "a", "ada")
        record = Record(job=JobId(number), state="COMPLETED", user="ada", log_names=names)
        history.remember([record], "c")
        os.utime(folder / f"{number}@c.json", (0, 0))
    history.recall()
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"7@c.json": THEIRS}


def test_a_survey_takes_a_new_folder(work, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "survey-now")
    (work / "survey-now").mkdir()
    (work / "survey-now-2").write_text(THEIRS)
    assert survey.new_folder().name == "survey-now-3"


@pytest.fixture
def kernel(work, monkeypatch):
    """The folder that `kernel gpu` installs into."""
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(work))
    (work / "site.toml").write_text('runtime = "apptainer"')
    monkeypatch.setenv("TFCONTAINER_SITE", "site.toml")
    lock = work / "gpu/opt/tf/etc/tfcontainer/packages.lock"
    lock.parent.mkdir(parents=True)
    lock.write_text('pypi = [{ name = "ipykernel" }]')
    return work / "kernels/gpu"


@pytest.mark.parametrize("name", ["kernel.json", "tfcontainer-kernel.sh"])
@pytest.mark.parametrize("text", [THEIRS, '{"argv": ["python", "-m", "ipykernel"]}'])
def test_only_force_replaces_anothers_kernel(kernel, capsys, name, text):
    answer(capsys, "kernel", "gpu")
    for path in (kernel / name, kernel / "logo.png"):
        path.write_text(text)
    assert "--force" in refusal(capsys, "kernel", "gpu")[1]
    assert (kernel / name).read_text() == text
    answer(capsys, "kernel", "--force", "gpu")
    assert "tfcontainer" in (kernel / name).read_text()
    assert (kernel / "logo.png").read_text() == text


def test_our_own_kernel_is_replaced_even_after_an_edit(kernel, capsys):
    answer(capsys, "kernel", "gpu")
    specification = json.loads((kernel / "kernel.json").read_text())
    (kernel / "kernel.json").write_text(json.dumps(specification | {"display_name": "Mine"}))
    answer(capsys, "kernel", "--env=A=new", "gpu")
    assert re.search("A.new", (kernel / "tfcontainer-kernel.sh").read_text())


def test_a_kernel_keeps_to_the_umask(kernel, capsys):
    before = os.umask(0o077)
    try:
        answer(capsys, "kernel", "gpu")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o077 for path in [kernel, *kernel.iterdir()]} == {0}
