"""Only the Python that will run is checked."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import tfcontainer
from tests.support.launching import runtimes_arguments
from tests.support.texts import TEXT
from tfcontainer.launch.interpreter import python_of


@pytest.fixture
def environments(work, monkeypatch):
    """A virtual environment made in the image, and a conda environment of tools."""
    files = {
        "venv/pyvenv.cfg": "",
        "venv/bin/trainer": f"#!{work}/venv/bin/python\n",
        "venv/bin/long": f"#!/bin/sh\n'''exec' {work}/venv/bin/python3 \"$0\" \"$@\"\n",
        "tools/conda-meta/history": "",
        "tools/bin/python": "\x7fELF",
        "tools/bin/ffmpeg": "\x7fELF",
        "tools/bin/x": f"#!{work}/tools/bin/python\n",
        "tools/bin/plain": "#!/usr/bin/env python\n",
    }
    for name, text in files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(text)
    (work / "venv/bin/python").symlink_to("/opt/tf/bin/python")
    monkeypatch.setenv("HOME", str(work))
    return work


@pytest.mark.parametrize(
    ("command", "path", "python"),
    [
        ("venv/bin/python train.py", None, "venv/bin/python"),
        ("later/bin/python3 train.py", None, "later/bin/python3"),
        ("venv/bin/trainer", None, "venv/bin/python"),
        ("venv/bin/long", None, "venv/bin/python"),
        ("env A=1 venv/bin/python train.py", None, "venv/bin/python"),
        ("timeout 3h venv/bin/python train.py", None, "venv/bin/python"),
        ("xvfb-run venv/bin/python x.py", None, "venv/bin/python"),
        ("xvfb-run -a venv/bin/trainer", None, "venv/bin/python"),
        ("env -u X nice -n 5 venv/bin/python train.py", None, "venv/bin/python"),
        ("mpirun -np 2 --bind-to none venv/bin/trainer", None, "venv/bin/python"),
        ("timeout 3h ./train.sh tools/bin/python", None, None),
        ("bash train.sh", "venv/bin", "venv/bin/python"),
        ("python train.py", "venv/bin:/usr/bin", "venv/bin/python"),
        ("python train.py", "/absent:venv/bin", "venv/bin/python"),
        ("trainer", "venv/bin:/opt/tf/bin", "venv/bin/python"),
        ("python train.py --ffmpeg tools/bin/ffmpeg", None, None),
        ("python train.py --helper=tools/bin/python", None, None),
        ("python train.py", "/opt/tf/bin:/usr/bin:tools/bin", None),
        ("tools/bin/ffmpeg -i a.mp4", None, None),
        ("tools/bin/plain", None, None),
        ("bash train.sh", None, None),
    ],
)
def test_a_plain_command(environments, command, path, python):
    assert python_of(command.split(), {"PATH": path} if path else {}, environments) == python


@pytest.mark.parametrize(
    ("script", "python"),
    [
        (". venv/bin/activate; python train.py", "venv/bin/python"),
        (
            "set -e\nsource venv/bin/activate  # mine\npython a.py \\\n -x | tee log",
            "venv/bin/python",
        ),
        ("export PATH=venv/bin:$PATH && time python train.py", "venv/bin/python"),
        ("source ~/venv/bin/activate && exec python train.py", "{}/venv/bin/python"),
        ("cd venv && bin/python ../train.py", "venv/bin/python"),
        ("mkdir -p out-$(date +%s); venv/bin/trainer >log 2>&1 && echo done", "venv/bin/python"),
        ("for f in 1 2; do venv/bin/python train.py $f; done", "venv/bin/python"),
        ("for f in 1 2; do python train.py; done; tools/bin/x", None),
        ("timeout 3h python train.py && tools/bin/x", None),
        ("./train.sh && tools/bin/x", None),
        ("tools/bin/python prepare.py && ./train", None),
        ("tools/bin/python prepare.py; if true; then python train.py; fi", None),
        ("(source tools/bin/activate; x); python train.py", None),
        ("tools/bin/x && python train.py", None),
        ("python train.py && tools/bin/x", None),
        ("tools/bin/python prepare.py && python train.py", None),
        ("export PATH=$PATH:tools/bin; python train.py", None),
        ("PATH=tools/bin ffmpeg; python train.py", None),
        ("python train.py; . tools/bin/activate", None),
        (". tools/bin/activate other; python train.py", None),
        (". venv/bin/activate; deactivate; python train.py", None),
        ("cd $SLURM_TMPDIR; venv/bin/python train.py", None),
        ("tar xf env.tar && env/bin/python train.py", None),
        ("echo 'venv/bin/python'; # venv/bin/python", None),
        ("venv/bin/python it's", None),
    ],
)
def test_a_line_of_shell(environments, script, python):
    expected = python and python.format(environments)
    assert python_of(["bash", "-ec", script], {}, environments) == expected


@pytest.mark.parametrize("shell", ["sh", "/bin/dash", "ksh", "zsh"])
def test_other_shells_are_followed_as_bash_is(environments, shell):
    command = [shell, "-c", ". venv/bin/activate; python train.py"]
    assert python_of(command, {}, environments) == "venv/bin/python"


@given(words=st.lists(TEXT | st.sampled_from(["cd ", "source ", "PATH=", "python "])))
def test_no_other_text_names_a_python(tmp_path, words):
    assert python_of(["sh", "-c", "".join(words)], {}, tmp_path) is None


def test_the_script_checks_it(environments):
    script = tfcontainer("script", "gpu", "--", "venv/bin/trainer").stdout
    assert "--gpus 1 --python venv/bin/python " in " ".join(runtimes_arguments(script))


def test_a_tool_from_another_environment_does_not_stop_a_job(environments, toy_image):
    command = ["python", "-c", "print('trained')", "--ffmpeg", "tools/bin/ffmpeg"]
    assert tfcontainer("run", toy_image, "--", *command).stdout == "trained\n"
