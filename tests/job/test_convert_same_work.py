"""A converted script does the work of the original, but for what is marked CHECK."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.job.test_convert import TARGET
from tests.support import stand_ins
from tfcontainer.launch.convert import convert

SCRIPTS = sorted(Path(__file__).with_name("scripts").iterdir())
TENSORFLOW = TARGET.contents.tensorflow


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_both_do_the_same_work(path, tmp_path):
    script = path.read_bytes().decode()
    conversion = convert(script, TARGET)
    assert conversion.in_image
    assert stand_ins.differences(script, conversion, TENSORFLOW, tmp_path) == []


def test_the_stand_ins_record_program_arguments_and_folder(tmp_path):
    assert stand_ins.calls("cd a\nfirst \\\n  'b c'\n/no/second $(ls)\n", tmp_path) == [
        (2, "./a", "first b c"),
        (3, "./a", "ls"),
        (3, "./a", "/no/second 1"),
    ]


@pytest.mark.parametrize(
    ("script", "wrong"),
    [
        ("micromamba -n tf run python a.py", "# micromamba -n tf run python a.py"),
        ("uv run --directory p python a.py", "tfcontainer run /i/tf.sif -- python a.py"),
        ("conda env export > a.yml", "true > a.yml"),
        ("cd a; python a.py", "true; tfcontainer run /i/tf.sif -- python a.py"),
        ("python a.py 'b\rc'", "tfcontainer run /i/tf.sif -- python a.py 'bc'"),
        ("module load TensorFlow/1.15.2", "# module load TensorFlow/1.15.2"),
        ("module load matplotlib", "# module load matplotlib"),
        ("python a.py", "python a.py"),
    ],
)
def test_the_comparison_finds_a_wrong_conversion(script, wrong, tmp_path):
    conversion = replace(convert("python a.py", TARGET), script=wrong)
    assert stand_ins.differences(script, conversion, TENSORFLOW, tmp_path)
