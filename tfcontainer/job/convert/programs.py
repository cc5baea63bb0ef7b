"""What the programs, modules and variables in a job script are for."""

import re
from collections.abc import Sequence

from tfcontainer.host import shell
from tfcontainer.host.shell import Word
from tfcontainer.slurm import user_script

PYTHON = re.compile(r"python(3(\.\d+)?)?")
MENTIONS_PYTHON = re.compile(r"""(^|[\s/"'=;&|(])python[\d.]*(["'\s]|$)|\.py\b""")
RUNS_PYTHON = re.compile(r"^[^#\n]*\bpython[\d.]* +(-|\S+\.py)", re.MULTILINE)
PYTHON_TOOLS = (
    "ipython", "jupyter", "jupyter-lab", "jupyter-notebook", "papermill", "pytest", "wandb",
    "tensorboard", "saved_model_cli", "tflite_convert", "torchrun", "accelerate", "deepspeed",
    "horovodrun",
)  # fmt: skip
"""Programs that pip installs."""
RUNTIMES = (
    "apptainer", "singularity", "singularity_wrapper", "shifter", "enroot", "docker", "podman",
    "podman-hpc",
)  # fmt: skip
ENVIRONMENT_MANAGERS = (
    "conda", "mamba", "micromamba", "activate", "deactivate", "virtualenv", "mkvirtualenv",
    "workon", "pyenv", "uv", "poetry", "pipenv", "pixi",
)  # fmt: skip
RUNS_NOTHING = """
    : [ alias awk basename bc break bzip2 cat cd chgrp chmod chown continue cp curl cut date df diff
    dirname dirs du echo egrep exit expr false file free getopts git grep groups gunzip gzip head
    hostname iconv id ip jobs kill let ln ls lsb_release lscpu lspci mail mapfile md5sum mkdir
    mktemp more mv netstat nproc nvidia-smi paste pigz pkill popd printenv printf ps pushd pwd read
    readarray readlink realpath return rm rmdir rsync scp sed seq set shift shopt shuf sleep sort
    stat sync tail tar tee test touch tr true type ulimit umask uname uniq unzip uptime wait wc wget
    which whoami xz zcat zip
""".split()  # noqa: SIM905
"""Common commands that take no program as an argument."""
MAY_RUN_OTHERS = (*user_script.COMMANDS, "command", "find", "trap", "qstat", "bjobs")
"""Common commands that are of interest only if their arguments name Python."""

_REPLACED_MODULE = re.compile(
    r"(py-.*|.*(tensorflow|tflow|conda|python|torch).*|tf|keras|horovod|jax|numba|mamba.*"
    r"|micromamba|miniforge.*|cuda(toolkit|-toolkit|core)?[\d._-]*|.*cudnn.*|nccl.*|tensorrt"
    r"|scipy.*|numpy|pandas|matplotlib|scikit-.*|h5py|jupyter.*|tensorboard|virtualenv|uv)",
    re.IGNORECASE,
)
_HOST_MODULE = re.compile(
    r"apptainer|singularity|slurm|gcc|gnu|intel|mpi|foss|stdenv|parallel|git|tfcontainer",
    re.IGNORECASE,
)
ACTIVATION = re.compile(
    r"(^|/)((de)?activate(\.sh)?|(conda|mamba|micromamba)\.sh|virtualenvwrapper\.sh)$"
)
"""The files that `source` is given to enter an environment."""
SHELL_HOOK = re.compile(r"(\$\(|`)\s*\S*(conda shell|mamba shell|pyenv )")
"""The same for `eval`."""
SHELL_SETUP = re.compile(r"/\.(bashrc|bash_profile|profile|zshrc)$|^/etc/|/init/(ba|z)?sh$")
TOOLKIT_VARIABLE = re.compile(r"CUDA_(HOME|PATH|ROOT|DIR)|CUDNN_(HOME|PATH|ROOT|DIR)|PYTHONHOME")
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH")
ENVIRONMENT_FOLDER = re.compile(r"cuda|cudnn|conda|mamba|miniforge|tensorrt|nccl|cupti|venv", re.I)
PYTHON_2_MODULE = re.compile(r"python[/-]?2\b|(ana|mini)conda2\b", re.IGNORECASE)
SET_BY_ENVIRONMENTS = ("CONDA_PREFIX", "CONDA_DEFAULT_ENV", "VIRTUAL_ENV", "EBROOTCUDA")


def is_replaced_module(name: str) -> bool:
    """Whether a module gives Python, a package of it, or CUDA. Versions may name a toolchain."""
    parts = re.split("[/@]", name)
    named = [part for part in parts if not part[:1].isdigit()]
    if any("mpi" in part.lower() and "compil" not in part.lower() for part in named):
        return "mpi4py" in name
    return any(map(_REPLACED_MODULE.fullmatch, named)) or "tensorflow" in name.lower()


def is_host_module(name: str) -> bool:
    """Whether a module plainly serves the script itself, and not its Python."""
    return bool(_HOST_MODULE.search(name))


def is_launcher(command: Sequence[str]) -> bool:
    """Whether a program of the host's runs the rest of this command."""
    name = command[0].rpartition("/")[2]
    return name == user_script.LAUNCHER or (shell.is_launcher(command) and name not in PYTHON_TOOLS)


def after_options(words: Sequence[Word]) -> Sequence[Word]:
    """Returns the command that the launcher `words[0]` runs. Empty if none is found."""
    known = (*PYTHON_TOOLS, *RUNTIMES, *ENVIRONMENT_MANAGERS, user_script.LAUNCHER, "tfcontainer")
    return words[shell.after_options([word.bare for word in words], known) :]


def is_only_launcher(value: str) -> bool:
    """Whether a variable's value is a launcher with its options, or only options."""
    texts = value.rstrip(")").split()
    if texts and is_launcher(texts):
        return not after_options([Word(text, 0, 0) for text in texts])
    return value.startswith("-")
