"""Submits a job's script, and keeps a copy of it."""

import hashlib
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import gitignore
from tfcontainer.host.errors import Error
from tfcontainer.slurm import client, errors
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.log_names import Ids, Logs
from tfcontainer.slurm.request import ResourceRequest
from tfcontainer.slurm.site_rules import SiteRules

_DIGESTED_BYTES = 1024
_SCRIPTS = "slurm-[0-9]*.sbatch"
_LOG_SUFFIXES = (".out", ".err", ".log")


@dataclass(frozen=True)
class Submission:
    job: JobId
    logs: Logs
    array_indexes: list[int]

    @property
    def log_paths(self) -> list[Path]:
        """The logs, with those patterns left in that are known only once the job starts."""
        number = self.job.number
        return self.logs.paths(Ids(number, None if self.logs.is_array else number))

    def keep_out_of_git(self) -> None:
        """Has git ignore the job's logs and script. Only a log's usual suffix allows a pattern."""
        gitignore.add(self.logs.folder, [".tfcontainer-*", _SCRIPTS])
        logs = zip(self.logs.folders(), self.logs.paths(), self.log_paths, strict=False)
        for folder, pattern, path in logs:
            name = str((pattern if path.suffix in _LOG_SUFFIXES else path).relative_to(folder))
            if "%" not in name or path.suffix in _LOG_SUFFIXES:
                name = re.sub(r"%\d*[AaJjbr]", "[0-9]*", gitignore.literal(name))
                gitignore.add(folder, [re.sub(r"%\d*N", "*", name), _SCRIPTS])

    def save(self, script: str) -> Path:
        """Keeps the script beside the log, and returns its path. It replaces no file."""
        folder = self.logs.folders()[0]
        if folder == Path("/dev"):
            folder = self.logs.folder
        path = folder / f"slurm-{self.job.number}.sbatch"
        for count in itertools.count(2):
            try:
                # Private, as it holds the values of --env NAME=VALUE.
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                break
            except FileExistsError:  # clusters may share a folder, and ids start again
                path = folder / f"slurm-{self.job.number}.{count}.sbatch"
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(script)
        return path


def submit(script: str, request: ResourceRequest, rules: SiteRules) -> Submission:
    """Sends the script to sbatch. `rules` only serve to explain a refusal."""
    assert request.logs
    if not client.is_installed():
        raise Error(
            "sbatch is not on PATH, so there is no Slurm to submit to.",
            fix="submit from the cluster's login node, or run here with 'tfcontainer run'.",
        )
    request.logs.prepare()
    notes = dict(request.notes)
    if request.empties_log:
        notes["OLD_LOGS"] = " ".join(map(_extent, request.logs.paths()))
    env = client.environment(request.copied, notes)
    result = client.run("sbatch", "--parsable", stdin=script, env=env)
    if result.status:
        raise errors.refusal(result.output, request.directives, rules)
    # Sites print notices around the id.
    ids = re.findall(r"^(\d+)(?:;(\S+))?$", result.output, re.MULTILINE)
    if not ids:
        raise Error(
            "sbatch gave no job id.", evidence=result.output, fix="look for the job: squeue --me"
        )
    number, cluster = ids[-1]
    # Only slurmdbd knows clusters by name, and without --clusters there may be none.
    job = JobId(number, cluster if request.clusters and cluster else None)
    return Submission(job, request.logs, request.array_indexes)


def _extent(log: Path) -> str:
    """Returns SIZE:DIGEST, by which launch.sh tells a log's old text from what a prolog adds."""
    try:
        if not log.is_file():
            return ""
        with log.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _DIGESTED_BYTES, 0))
            return f"{size}:{hashlib.sha256(file.read(min(size, _DIGESTED_BYTES))).hexdigest()}"
    except OSError:
        return ""
