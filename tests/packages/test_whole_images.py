"""Real packages, built whole and run, by `./inv stacks --keyword whole`. Each takes minutes."""

import re

import pytest

from tests.support.commands import tfcontainer

pytestmark = pytest.mark.stacks

BOTH_FRAMEWORKS = """
import {0}, {1}
print(len(tensorflow.config.list_physical_devices("GPU")), torch.version.cuda.split(".")[0])
print(int(torch.tensor(6) * 7))
"""


@pytest.fixture
def build(runtime, scratch):
    def build(text, *options):
        (scratch / "requirements.txt").write_text(text)
        return tfcontainer("build", "--project=.", *options, cwd=scratch, timeout=1800)

    return build


def test_opencv_imports(build, inside, scratch):
    assert (
        "your packages import: opencv-python\n" in build("opencv-python", "--stack=2.22-cpu").stdout
    )
    program = "import cv2, numpy; print(cv2.resize(numpy.ones((4, 4)), (2, 2)).sum())"
    assert inside(scratch / "tf.sif", "python", "-c", program).stdout == "4.0\n"


def test_pyproj_leaves_sqlite_working(runtime, inside, scratch):
    (scratch / "environment.yml").write_text("dependencies: [pyproj]")
    tfcontainer("build", "--project=.", "--stack=2.22-cpu", cwd=scratch, timeout=1800)
    program = "import sqlite3, pyproj; print(pyproj.CRS(4326).name)"
    assert inside(scratch / "tf.sif", "python", "-c", program).stdout == "WGS 84\n"


def test_the_build_tells_whether_keras_hub_imports(build, inside, scratch):
    """Its newest release and TensorFlow's have not always fitted each other."""
    built = build("keras-hub", "--stack=2.22-cpu", "--force")
    tried = inside(
        scratch / "tf.sif", "bash", "-c", "python -c 'import keras_hub' 2>&1", status=None
    )
    warning = re.search(r"warning: keras-hub does not import: (\w+)", built.stderr)
    if tried.returncode:
        assert warning[1] in tried.stdout.splitlines()[-1]
    else:
        assert "your packages import: keras-hub" in built.stdout


def test_tensorflow_registers_the_gpu_beside_torch(build, inside, driver, scratch):
    built = build("torch")
    assert "your packages import: torch" in built.stdout
    for order in (("tensorflow", "torch"), ("torch", "tensorflow")):
        command = ["python", "-c", BOTH_FRAMEWORKS.format(*order)]
        printed = inside(scratch / "tf.sif", *command, options=["--nv"], driver=driver).stdout
        assert printed.split() == ["1", "12", "42"]
