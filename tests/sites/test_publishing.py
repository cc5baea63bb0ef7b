"""A module's name, publishing it again, and a disk that is full."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, TFCONTAINER, answer, need, refusal, run
from tests.support.images import folder_image
from tests.support.launching import NO_NODE_FOLDERS

MODULE = ["module", "--site=site.toml", "--root=m"]
COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """Its site's runtime only prints the image that it is given."""
    runtime = tmp_path / "runtime"
    runtime.write_text('#!/bin/sh\nprintf "%s\\n" "$@" | grep -o "image-[a-z]*$"\n')
    runtime.chmod(0o755)
    (tmp_path / "site.toml").write_text(f'runtime = "{runtime}"')
    monkeypatch.chdir(tmp_path)
    return tmp_path


def image(name, title="TensorFlow", **own):
    folder = folder_image(Path(f"image-{name}"), tensorflow="2.22.0", **own)
    file = folder / ".singularity.d/labels.json"
    oci = {"org.opencontainers.image.title": title, "org.opencontainers.image.revision": COMMIT}
    file.write_text(json.dumps(json.loads(file.read_text()) | oci))
    return folder


@pytest.mark.parametrize(
    ("title", "own", "options", "name"),
    [
        ("TensorFlow", {"cuda": "12"}, [], "TensorFlow/2.22.0"),
        ("TensorFlow", {}, [], "TensorFlow/2.22.0-cpu"),
        ("thesis", {"cuda": "12"}, [], "TensorFlow/2.22.0-thesis"),
        ("Ma thèse (v2)", {}, [], "TensorFlow/2.22.0-Ma-these-v2-cpu"),
        ("thesis", {}, ["--version=1"], "TensorFlow/1"),
        ("thesis", {"cuda": "12"}, ["--name=lab"], "lab/2.22.0"),
    ],
)
def test_the_name(capsys, title, own, options, name):
    assert f"module load {name}\n" in answer(capsys, *MODULE, image("a", title, **own), *options)
    assert Path("m", name).is_file()


@pytest.mark.parametrize("name", ["", "../up", ".hidden", "a b", "[exit]"])
def test_a_name_that_module_systems_cannot_take_is_refused(capsys, name):
    assert refusal(capsys, *MODULE, image("a"), f"--name={name}")[0] == 2


def test_names_that_join_to_the_same_text_keep_their_own_wrappers(capsys):
    answer(capsys, *MODULE, image("a"), "--name=TensorFlow-1", "--version=2")
    answer(capsys, *MODULE, image("b"), "--version=1-2")
    assert len(list(Path("m/.wrappers").iterdir())) == 2


def lmod(commands):
    need("/usr/share/lmod/lmod/libexec/lmod", install="lmod")
    session = f"source /usr/share/lmod/lmod/init/bash; module use $PWD/m; {commands}"
    return run("bash", "-c", session, env={"LMOD_IGNORE_CACHE": 1, **NO_NODE_FOLDERS})


def test_two_projects_are_two_modules(capsys):
    for name in ("cats", "dogs"):
        answer(capsys, *MODULE, image(name, name))
    loads = "for p in cats dogs; do module load TensorFlow/2.22.0-$p-cpu; python; done"
    assert lmod(loads).stdout == "image-cats\nimage-dogs\n"


def test_the_description_has_the_project_its_commit_and_its_packages(capsys):
    answer(capsys, *MODULE, image("a", "thesis", requested="pandas>=2 scipy"), "--name=lab")
    described = " ".join(lmod("module whatis lab").stderr.split())
    assert "for thesis at commit 0123456789ab, with pandas scipy" in described


def test_a_label_is_never_run(capsys):
    answer(capsys, *MODULE, image("a", '"[exec touch a]', requested='b[exec touch b] "$c'))
    lmod("module load TensorFlow")
    assert list(Path().glob("[ab]")) == []


def test_a_projects_module_can_be_published_again_unless_it_was_edited(capsys):
    command = [*MODULE, image("a", "thesis", requested="pandas"), "--name=lab", "--version=1"]
    answer(capsys, *command)
    answer(capsys, *command)
    file = Path("m/lab/1")
    file.write_text(file.read_text().replace("in a container,", "in a container (ask Ann),"))
    assert "--force" in refusal(capsys, *command)[1]


KILLED_AT_A_RENAME = """\
import os, sys
from tfcontainer import cli
left = int(sys.argv[1])
def count(event, arguments):
    global left
    if event == "os.rename" and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(count)
cli.main(sys.argv[2:])
"""


def images_run(wrappers):
    programs = [wrappers / name for name in ("python", "python3", "tensorboard")]
    return {run(program, env=NO_NODE_FOLDERS, status=None).stdout for program in programs}


@pytest.mark.parametrize(("renames", "expected"), [(1, "old"), (7, "old"), (8, "new")])
def test_a_kill_while_publishing_again_leaves_one_image(capsys, renames, expected):
    answer(capsys, *MODULE, image("old"), "--version=1")
    again = [*MODULE, image("new"), "--version=1"]
    run(sys.executable, "-c", KILLED_AT_A_RENAME, str(renames), *again, status=-9)
    assert images_run(Path("m/.wrappers/TensorFlow-1")) == {f"image-{expected}\n"}


def test_nor_does_one_over_an_earlier_releases_module_leave_two(work):
    shutil.copytree(ROOT / "tests/released/99e5da3/modules", "m")
    again = [*MODULE, image("new")]
    run(sys.executable, "-c", KILLED_AT_A_RENAME, "1", *again, status=-9)
    assert "image-new\n" not in images_run(Path("m/.wrappers/TensorFlow-2.22.0-cpu"))


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("module image-a --site=site.toml --root=full/m", "full/m/TensorFlow/2.22.0-cpu"),
        ("script image-a -- true >full/job.sbatch", "full/job.sbatch"),
        ("convert image-a job.sh >full/job.sbatch", "full/job.sbatch"),
    ],
)
def test_a_full_disk_is_named_by_its_path(work, command, path):
    if os.getuid():
        pytest.skip("making mounts needs root")
    image("a")
    (work / "full").mkdir()
    (work / "job.sh").write_text("#!/bin/bash\npython train.py\n")
    fill = "mount -t tmpfs -o size=4k full full; head -c 4096 /dev/zero >full/filler"
    script = f'{fill}; "$@" {command}'
    printed = run("unshare", "--mount", "sh", "-c", script, "sh", *TFCONTAINER, status=1).stderr
    assert re.search(f"error: cannot write {work}/{path}: No space.*\n  Fix: .*\n\\Z", printed)
    assert "--output" not in printed


def test_so_is_a_kernels(work, toy_image):
    if os.getuid():
        pytest.skip("making mounts needs root")
    (work / "full").mkdir()
    (work / "ipykernel.py").touch()
    kernel = [*TFCONTAINER, "kernel", f"--env=PYTHONPATH={work}", toy_image]
    script = 'mount -t tmpfs -o size=4k full full; JUPYTER_DATA_DIR=full "$@"'
    printed = run("unshare", "--mount", "sh", "-c", script, "sh", *kernel, status=1).stderr
    assert f"error: cannot write {work}/full/kernels/toy: No space" in printed
