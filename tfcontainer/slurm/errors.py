"""Why Slurm refuses a job, or accepts one that it will never start."""

import re
from collections.abc import Iterable, Mapping

from tfcontainer.host.errors import Error
from tfcontainer.slurm import client
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.records import Record
from tfcontainer.slurm.site_rules import SiteRules

_ASSOCIATIONS = "sacctmgr show associations user=$USER format=account,partition,qos"
_SEE_PARTITIONS = "choose from what the partitions above offer."
_MOST_ROWS = 30

# sbatch's words, what they mean, and the fix.
_REFUSALS = (
    ("dependency problem", "--dependency names a job that it does not know", "check the job's id."),
    (
        "invalid job array",
        "--array goes beyond the site's largest index",
        "see the limit: scontrol show config | grep MaxArraySize",
    ),
    ("invalid account", "you cannot use that account there", f"list yours: {_ASSOCIATIONS}"),
    ("invalid qos", "you cannot use that QOS there", f"list yours: {_ASSOCIATIONS}"),
    (
        "violates accounting/qos policy",
        "it is outside a limit of your account or QOS",
        "ask for less, or wait for other jobs of yours; see: sacctmgr show qos",
    ),
    (
        "--cluster|database|no clusters can be reached",
        "it cannot reach the cluster given by --clusters",
        "check the name with 'sacctmgr show clusters'. A site with one cluster needs none.",
    ),
    (
        "unrecognized option|is ambiguous|requires an argument|doesn't allow an argument",
        "sbatch does not take one of the directives",
        "check the name and value of each --directive against 'man sbatch'.",
    ),
    (
        "unable to contact|timed out|configuration source|standby mode|zero bytes|connection fail",
        "its controller does not answer",
        "make sure that 'squeue --me' works and does not list the job, then try again.",
    ),
    (
        "invalid partition|no partition",
        "it needs the name of a partition that exists",
        _SEE_PARTITIONS,
    ),
    ("permission denied|not permitted", "that partition is not open to you", _SEE_PARTITIONS),
    (
        "generic resource|gres",
        "the site has no such GPUs, or asks for them another way",
        _SEE_PARTITIONS,
    ),
    ("invalid feature", "no node has the feature given by --constraint", _SEE_PARTITIONS),
    ("time limit", "--time is missing, or beyond the partition's limit", _SEE_PARTITIONS),
    ("memory specification", "no node has that much memory", _SEE_PARTITIONS),
    (
        "configuration.* not available|node count|cpu count|more processors",
        "no nodes of the partition have all that it asks for",
        _SEE_PARTITIONS,
    ),
)

# Reasons in the queue that waiting will not cure. InvalidAccount is not one: with no accounting,
# Slurm 23.11 shows it for every job, and then starts the job.
_BLOCKING = {
    "DependencyNeverSatisfied": "a job that it depends on has ended the wrong way",
}
_BLOCKING_IN_A_PARTITION = {
    "PartitionTimeLimit": "--time is beyond the partition's limit",
    "PartitionConfig": "it asks for more time or nodes than the partition allows",
    "MaxMemPerLimit": "it asks for more memory than the partition allows",
    "BadConstraints": "no nodes meet its constraints",
    r"(QOS|Assoc)Max\w+Per(Job|Node)\w*|QOSMin\w+": "it is outside a limit of your account or QOS",
}

# How sbatch speaks of an option, where it is not by the option's name.
_SBATCH_TERMS = {
    "constraint": "feature",
    "time": "time limit",
    "mem": "memory",
    "clusters": "cluster",
}


def refusal(output: str, directives: Mapping[str, str], rules: SiteRules) -> Error:
    """Returns an Error that says what sbatch's refusal means, and what to change."""
    error = _meaning(output, directives)
    # An option that the user never typed is one that they would not think to look for.
    for name, value in directives.items():
        if rules.gives(name, value) and re.search(
            rf"(?i)\b{_SBATCH_TERMS.get(name, name)}\b", output
        ):
            setting = f'{name} = "{value}"' if value else name
            source = f"the site profile {rules.profile} gives {setting}"
            is_unknown = f"--{name}" in output
            rest = "; see 'man sbatch'." if is_unknown else f", or give --{name}: {error.fix}"
            error.fix = f"{source}. Correct it there{rest}"
            break
    return error


def _meaning(output: str, directives: Mapping[str, str]) -> Error:
    evidence = output.strip()
    for words, meaning, fix in _REFUSALS:
        if re.search(words, output, re.IGNORECASE):
            if fix == _SEE_PARTITIONS:
                evidence += "\n" + _partition_table(directives.get("clusters"))
            return Error(f"Slurm refused the job: {meaning}.", evidence=evidence, fix=fix)
    fix = "follow the site's message above. 'tfcontainer script' shows what was sent."
    return Error("Slurm refused the job.", evidence=evidence, fix=fix)


def never_starts(job: JobId, records: Iterable[Record]) -> Error | None:
    """Returns why the job, or an element of it, would wait for ever. None if it can start."""
    for record in records:
        blocking = _BLOCKING
        # Of a job in several partitions, the reason is that of whichever Slurm tried last.
        if len(record.partitions) == 1:
            blocking = blocking | _BLOCKING_IN_A_PARTITION
        for pattern, meaning in blocking.items():
            if record.is_pending and re.fullmatch(pattern, record.reason):
                return Error(
                    f"job {job} is queued, but will not start: {meaning} ({record.reason}).",
                    fix=f"run '{job.command('scancel')}', and submit it again with that corrected.",
                )
    return None


def is_held(record: Record) -> bool:
    """Whether the job is held, by a person or by Slurm ("launch failed requeued held")."""
    return bool(re.search("held|hold", record.reason, re.IGNORECASE))


def advice_for_waiting(record: Record) -> str:
    """Returns advice for a job that is waiting."""
    if record.reason == "JobHeldAdmin":
        return "Ask support why it is held."
    if is_held(record):
        return record.job.command("scontrol", "release")
    return f"Wait. For Slurm's estimate: {record.job.command('squeue', '--start', '--jobs')}"


def _partition_table(clusters: str | None) -> str:
    """Returns sinfo's table of the partitions, with their GPUs and limits."""
    columns = "--format=%16P %24G %6c %9m %12l %f"
    result = client.run("sinfo", "--exact", columns, *client.on_clusters(clusters))
    rows = [row.rstrip() for row in result.output.splitlines()]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = ["... and more: see sinfo"]
    return "\n".join(rows)
