"""What the programs, modules and variables in a job script are for."""

import re
from collections.abc import Sequence
from itertools import pairwise

from tfcontainer.host import shell
from tfcontainer.host.shell import Word
from tfcontainer.slurm import user_script

PYTHON = re.compile(r"python(3(\.\d+)?)?")
MENTIONS_PYTHON = re.compile(r"""(^|[\s/"'=;&|(])python[\d.]*(["'\s]|$)|\.py\b""")
RUNS_PYTHON = re.compile(r"^[^#\n]*\bpython[\d.]* +(-|\S+\.py)", re.MULTILINE)
PYTHON_TOOLS = {
    "accelerate": "accelerate", "deepspeed": "deepspeed", "horovodrun": "horovod",
    "ipython": "ipython", "jupyter": "jupyter", "jupyter-lab": "jupyterlab",
    "jupyter-notebook": "notebook", "papermill": "papermill", "pytest": "pytest",
    "saved_model_cli": "tensorflow", "tensorboard": "tensorboard", "tflite_convert": "tensorflow",
    "torchrun": "torch", "wandb": "wandb",
}  # fmt: skip
"""Common programs that pip installs, each with its package."""
RUNTIMES = (
    "apptainer", "singularity", "singularity_wrapper", "shifter", "enroot", "docker", "podman",
    "podman-hpc", "nvidia-docker",
)  # fmt: skip
CONDAS = ("conda", "mamba", "micromamba")
ENVIRONMENT_MANAGERS = (*CONDAS, "pyenv", "uv", "poetry", "pipenv", "pixi")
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
MAY_RUN_OTHERS = (*user_script.COMMANDS, "find", "trap", "qstat", "bjobs")
"""Common commands that are of interest only if their arguments name Python."""

_HARMLESS_OPTIONS = (
    "--", "--no-capture-output", "--live-stream", "--offline", "--frozen", "--locked", "--no-sync",
    "-q", "--quiet",
)  # fmt: skip
_CONDA = r"(ana|mini|bio)?conda[23]?|(micro)?mamba|miniforge3?|mambaforge"
_CUDA = r"cuda([-_]?toolkit|core)?|cudnn|nccl|tensorrt|cupti"
_SUFFIX = r"([-_.\d].*)?"
_REPLACED_MODULE = re.compile(
    rf"(py-|cray-|intel-?|nvidia-)?({_CONDA}|{_CUDA}|python|tf|pip|virtualenv|uv)([-_]?v?\d.*|-gpu)?"
)
_VARIANT = re.compile(r"gpu|cpu|intel|gnu|gcc|default|latest|(py|v|gcc-?|intel-?)\d.*")
_PACKAGE_MODULE = re.compile(
    r"py-(?!(?:tensorflow|pip|virtualenv)$)(.+)|(?:py)?(torch[a-z]*)(?:-gpu)?|(keras|horovod|jax|numba|scipy|numpy"
    r"|pandas|matplotlib|scikit-[a-z]+|h5py|mpi4py|jupyter[a-z]*|ipython|biopython|tensorboard"
    rf"|tensorflow-(?:probability|datasets|addons|hub|text|io)){_SUFFIX}"
)
_BUNDLES = {"scipy-bundle": ("scipy", "pandas"), "scipy-stack": ("scipy", "pandas", "matplotlib")}
HOST_MODULE = re.compile(
    r"(^|[-_/])(apptainer|singularity(ce|pro)?|slurm|gcc(core)?|gnu|intel|(open|i|intel)?mpi(ch)?|foss"
    r"|stdenv|parallel|git|tfcontainer)(?![a-z])",
    re.IGNORECASE,
)
"""A module that plainly serves the script itself, and not its Python."""
ACTIVATION = re.compile(
    r"(.*/)?((de)?activate|(conda|mamba|micromamba)\.sh|virtualenvwrapper\.sh)$"
)
"""The files that `source` is given to enter an environment."""
SHELL_HOOK = re.compile(r"(\$\(|`)\s*\S*(conda shell|mamba shell|pyenv )")
"""The same for `eval`."""
SHELL_SETUP = re.compile(r"/\.(bashrc|bash_profile|profile|zshrc)$|^/etc/|/init/(ba|z)?sh$")
TOOLKIT_VARIABLE = re.compile(r"CUDA_(HOME|PATH|ROOT|DIR)|CUDNN_(HOME|PATH|ROOT|DIR)|PYTHONHOME")
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH")
ENVIRONMENT_FOLDER = re.compile(
    rf"(^|/)\.?({_CONDA}|{_CUDA}|venvs?|virtualenvs?)([-_]?v?\d[^/]*)?(/|$)"
    r"|\$\{?(CONDA_PREFIX|VIRTUAL_ENV|(CUDA|CUDNN)_(HOME|PATH|ROOT|DIR)|EBROOTCUD)",
    re.IGNORECASE,
)
"""A path through a folder that is named as Python's or CUDA's, and as nothing else."""
INSTALLATION = re.compile(rf"\.?({_CONDA}|{_CUDA}|\d){_SUFFIX}|\$.*", re.IGNORECASE)
"""The name of a folder that is not one environment's own, or is not known."""
PYTHON_2_MODULE = re.compile(r"python[/-]?([a-z]+/)?2\b|py27|(ana|mini)conda2\b", re.IGNORECASE)
SET_BY_ENVIRONMENTS = re.compile(
    r"CONDA_\w+|VIRTUAL_ENV|EBROOT\w+|(TENSORFLOW|PYTHON|NCCL)_(HOME|ROOT|DIR)"
)


