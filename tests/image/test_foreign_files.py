"""Each command that writes or deletes, with a file of the user's at each path that it may touch."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import caches
from tests.support.commands import answer, refusal, run, tfcontainer
from tests.support.images import folder_image
from tfcontainer.host import cache, paths
from tfcontainer.host.errors import Error
from tfcontainer.image import output, tfcheck
from tfcontainer.runtime import labels

PRIVATE = f"private-{os.getuid()}"
CACHE_FOLDERS = [
    *("", "stacks", "tmp", "conda", "uv", "repodata", "receipts", "locks", "segments", "downloads"),
    *("segments/masks", "apptainer-notes", "apptainer-0123456789ab", "pulls-2024"),
    f"pulls-{os.getuid()}",
    *(f"{PRIVATE}/{name}" for name in ("tmp", "segments", "downloads", "stamps", "repodata")),
]


def plant(root, names):
    """Writes an old, private file at each name, and returns a check that all are as they were."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")
        (root / name).chmod(0o600)
        os.utime(root / name, (0, 0))

    def is_whole(file):
        return file.is_file() and file.read_text() == "mine" and not file.stat().st_mode & 0o077

    return lambda: [name for name in names if not is_whole(root / name)]


@pytest.fixture
def clone(scratch, monkeypatch):
    """The cache is also a working folder. Returns the check of that folder's own files."""
    monkeypatch.setenv("TFCONTAINER_CACHE", str(scratch))
    names = [Path(folder, "notes.txt") for folder in CACHE_FOLDERS]
    return plant(scratch / "tfcontainer", [*names, "lock", f"{PRIVATE}/tmp/.mine.partial/file"])


@pytest.mark.parametrize("options", [["--clean"], ["--clean", "--all"]])
def test_cleaning_the_cache(clone, capsys, options):
    answer(capsys, "cache", *options)
    assert clone() == []


def test_opening_the_cache_to_all(clone):
    cache.open_to_all()
    assert clone() == []


def test_forgetting_old_pulls(clone):
    cache.forget_pulled(cache.pulls().iterdir())
    assert clone() == []


@pytest.fixture(scope="module")
def folder(big, toy_stack, toy_image):
    """A folder image, built under a strict umask with a cache that is also a working folder."""
    env = caches.with_apptainer(big / "foreign") | {
        "TFCONTAINER_SHARED_CACHE": paths.cache().parent
    }
    harmed = plant(big / "foreign/tfcontainer", [Path(f, "notes.txt") for f in CACHE_FOLDERS])
    command = ["build", f"--stack={toy_stack}", "--format=sandbox"]
    tfcontainer(*command, env=env, cwd=big / "foreign", umask=0o077)
    yield big / "foreign/tf.sandbox", harmed
    paths.remove(big / "foreign")


def test_a_build_harms_nothing_in_the_caches_folder(folder):
    assert folder[1]() == []


def test_a_folder_image_follows_the_umask(folder):
    assert folder[0].stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("is_pulled", [False, True])
@pytest.mark.parametrize("target", [None, "/tmp", "nowhere"])
def test_a_link_or_an_empty_folder_is_the_users_too(folder, tmp_path, is_pulled, target):
    image = folder[0]
    if is_pulled:
        image = folder_image(tmp_path / "pulled")
        output.remember_pulled(image)
    output.require_replaceable(image, folder=True)
    added = image / "scratch"
    if target:
        added.symlink_to(target)
    else:
        added.mkdir()
    try:
        with pytest.raises(Error, match="add --force"):
            output.require_replaceable(image, folder=True)
    finally:
        paths.remove(added)


def test_a_folder_image_is_replaced_until_the_user_adds_to_it(folder, capsys):
    image = folder[0]
    output.require_replaceable(image, folder=True)
    harmed = plant(image, ["opt/results.csv"])
    _, printed = refusal(capsys, "build", "--format=sandbox", "-o", image)
    assert "opt/results.csv was added or changed" in printed
    assert harmed() == []


@pytest.fixture
def sif(toy_image, runtime, tmp_path):
    """Makes tf.sif in one of the ways in which users do."""
    ours, image = toy_image.with_suffix(".sif"), tmp_path / "tf.sif"

    def sif(kind):
        if kind == "text":
            image.write_text("mine")
        elif kind == "overlay":
            shutil.copy(ours, image)
            (tmp_path / "overlay.img").write_text("my work")
            partition = ["--datatype=4", "--partfs=2", "--parttype=4", "--partarch=2"]
            run(runtime, "sif", "add", *partition, image, tmp_path / "overlay.img")
        else:
            root = folder_image(tmp_path / "root")
            if kind == "derived":
                shutil.rmtree(root)
                folder_image(root, **labels.read(ours).own)
            run(runtime, "build", image, root)
        return image

    return sif


@pytest.mark.parametrize("kind", ["text", "third-party", "derived", "overlay"])
@pytest.mark.parametrize("command", ["build", "pull oras://127.0.0.1:1/tf:1"])
def test_anothers_sif_takes_force(sif, capsys, kind, command):
    image = sif(kind)
    before = paths.sha256(image)
    status, printed = refusal(capsys, *command.split(), "-o", image)
    assert status == 2
    assert "add --force" in printed
    assert paths.sha256(image) == before


def test_force_replaces_it_under_the_umask(sif, toy_stack):
    image = sif("third-party")
    tfcontainer("build", f"--stack={toy_stack}", "--force", cwd=image.parent, umask=0o077)
    assert labels.read(image).is_ours
    assert image.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["train.py", "data/train.py"])
def test_force_replaces_only_an_image(tmp_path, capsys, name):
    harmed, form = plant(tmp_path, [name]), "sandbox" if "/" in name else "sif"
    refusal(capsys, "build", "--force", "--format", form, "-o", tmp_path / name.split("/")[0])
    assert harmed() == []


def test_anothers_lock_stays_even_with_force(tmp_path, capsys):
    harmed = plant(tmp_path, ["tf.lock"])
    refusal(capsys, "build", "--lock-only", "--force", "--stack=2.22", "-o", tmp_path / "tf.sif")
    assert harmed() == []


def test_tfcheck_replaces_only_a_tfcheck(tmp_path):
    harmed = plant(tmp_path, ["train.py"])
    with pytest.raises(Error, match="is not a tfcheck"):
        tfcheck.write(tmp_path / "train.py")
    assert harmed() == []
    for _ in range(2):
        tfcheck.write(tmp_path / "tfcheck.pyz")


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder_image(tmp_path / "tf", tensorflow="2")
    (tmp_path / "site.toml").write_text('runtime = "singularity"')
    return ["module", "tf", "--site=site.toml", "--root=m", "--version=2"]


@pytest.mark.parametrize("name", ["TensorFlow/2", "TensorFlow/2.lua", ".wrappers/TensorFlow-2/pip"])
def test_anothers_module_takes_force(module, tmp_path, capsys, name):
    harmed = plant(tmp_path / "m", [name])
    assert "add --force" in refusal(capsys, *module)[1]
    assert harmed() == []
    answer(capsys, *module, "--force")
    assert harmed() == [name]


def test_a_module_deletes_only_its_own_wrappers(module, tmp_path, capsys):
    answer(capsys, *module, "--program=ipython")
    harmed = plant(tmp_path / "m", [".wrappers/TensorFlow-2/site-tool"])
    answer(capsys, *module)
    assert harmed() == []
    assert not (tmp_path / "m/.wrappers/TensorFlow-2/ipython").exists()
