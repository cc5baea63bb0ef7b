"""Submits a job to Slurm, and follows it."""

import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from tfcontainer import process
from tfcontainer.errors import Error
from tfcontainer.job import inherited, log, refusals
from tfcontainer.job.model import Job

_ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_LONGEST_PAUSE_SECONDS = 30
_FIELDS = ("JobID", "ArrayTaskID", "State", "exit_code", "BatchHost", "Reason")


@dataclass(frozen=True)
class Submission:
    job: Job
    job_id: str
    cluster: str | None

    def logs(self, element: "Element | None" = None) -> list[Path]:
        ids = {"A": self.job_id, "n": "0", "t": "0"}
        if element:
            ids |= {"j": element.job_id, "a": element.index, "N": element.node}
        elif "array" not in self.job.directives:
            ids["j"] = self.job_id
        return log.paths(self.job, **ids)


@dataclass(frozen=True)
class Element:
    """A job, or one of an array, as the queue shows it."""

    job_id: str
    index: str
    state: str
    wait_status: str
    node: str
    reason: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED.split()

    @property
    def exit_code(self) -> int:
        """As a shell gives it. Unlike with `sbatch --wait`, a cancelled job's is never 0."""
        code, signal = divmod(int(self.wait_status) & 0xFF7F, 256)
        return 128 + signal if signal else code or int(self.state != "COMPLETED")


def submit(job: Job, script: str) -> Submission:
    if not shutil.which("sbatch"):
        raise Error(
            "sbatch is not on PATH, so there is no Slurm to submit to.",
            fix="submit from the cluster's login node, or run here with 'tfcontainer run'.",
        )
    log.prepare(job)
    result = process.run(["sbatch", "--parsable"], stdin=script, env=inherited.cleared())
    if result.status:
        raise refusals.explain(result.output, job.directives, job.container.site)
    # Sites print notices around the id.
    ids = re.findall(r"^(\d+)(?:;(\S+))?$", result.output, re.MULTILINE)
    if not ids:
        raise Error(
            "sbatch gave no job id.", evidence=result.output, fix="look for the job: squeue --me"
        )
    job_id, cluster = ids[-1]
    # Only slurmdbd knows clusters by name, and without --clusters there may be none.
    return Submission(job, job_id, cluster if "clusters" in job.directives else None)


def save(submission: Submission, script: str) -> Path:
    """Keeps the script beside the log."""
    folder = submission.logs()[0].parent
    folder = submission.job.folder if folder == Path("/dev") else folder
    path = folder / f"slurm-{submission.job_id}.sbatch"
    path.touch(mode=0o600)  # --env may have put a secret in it
    path.write_text(script, encoding="utf-8")
    return path


def look(submission: Submission) -> list[Element]:
    """Empty if Slurm does not answer, or has forgotten the job."""
    query = ["squeue", "--noheader", "--array", "--states=all", f"--jobs={submission.job_id}"]
    query.append("--Format=" + ",".join(f"{field}:.0|" for field in _FIELDS))
    query += [f"--clusters={submission.cluster}"] * bool(submission.cluster)
    output = process.run(query, env=inherited.cleared()).output
    rows = [[cell.strip() for cell in line.split("|")[:-1]] for line in output.splitlines()]
    return [Element(*row) for row in rows if len(row) == len(_FIELDS) and row[3].isdecimal()]


def wait(submission: Submission) -> list[Element]:
    """How each element ended."""
    # Slurm forgets an element minutes after it ends, which may be long before the last does.
    ended: dict[str, Element] = {}
    pause, misses = 1.0, 0
    while misses <= 10:  # a busy controller misses a few
        elements = look(submission)
        ended |= {element.index: element for element in elements if element.ended}
        if elements and all(element.ended for element in elements):
            return sorted(ended.values(), key=lambda e: (len(e.index), e.index))
        if problem := refusals.never_starts(submission.job_id, {e.reason for e in elements}):
            raise problem
        misses = 0 if elements else misses + 1
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE_SECONDS)
    raise Error(
        f"Slurm no longer answers for job {submission.job_id}.",
        fix=f"see how it ended: sacct -j {submission.job_id}",
    )
