"""Verification and --tf1-compat, on the real TensorFlow."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import tfcontainer

PROGRAM = Path(__file__).with_name("tf1_program.py")
ON_TENSORFLOW_1_15 = json.loads(PROGRAM.with_suffix(".json").read_text())
KERNEL = """
import sys, types
cells = types.ModuleType("__main__").__dict__  # as IPython's: it has no __file__
exec("import tensorflow as tf; print(tf.placeholder(tf.float32).op.type)", cells)
print(hasattr(sys.modules["tensorflow"], "placeholder"))
import keras
print(keras.__version__, keras.optimizers.get("adadelta").get_config()["learning_rate"])
"""


@pytest.fixture(scope="module")
def built(big, runtime):
    """A project of one TensorFlow 1 program, with its image and what the build printed."""
    project = big / "tensorflow-1"
    project.mkdir()
    shutil.copy(PROGRAM, project)
    options = ["--project=.", "--stack=2.22-cpu", "--tf1-compat"]
    yield project, tfcontainer("build", *options, cwd=project, timeout=1800)
    shutil.rmtree(project)


def test_its_names_and_a_fit_are_tried_as_the_program_will_see_them(built):
    _, result = built
    assert "your code's imports and library names work: all " in result.stdout
    assert "a small model trains with tf.keras" in result.stdout
    assert "warning" not in result.stderr


def test_a_job_gives_the_numbers_of_tensorflow_1_15_after_its_check(built):
    project, _ = built
    printed = tfcontainer("run", "tf.sif", "--", "python", PROGRAM.name, cwd=project).stdout
    expected = {name: pytest.approx(each, abs=1e-6) for name, each in ON_TENSORFLOW_1_15.items()}
    assert json.loads(printed) == expected


def test_under_exec_a_cell_gets_tensorflow_1_and_libraries_the_real_one(built, inside):
    project, _ = built
    printed = inside(project / "tf.sif", "python", "-I", "-c", KERNEL).stdout.splitlines()
    assert printed[0] == "Placeholder"
    assert printed[1] == "False"
    assert printed[2] == "2.22.0 1.0"  # tf.keras's Adadelta would start at 0.001


@pytest.mark.stacks
def test_check_passes(built, inside):
    project, _ = built
    assert json.loads(inside(project / "tf.sif", "check", "--cpu", "--json").stdout)["ok"]


@pytest.mark.stacks
def test_pins_that_do_not_import_together_are_named_with_a_fix(scratch, runtime):
    (scratch / "requirements.txt").write_text(
        "tensorflow==2.13.0\ntensorflow-probability==0.23.0\n"
    )
    (scratch / "train.py").write_text("import tensorflow\nimport tensorflow_probability as tfp\n")
    options = ["--project=.", "--stack=2.13-cpu"]
    said = tfcontainer("build", *options, cwd=scratch, status=1, timeout=1800).stderr
    assert "train.py line 2: tensorflow_probability fails" in said
    assert "do not import together. Pin an earlier release of it, or tensorflow>=2.15." in said
    assert not (scratch / "tf.sif").exists()
