"""No lock keeps a ptxas that miscompiles for the H100."""

import pytest

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.resolve import stack

NVCC = "nvidia-cuda-nvcc-cu12"
SOUND = "12.6.85"


@pytest.mark.parametrize("name", stack.names())
def test_no_stack_has_one(name):
    version = stack.find(name).lock().version(NVCC) or SOUND
    assert numbers(version) >= numbers(SOUND)


@pytest.mark.parametrize(
    "lines",
    [
        "tensorflow[and-cuda]==2.18.0",  # not the stack's, so its extra is resolved anew
        f"tensorflow==2.18.0\n{NVCC}=={SOUND}",  # a freeze of an image
    ],
)
def test_a_project_gets_the_sound_one(project, lines):
    assert project.lock(lines)[NVCC] == SOUND


def test_a_project_that_pins_one_is_overruled_and_told(project):
    locked = project.lock(f"tensorflow==2.18.1\n{NVCC}==12.5.82")
    assert locked[NVCC] == SOUND
    assert "those miscompile for the H100" in locked.said


def test_a_stored_lock_changes_in_that_row_alone(project, tmp_path):
    sound = project.lock("tensorflow==2.18.1").lock
    stored = tmp_path / "tf.lock"
    # As release 99e5da3 wrote it, with no checksum.
    stored.write_text(sound.text().replace(f'"{SOUND}"', '"12.5.82"'))
    locked = project.lock("tensorflow==2.18.1")
    assert locked.lock == sound
    assert "Resolving" not in locked.said
    assert "those miscompile for the H100" in locked.said