def module_packages(name: str) -> list[tuple[str, str]]:
    """Returns the Python packages that a module gives, each with its version if that is plain."""
    for part, following in pairwise([*re.split("[/@]", name.lower()), ""]):
        if part in _BUNDLES:
            return [(package, "") for package in _BUNDLES[part]]
        if found := _PACKAGE_MODULE.fullmatch(part):
            version = re.match(r"\d{1,2}(\.\d+)+", following)
            return [(found[1] or found[2] or found[3], version[0] if version else "")]
    return []


def is_replaced_module(name: str) -> bool:
    """Whether a module gives Python, a package of it, or CUDA. Versions may name a toolchain."""
    named = [part for part in re.split("[/@]", name.lower()) if not part[:1].isdigit()]
    if module_packages(name) or any(re.search("tensorflow|tflow", part) for part in named):
        return True
    # Before the name may come categories, as in lang/python; after it, only variants.
    named = [part for part in named if not _VARIANT.fullmatch(part)]
    if not named or named[0].endswith(("mpi", "mpich")):
        return False
    return bool(_REPLACED_MODULE.fullmatch(named[-1]))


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


def after_manager(words: Sequence[Word]) -> Sequence[Word]:
    """Returns the command of `conda run -n NAME COMMAND` and its like.

    Empty if an option may do more than choose the environment, as --cwd and --env-file do.
    """
    rest, has_verb = list(words[1:]), False
    while rest:
        option, equals, _ = rest[0].bare.partition("=")
        if option in ("-n", "--name", "-p", "--prefix") and words[0].name in CONDAS:
            del rest[: 1 if equals else 2]
        elif option in _HARMLESS_OPTIONS:
            del rest[0]
        elif option in ("run", "exec") and not has_verb:
            has_verb = True
            del rest[0]
        else:
            return rest if has_verb and not option.startswith("-") else []
    return []


def after_runtime(words: Sequence[Word]) -> tuple[list[str], Sequence[Word]]:
    """Returns the binds of `apptainer exec`, as typed, and its image with the command after it.

    The last is empty if an option may do more than bind a path or the GPU.
    """
    binds, rest = [], list(words[2:])
    if words[0].name not in ("apptainer", "singularity") or not rest or words[1].bare != "exec":
        return [], []
    while rest and rest[0].bare.startswith("-"):
        option, _, value = rest.pop(0).text.partition("=")
        if option in ("-B", "--bind") and rest:
            value = value or rest.pop(0).text
            if quoted := re.fullmatch(r"""(["'])([^"']*)\1""", value):
                binds += [quoted[1] + bind + quoted[1] for bind in quoted[2].split(",")]
            elif "," in value and re.search(r"""["'\\(]|\{[^}]*,""", value):
                return [], []
            else:
                binds += value.split(",")
        elif option != "--nv":
            return [], []
    return binds, rest
