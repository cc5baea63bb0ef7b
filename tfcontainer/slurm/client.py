"""Runs Slurm's commands, and asks which Slurm this is."""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from tfcontainer.diagnosis.versions import numbers
from tfcontainer.host import process
from tfcontainer.slurm import environment

Version = tuple[int, ...]
MAKES_LOG_FOLDERS: Version = (23, 2)
ACCOUNTS_FOR_LOGS: Version = (24, 5)


@dataclass(frozen=True)
class JobId:
    number: str
    """Like 123, or 123_4 for an element of an array."""
    cluster: str | None = None
    """None for the one that Slurm's commands ask by default."""

    def __str__(self) -> str:
        return f"{self.number} on cluster {self.cluster}" if self.cluster else self.number

    def command(self, program: str, *arguments: str) -> str:
        """Returns the command to type for this job.

        It names the cluster, since the same id is another job on another cluster.
        """
        return shlex.join([program, *on_clusters(self.cluster), *arguments, self.number])


def is_job_id(text: str) -> bool:
    """Whether the text is a job's id, such as 123, or an array element's, such as 123_4."""
    return bool(re.fullmatch(r"[0-9]+(_[0-9]+)?", text))


def on_clusters(clusters: str | None) -> list[str]:
    """Returns the option that sends a command to these clusters, or none for the default one."""
    return [f"--clusters={clusters}"] if clusters else []


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def is_login_node() -> bool:
    """Whether this machine has Slurm, and this process is in none of its jobs."""
    return is_installed() and not environment.is_started_by_slurm()


def run(
    program: str, *arguments: str, stdin: str = "", copied: Sequence[str] = ()
) -> process.Result | None:
    """Runs one of Slurm's commands. Returns None if this machine does not have it.

    `copied` names the variables of this shell's that a job's script needs.
    """
    if not shutil.which(program):
        return None
    env = environment.cleared() | environment.aliases(copied)
    if program == "sacct":
        env["SLURM_BITSTR_LEN"] = "0"  # or it cuts the list of an array's waiting elements short
    return process.run([program, *arguments], stdin=stdin, env=env)


def version() -> Version | None:
    """Returns Slurm's version, or None on a machine without Slurm."""
    result = run("sbatch", "--version")
    if not result:
        return None
    printed = re.search(r"^slurm\S* (\d+\.\d+)", result.output, re.MULTILINE)
    return numbers(printed[1]) if printed else None


def setting(name: str, cluster: str | None = None) -> str | None:
    """Returns a value of slurm.conf, or None if the controller does not answer."""
    result = run("scontrol", *on_clusters(cluster), "show", "config")
    if not result:
        return None
    line = re.search(rf"^{name} *= (.*)", result.output, re.MULTILINE)
    return line[1] if line else None
