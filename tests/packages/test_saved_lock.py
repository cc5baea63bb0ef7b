"""The lock beside an image keeps a project's inputs and versions, however it is built again."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import packages
from tests.support.commands import _in_process
from tfcontainer.host import paths
from tfcontainer.packages.lock import Lock


@pytest.fixture
def build(project, capsys):
    """Runs `build --lock-only` with just these options, and returns what it said."""

    def build(*options, status=0):
        code, printed = _in_process(capsys, ["build", "--lock-only", *options])
        assert code == status, printed.err
        return printed.err

    return build


@pytest.fixture
def toy(toy_stack):
    return f"--stack={toy_stack}"


@pytest.fixture
def files(project, tmp_path):
    """A project that needs tfc-model, which needs tfc-data; and another file, for tfc-other."""
    packages.wheel(tmp_path / "wheels", "tfc_model", needs=["tfc-data"])
    packages.wheel(tmp_path / "wheels", "tfc_data")
    packages.wheel(tmp_path / "wheels", "tfc_other")
    Path("requirements.txt").write_text("-f wheels\ntfc-model\n")
    Path("more.txt").write_text("-f wheels\ntfc-other\n")


@pytest.fixture
def locked(files, build, toy):
    """The text of the project's lock. A newer tfc-data has come out since."""
    build(toy, "--project=.")
    packages.wheel(Path("wheels"), "tfc_data", version="2.0")
    return Path("tf.lock").read_text()


def version(name, lock="tf.lock"):
    return Lock.read(Path(lock)).version(name)


def test_a_bare_build_leaves_the_lock_as_it_is(locked, build):
    build()
    assert Path("tf.lock").read_text() == locked


def test_a_bare_build_reads_the_same_files_again(locked, build):
    Path("requirements.txt").write_text("-f wheels\ntfc-model\ntfc-other\n")
    build()
    assert version("tfc-other") == "1.0"
    assert version("tfc-data") == "1.0"


def test_the_files_are_found_from_another_folder(locked, build, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    build("-o../tf.sif")
    assert (tmp_path / "tf.lock").read_text() == locked


@pytest.mark.parametrize("names_files", [False, True])
def test_another_output_has_the_projects_versions(locked, build, toy, names_files):
    build("-oother.sif", *([toy, "--project=."] if names_files else []))
    assert version("tfc-data", "other.lock") == "1.0"
    assert Path("tf.lock").read_text() == locked


def test_a_stack_that_is_built_for_another_folder_gets_none_of_the_project(locked, build, toy):
    build(toy, "-oimages/plain.sif")
    assert version("tfc-model", "images/plain.lock") is None


def test_another_file_drops_nothing_and_the_fix_keeps_both(locked, build, toy):
    said = build(toy, "-rmore.txt", status=1)
    assert "would drop packages from tf.lock: tfc-data, tfc-model." in said
    assert Path("tf.lock").read_text() == locked
    build(*re.search(r"build with (.*)\. To drop", said)[1].split())
    assert [version(f"tfc-{name}") for name in ("data", "model", "other")] == ["1.0"] * 3


def test_force_drops_them(locked, build, toy):
    assert "Dropping from tf.lock: tfc-data, tfc-model." in build(toy, "-rmore.txt", "--force")
    assert version("tfc-model") is None


def test_a_line_that_the_user_took_out_is_dropped(locked, build):
    Path("requirements.txt").write_text("-f wheels\ntfc-data\n")
    assert "Dropping from tf.lock: tfc-model." in build()


def as_released(text):
    """The lock as 99e5da3 wrote it."""
    return text.partition("\nchecksum")[0]


def test_a_bare_build_does_not_empty_a_lock_that_names_no_inputs(locked, build, toy):
    Path("tf.lock").write_text(as_released(locked))
    assert "does not say which files" in build(toy, status=1)
    build(toy, "--project=.")
    build()
    assert version("tfc-data") == "1.0"


@pytest.mark.parametrize(("form", "row"), [(str, "tfc-data"), (as_released, "tfc-model")])
def test_a_deleted_row_comes_back(locked, build, toy, form, row):
    Path("tf.lock").write_text(re.sub(f'.*name = "{row}".*\n', "", form(locked)))
    assert "is not as it was written" in build(toy, "--project=.")
    assert version(row)


def test_a_wheel_that_was_made_again_is_taken(locked, build):
    wheel = packages.wheel(Path("wheels"), "tfc_model", files={"mended.py": ""})
    build()
    assert paths.sha256(wheel) in Path("tf.lock").read_text()


def test_a_wheel_that_a_later_one_has_replaced_is_given_up(locked, build):
    Path("wheels/tfc_data-1.0-py3-none-any.whl").unlink()
    build()
    assert version("tfc-data") == "2.0"


def test_a_local_package_is_asked_for_its_pins_wherever_it_keeps_them(files, build, toy, tmp_path):
    def pin(version):
        shutil.rmtree("made", ignore_errors=True)
        packages.wheel(tmp_path / "made", "mine", needs=[f"tfc-data=={version}"])

    backend = packages.project(tmp_path / "mine", "mine") / "backend.py"
    backend.write_text(
        "import shutil\n"
        "def build_wheel(folder, config_settings=None, metadata_directory=None):\n"
        f"    shutil.copy('{tmp_path}/made/mine-1.0-py3-none-any.whl', folder)\n"
        "    return 'mine-1.0-py3-none-any.whl'\n"
    )
    packages.wheel(Path("wheels"), "tfc_data", version="2.0")
    Path("requirements.txt").write_text("-f wheels\n./mine\n")
    pin("1.0")
    build(toy, "--project=.")
    pin("2.0")
    build(toy, "--project=.")
    assert version("tfc-data") == "2.0"


@pytest.mark.parametrize("options", [["--stack=2.21"], ["--project=."]])
def test_moving_to_the_gpu_moves_no_version(files, build, options):
    build("--stack=2.21-cpu", "--project=.")
    packages.wheel(Path("wheels"), "tfc_data", version="2.0")
    build(*options)
    assert Lock.read(Path("tf.lock")).stack == "2.21"
    assert version("tfc-data") == "1.0"


def test_a_pin_that_the_locks_stack_cannot_meet_moves_the_stack(files, build):
    build("--project=.")
    Path("requirements.txt").write_text("-f wheels\ntfc-model\ntensorflow==2.21.0\n")
    assert "Moved from the versions in tf.lock: tensorflow 2.22.0 -> 2.21.0" in build()
