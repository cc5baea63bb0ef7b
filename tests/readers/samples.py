"""A small file of each format, and what it asks for."""

from pathlib import Path

from tfcontainer.resolve import readers

PYPROJECT = """\
[project]
name = "Bird_Song"
requires-python = ">=3.10, <=3.12"
dependencies = [
  "tensorflow>=2.15",
  "numpy",
]
[project.optional-dependencies]
plot = ["matplotlib"]
All = ["bird-song[plot,all]; python_version < '3.12'", "rich"]
[dependency-groups]
test = ["pytest"]
dev = [{include-group = "test"}, "ruff"]
"""
POETRY = """\
[tool.poetry]
name = "song"
[tool.poetry.dependencies]
python = "~3.9 || ~3.11"
tensorflow = "2.12.1"
httpx = {version = "^0.19.1", extras = ["http2"]}
scipy = [{version = "~1.9", python = "<3.11"}, {version = "*", python = ">=3.11"}]
museval = {version = "^1.4 || ^3", optional = true}
[tool.poetry.extras]
score = ["museval"]
[tool.poetry.group.docs.dependencies]
sphinx = ">=7"
"""
SETUP_PY = """\
import sys
from setuptools import setup
REQUIRED = ["tensorflow<2.16"]
REQUIRED += ["numpy"]
if sys.platform == "win32":
    REQUIRED.append("colorama")
extras = {"plot": ["matplotlib"], ":python_version < '3.9'": ["six"]}
extras["all"] = extras["plot"] + ["rich"]
open("ran", "w")
if __name__ == "__main__":
    setup(name="song", install_requires=REQUIRED, extras_require=extras, python_requires="~=3.9")
"""
SETUP_CFG = """\
[metadata]
name = song
[options]
python_requires = >=3.8.*
install_requires =
    tensorflow>=2.4
    # for old Pythons
    six; python_version < "3.9"
[options.extras_require]
plot = matplotlib; seaborn
"""
UV_LOCK = """\
version = 1
requires-python = ">=3.11"
[[package]]
name = "song"
source = { editable = "." }
dependencies = [{ name = "tensorflow", extra = ["and-cuda"] }]
[[package]]
name = "tensorflow"
version = "2.18.0"
source = { registry = "https://index.example/simple" }
[[package]]
name = "setuptools"
version = "81.0.0"
[[package]]
name = "nvidia-cudnn-cu12"
version = "9.3.0.75"
source = { registry = "https://index.example/simple" }
[[package]]
name = "numpy"
version = "1.26.4"
source = { registry = "https://index.example/simple" }
resolution-markers = ["python_full_version < '3.12'"]
[[package]]
name = "numpy"
version = "2.0.2"
source = { registry = "https://index.example/simple" }
resolution-markers = ["python_full_version >= '3.12'"]
"""
PYLOCK = """\
lock-version = "1.0"
created-by = "pdm"
requires-python = "==3.11.*"
dependency-groups = ["test"]
default-groups = ["default"]
[[packages]]
name = "tensorflow"
version = "2.18.0"
marker = "'default' in dependency_groups"
sdist = { path = "tensorflow-2.18.0.tar.gz", hashes = { sha256 = "00" } }
[[packages]]
name = "pytest"
version = "8.0"
marker = "'test' in dependency_groups"
sdist = { path = "pytest-8.0.tar.gz", hashes = { sha256 = "00" } }
[[packages]]
name = "tool"
vcs = { type = "git", url = "https://git.example/tool", commit-id = "f00" }
"""
PIPFILE = """\
[packages]
tensorflow = "==2.8.*"
requests = { version = "*", extras = ["socks"] }
[requires]
python_version = "3.9"
"""
DOCKERFILE = """\
ARG RELEASE=2.15.0
FROM --platform=linux/amd64 tensorflow/tensorflow:${RELEASE}-gpu
ENV PANDAS 2.1
RUN apt-get update && apt-get install -y --no-install-recommends \\
    # for OpenCV
    libgl1 ffmpeg \\
    python3-pip cowsay
RUN --mount=type=cache,target=/root/.cache python3 -m pip install -U pip "pandas==$PANDAS.*"
CMD ["python", "train.py"]
"""
DEFINITION = """\
Bootstrap: library
From: lab/TensorFlow:{{ RELEASE }}-gpu-py310
%arguments
    RELEASE=2.13.1
%setup
    touch ran
%post -c /bin/bash
    # from: the old bootstrap script
    conda install -y -c bioconda \\
        samtools 'scipy>=1.9'
    pip3 install tqdm
%runscript
    pip install never
    exec python "$@"
"""
CONDA_LIST = """\
# This file may be used to create an environment using:
# $ conda create --name <env> --file <this file>
_libgcc_mutex=0.1=main
python=3.8.5=h7579374_1
pywin32=227=py38he774522_1
tensorflow=2.4.1=pypi_0
"""
SAMPLES = {
    "a/pyproject.toml": (PYPROJECT, ["python >=3.10,<3.13", "tensorflow>=2.15", "numpy"]),
    "b/pyproject.toml": (
        POETRY,
        [
            *("python >=3.9,<3.10|>=3.11,<3.12", "tensorflow==2.12.1"),
            *("httpx[http2]<0.20.0,>=0.19.1", 'scipy<1.10,>=1.9; python_version < "3.11"'),
            'scipy; python_version >= "3.11"',
        ],
    ),
    "setup.py": (
        SETUP_PY,
        ["python ~=3.9", "tensorflow<2.16", "numpy", 'six; python_version < "3.9"'],
    ),
    "setup.cfg": (SETUP_CFG, ["python >=3.8", "tensorflow>=2.4", 'six; python_version < "3.9"']),
    "uv.lock": (UV_LOCK, ["python >=3.11", "tensorflow[and-cuda]"]),
    "pylock.toml": (
        PYLOCK,
        ["python 3.11.*", "tensorflow==2.18.0", "tool @ git+https://git.example/tool@f00"],
    ),
    "Pipfile": (PIPFILE, ["python 3.9.*", "tensorflow==2.8.*", "requests[socks]"]),
    "Dockerfile": (
        DOCKERFILE,
        ["python 3.11.*", "libgl", "ffmpeg", "tensorflow==2.15.0", "pandas==2.1.*"],
    ),
    "song.def": (
        DEFINITION,
        ["python 3.10.*", "samtools", "scipy >=1.9", "tensorflow==2.13.1", "tqdm"],
    ),
    "requirements.txt": (CONDA_LIST, ["python =3.8.5", "tensorflow==2.4.1"]),
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read(name, text, **options):
    write({name: text})
    return readers.read([name], **options)


def texts(requirements):
    return [requirement.text for requirement in requirements.conda + requirements.pypi]


def said(requirements):
    return "\n".join(requirements.notes + requirements.warnings)
