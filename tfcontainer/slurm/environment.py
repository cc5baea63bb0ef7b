"""Slurm's variables in the shell that tfcontainer runs in."""

import os
import re
from collections.abc import Iterable, Mapping

from tfcontainer.slurm import options

# Users and sites set these on purpose. They are written into the script, where they can be seen.
_DEFAULTS = {
    "SBATCH_ACCOUNT": "account",
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_CLUSTERS": "clusters",
    "SBATCH_CONSTRAINT": "constraint",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_WCKEY": "wckey",
}
# Submitting from a job would hand its size, its GPUs and its restart count to the new one. The
# others change what a query lists, and how.
_OVERRIDING = re.compile(
    r"(SBATCH|SRUN|SQUEUE|SACCT|SINFO|SLURMD|SLURM(?!_CONF|_JWT))_.*|CUDA_VISIBLE_DEVICES|TF_CONFIG"
)


def defaults() -> options.Directives:
    """Returns the directives that the shell's variables, such as SBATCH_ACCOUNT, give."""
    return {
        name: options.check(name, os.environ[variable])
        for variable, name in _DEFAULTS.items()
        if os.environ.get(variable)
    }


def overriding(directives: Mapping[str, str]) -> list[str]:
    """Returns the variables that plain `sbatch` would obey in place of these directives."""
    return [
        name
        for name, value in os.environ.items()
        if name.startswith("SBATCH_") and value and directives.get(_DEFAULTS.get(name, "")) != value
    ]


def cleared() -> dict[str, str]:
    """Returns the environment for Slurm's commands, without the variables that mislead them."""
    return {name: value for name, value in os.environ.items() if not _OVERRIDING.fullmatch(name)}


def alias(name: str) -> str:
    """Returns the name under which a variable of this shell's goes to a job.

    Slurm passes on every SLURM_ variable, whatever --export a user or a site has set. Under its own
    name the variable might also be replaced, as TMPDIR is. launch.sh reads it back.
    """
    return f"SLURM_TFCONTAINER_ENV_{name}"


def aliases(names: Iterable[str]) -> dict[str, str]:
    """Returns these variables of this shell's, under their aliases."""
    return {alias(name): os.environ[name] for name in names}


def is_started_by_slurm() -> bool:
    """Whether Slurm started this process on a node. salloc's shell is often on the login node."""
    return "SLURMD_NODENAME" in os.environ
