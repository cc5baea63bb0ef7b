"""Dockerfiles and definition files: what is carried over, and what is listed as not."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers import samples
from tests.readers.samples import read, said, texts, write
from tests.support.texts import TEXT
from tfcontainer.resolve.readers.containers import base_images, shell


def test_every_other_line_of_a_dockerfile_is_listed():
    assert said(read("Dockerfile", samples.DOCKERFILE)).splitlines() == [
        "Dockerfile line 2: of tensorflow/tensorflow:2.15.0-gpu, "
        "only TensorFlow 2.15.0 and Python 3.11 are taken.",
        "Dockerfile: these are not carried over:",
        "  line 4: apt-get update",
        "  line 4: apt-get ... cowsay",
        '  line 9: CMD ["python", "train.py"]',
    ]


def test_every_other_line_of_a_definition_file_is_listed():
    found = read("a.def", samples.DEFINITION)
    assert found.channels == ["bioconda"]
    assert said(found).splitlines()[2:] == [
        "  line 6: touch ran",
        "  line 13: pip install never",
        '  line 14: exec python "$@"',
    ]


@pytest.mark.parametrize(
    ("script", "taken", "listed"),
    [
        ("pip install a>=1 b 2>&1 | tee log", ["a", "b"], "tee log"),  # the shell redirects
        ("pip install a || pip install b", ["a"], "pip install b"),
        ("if [ $GPU ]; then pip install a; fi; pip install b", ["b"], "then pip install a"),
        ("pip install a==$UNSET b", ["b"], "a==$UNSET"),
        ("pip install $(cat a b) c", ["c"], "$(...)"),
        ("V=2; sudo -H /opt/bin/pip3.9 install a==${V} b==${W:-3}", ["a==2", "b==3"], "V=2"),
        ("WITH_MPI=1 pip install --timeout 9 a # b", ["a"], "WITH_MPI=1"),
        ("bash -lc 'source on && uv pip install --system a'", ["a"], "source on"),
        ("pip install -r absent.txt --no-deps a", ["a"], "absent.txt --no-deps"),
        ("conda create -yn e python=3.9; conda run -n e pip install a", ["python =3.9", "a"], ""),
        ("pip install a b; pip uninstall -y a", ["b"], ""),
        ("pip install a==1; pip install a==2", ["a==2"], ""),
        ("pip install a==1; pip install 'a>=0.5'", ["a==1", "a>=0.5"], ""),
        ("pip install tensorflow==2.9; pip install -U tensorflow-gpu", ["tensorflow-gpu"], ""),
        ("timeout 600 pip install a; sudo -u me nice -n 5 pip install b", ["a", "b"], ""),
        ("cat r.txt | xargs -n 1 pip install", [], "xargs -n 1 pip install"),
        ("cat > f <<END\npip install a\nEND", [], "pip install a"),
    ],
)
@pytest.mark.parametrize(
    ("name", "start"), [("Dockerfile", "from a\nrun "), ("a.def", "BootStrap: yum\n%post\n")]
)
def test_shell_lines(name, start, script, taken, listed):
    found = read(name, start + script)
    assert texts(found) == taken
    assert listed in said(found)


def test_a_here_document_as_the_script():
    text = "FROM a\nRUN <<EOF\nset -e\npip install \\\n a\nEOF\nRUN pip install b"
    assert texts(read("Dockerfile", text)) == ["a", "b"]


def test_only_the_stages_that_reach_the_last_one_count():
    text = """\
        FROM python:3.9 AS base
        RUN pip install a
        FROM base as wheels
        RUN pip install b
        FROM python:3.12 AS docs
        RUN pip install c
        FROM base
        COPY --from=wheels /opt/venv /opt/venv
        COPY --from=docs /html /html"""
    found = read("Dockerfile", text)
    assert texts(found) == ["python 3.9.*", "a", "b"]
    assert "line 6: RUN pip install c" in said(found)


@pytest.mark.parametrize(
    ("steps", "taken"),
    [
        ("COPY lists/gpu.txt /tmp/r.txt\nRUN pip install -r /tmp/r.txt", ["gpu"]),
        ("WORKDIR /app\nCOPY . .\nRUN cd lists && pip install -Ur gpu.txt", ["gpu"]),
        ("COPY setup.py /app/\nWORKDIR /app\nRUN pip install -e .[x]", ["own", "extra"]),
        ('COPY ["env.yml", "/"]\nRUN mamba env update -n base -f /env.yml', ["jq"]),
        ("RUN git clone https://h.example/other && cd other && pip install .", []),
        ("RUN git clone https://h.example/project.git && pip install ./project", ["own"]),
    ],
)
def test_paths_in_the_container_lead_to_the_projects_files(steps, taken):
    setup = "open('ran', 'w')\nsetup(install_requires=['own'], extras_require={'x': ['extra']})"
    write({"lists/gpu.txt": "gpu", "setup.py": setup, "env.yml": "dependencies: [jq]"})
    assert texts(read("docker/Dockerfile", f"FROM a\n{steps}")) == taken
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("image", "tensorflow", "python"),
    [
        ("docker.io/tensorflow/tensorflow:2.11.0-gpu-jupyter@sha256:00", "2.11.0", "3.8"),
        ("tensorflow/tensorflow:1.15.5-gpu-py3", "1.15.5", ""),
        ("tensorflow/tensorflow:latest-gpu", "", ""),
        ("nvcr.io/nvidia/tensorflow:23.03-tf2-py3", "2.11.*", "3.8"),
        ("nvcr.io/nvidia/tensorflow:22.12-tf1-py3", "1.15.*", ""),
        ("h.example/tensorflow-training:2.13.0-gpu-py310-cu118-ubuntu20.04", "2.13.0", "3.10"),
        ("h.example/deeplearning/tf2-gpu.2-11.py310", "2.11.*", "3.10"),
        ("python:3.10.4-slim", "", "3.10"),
        ("python:3.6", "", ""),
        ("nvidia/cuda:11.2.2-cudnn8-runtime-ubuntu20.04", "", ""),
    ],
)
def test_what_a_base_images_name_tells(image, tensorflow, python):
    contents = base_images.contents(image)
    assert contents.tensorflow == tensorflow
    assert contents.python == python


@given(st.lists(st.lists(TEXT, min_size=1, max_size=3), min_size=1, max_size=3))
def test_quoted_words_come_back_from_a_line_of_commands(commands):
    line = " && ".join(map(shlex.join, commands))
    assert [shell.split(command.text) for command in shell.commands(line)] == commands


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", "FROM lab/keras AS first\nRUN pip install a==1\nFROM first"),
        ("Dockerfile", "FROM debian\nARG UNSET V=1\nRUN pip install a==$V"),
        ("Dockerfile", "FROM debian\nARG EMPTY= V='1'\nRUN pip install a==$V"),
        ("a.def", "Bootstrap: docker\nFrom: lab/bootstrap:1\n%post\npip install a==1"),
        ("a.def", "Bootstrap: docker\nFrom: debian\n%post\necho bootstrap: on\npip install a==1"),
    ],
)
def test_unusual_names_and_arguments_lose_no_package(name, text):
    assert texts(read(name, text)) == ["a==1"]
