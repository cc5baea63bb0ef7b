"""An image's labels say whose it is, and nothing private."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.commands import need, refusal, run
from tfcontainer.image import provenance
from tfcontainer.resolve import readers
from tfcontainer.resolve.inputs import Inputs
from tfcontainer.runtime.labels import OCI_PREFIX

GIT = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    need("git", install="git")
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "cell-counter").mkdir()
    monkeypatch.chdir(folder)
    for name, text in {"requirements.txt": "pandas >= 2", "tf.lock": "", "train.py": ""}.items():
        Path(name).write_text(text)
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run(*GIT, *command)
    return folder


def labels(file="requirements.txt", **inputs):
    requirements = readers.read([file], quiet=True)
    resolution = SimpleNamespace(requirements=requirements, lock_path=Path("tf.lock"))
    found = provenance.labels(Inputs(**(inputs or {"project": "."})), resolution)
    return {n.removeprefix(OCI_PREFIX).removeprefix("tfcontainer."): v for n, v in found.items()}


@pytest.mark.parametrize("inputs", [{"project": "."}, {"requirements": ("requirements.txt",)}])
def test_a_project_gives_its_name_commit_and_packages(project, inputs):
    commit = run("git", "rev-parse", "HEAD").stdout.strip()
    expected = {"title": "cell-counter", "revision": commit, "tree": "clean"}
    assert labels(**inputs) == expected | {"requested": "pandas>=2"}


@pytest.mark.parametrize(
    ("path", "tree"),
    [
        ("train.py", "dirty"),
        ("new/model.py", "dirty"),
        ("tf.lock", "clean"),
        ("tf.sif", "clean"),
        ("tf.sandbox/opt/os.py", "clean"),
        ("slurm-1.out", "clean"),
    ],
)
def test_an_edit_makes_the_tree_dirty_and_a_build_does_not(project, path, tree):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("changed")
    assert labels()["tree"] == tree


def test_a_project_that_its_checkout_ignores_is_of_no_commit(project):
    Path(".git/info/exclude").write_text("trial/\n")
    Path("trial").mkdir()
    Path("trial/train.py").touch()
    assert labels(project="trial").keys() == {"title", "requested"}


@pytest.mark.parametrize(
    ("remote", "source"),
    [
        ("https://ada:hunter2@git.example/lab/cells.git", "https://git.example/lab/cells.git"),
        ("https://ada:hun@ter2@git.example:8443/lab/c", "https://git.example:8443/lab/c"),
        ("https://git.example/lab/cells?token=hunter2", "https://git.example/lab/cells"),
        ("ada@git.example:lab/cells.git", "ssh://git.example/lab/cells.git"),
        ("https://ada:hun/ter2@git.example/lab/cells.git", None),
        ("ada@login1:/home/ada/cells", None),
        ("ssh://login1/~ada/cells", None),
        ("/scratch/ada/cells", None),
        ("file:///scratch/ada/cells", None),
    ],
)
def test_a_remote_is_named_without_its_login_or_a_home(project, remote, source):
    run("git", "remote", "add", "origin", remote)
    assert labels().get("source") == source


def test_a_home_folder_is_no_project(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    assert list(labels()) == ["requested"]


def test_packages_are_named_without_their_addresses(project):
    Path("environment.yml").write_text(f"""
        dependencies:
          - python 3.11
          - pip:
            - zarr[remote]<3; python_version > "3"
            - lab @ https://ada:hunter2@files.example/lab-1.0-py3-none-any.whl
            - own @ git+{project.as_uri()}""")
    assert labels("environment.yml")["requested"] == "lab own python=3.11 zarr[remote]<3"


def test_a_labels_value_stays_text():
    assert provenance.parse_labels(["a=$(b)=\"c' é", "d="]) == {"a": "$(b)=\"c' é", "d": ""}


@pytest.mark.parametrize("text", ["plain", "=x", "a b=c", "a=b\nc", "tfcontainer.cuda=1"])
def test_a_wrong_label_is_refused(capsys, text):
    status, message = refusal(capsys, "build", f"--label={text}")
    assert status == 2
    assert "--label cannot" in message
