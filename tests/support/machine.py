"""Hides a site's own runtime, scheduler and modules, and the job or environment that we are in.

So the tests find the same machine on a cluster as in CI, and never submit to a real queue.
Settings for mirrors, proxies and certificates stay, since the tests download packages.
"""

import os
import shutil
import tempfile
from pathlib import Path

from tfcontainer.runtime.apptainer import NAMES as RUNTIMES

SLURM_CLIENTS = (
    *("sacct", "sacctmgr", "salloc", "sbatch", "scancel"),
    *("scontrol", "sinfo", "squeue", "srun"),
)
_PROGRAMS = (*RUNTIMES, *SLURM_CLIENTS, "conda", "nvidia-smi", "nvcc", "ptxas", "tfcontainer")
_VARIABLE_PREFIXES = (
    *("APPTAINER", "SINGULARITY", "DOCKER_"),
    *("TFCONTAINER_SHARED_CACHE", "TFCONTAINER_STOP_", "TFCONTAINER_COMMUNICATION"),
    *("SLURM", "SACCT_", "SALLOC_", "SBATCH_", "SCANCEL_", "SINFO_", "SQUEUE_", "SRUN_"),
    *("PBS_", "LSB_", "SGE_", "JOB_ID"),
    *("LMOD_", "MODULE", "LOADEDMODULES", "BASH_ENV", "BASH_FUNC_"),
    *("CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_SHLVL", "VIRTUAL_ENV"),
    *("PYTHONPATH", "PYTHONUNBUFFERED", "JUPYTER_"),
    *("CUDA_", "NCCL_", "TF_", "XLA_", "OMP_NUM_THREADS"),
)


def hide_site(patch, folder):
    """Changes the environment through `patch`. PATH may then lead into `folder`."""
    for name in list(os.environ):
        if name.startswith(_VARIABLE_PREFIXES):
            patch.delenv(name)
    if conda := os.getenv("CONDA_EXE") or shutil.which("conda"):
        patch.setenv("CONDA_EXE", conda)  # its folder has the site's .condarc
    patch.setenv("PATH", without_site_programs(os.environ["PATH"], folder))


def without_site_programs(path, folder):
    """This PATH, less the programs that sites have. It may lead into `folder`."""
    entries = []
    for entry in path.split(":"):
        if any(shutil.which(name, path=entry) for name in _PROGRAMS):
            entry = _links_to_the_others(Path(entry).absolute(), folder)
        entries.append(entry)
    return ":".join(entries)


def _links_to_the_others(original, folder):
    links = tempfile.mkdtemp(prefix="bin-", dir=folder)
    os.chmod(links, 0o755)
    for program in original.iterdir():
        if program.name not in _PROGRAMS:
            Path(links, program.name).symlink_to(program)
    return links
