"""Each way in which a job can end on the real Slurm gets one answer from every command."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.commands import TFCONTAINER, until
from tests.watch.test_watcher import ON_THE_CPU, PRELUDE

WAITS = "touch started; exec sleep 600"
# One rank fails once the other is under way.
RANKS = "if [ $SLURM_PROCID = 0 ]; then {}; fi; until [ -e started ]; do sleep 0.1; done; {}"
NO_PACKAGE = "python -c 'import pandas'"
HOG = "import time; data = b'x' * (500 << 20); time.sleep(600)"
MEMORY = "--clusters=other --mem=300M --directive=acctg-freq=task=2"
BAD_DRIVER = "--env=SIM_FAIL=cuInit:803"
BOTH_GPUS = "SIM_GPUS=2"  # Slurm may give a job either of a node's two
ELEMENTS = f"[ $SLURM_ARRAY_TASK_ID = 1 ] || {NO_PACKAGE}"
# The options, the program, and the first cause.
JOBS = {
    "success": ("", ["true"], None),
    "exit": ("", ["sh", "-c", "exit 3"], "program-exited"),
    "exception": ("", ["python", "-c", "{}['epochs']"], "program-error"),
    "crash": ("", ["sh", "-c", "ulimit -c 0; kill -SEGV $$"], "program-crashed"),
    "memory": (MEMORY, ["python", "-c", HOG], "slurm-oom-kill"),
    "time": ("--time=5", ["sh", "-c", WAITS], "slurm-time-limit"),
    "cancel": ("", ["sh", "-c", WAITS], "job-cancelled"),
    "node": ("--directive=no-requeue", ["sh", "-c", WAITS], "job-interrupted"),
    "check": (f"--gpus=1 --check=quick {BAD_DRIVER}", ["true"], "driver-kernel-mismatch"),
    "gpu": ("--gpus=1 --watch=strict", ["python", "-c", PRELUDE + ON_THE_CPU], "gpu-never-used"),
    "rank": ("--ntasks=2", ["sh", "-c", RANKS.format(WAITS, NO_PACKAGE)], "package-missing"),
    "array": ("--array=1-2", ["sh", "-c", ELEMENTS], "package-missing"),
}
NODES = {"memory": "node3", "node": "node2"}
# Runs many commands in one Python, since each start takes longer than its work.
ASK = """
import json, sys
from click.testing import CliRunner
from tfcontainer.cli import tfcontainer
commands = json.load(sys.stdin)
results = [CliRunner().invoke(tfcontainer, words, catch_exceptions=False) for words in commands]
print(json.dumps([[result.exit_code, result.stdout] for result in results]))
"""


@pytest.fixture(scope="module")
def ended(cluster, toy_image, gpu_image, big):
    """Runs the jobs side by side. Gives each one's id, its last log, and how `submit` ended."""
    jobs = {}
    for name, (options, program, _) in JOBS.items():
        (folder := big / f"ending-{name}").mkdir()
        command = [*cluster.login(folder), "env", BOTH_GPUS, f"SIM_USE={folder}"]
        command += [*TFCONTAINER, "submit"]
        command += ["--wait", "--check=off", "-c1", f"-Jending-{name}", *options.split()]
        image = gpu_image if "--gpus" in options else toy_image
        command += [f"--directive=nodelist={NODES.get(name, 'node1')}", image, "--", *program]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        jobs[name] = SimpleNamespace(folder=folder, submit=subprocess.Popen(command, **pipes))
    try:
        for job in jobs.values():
            submitted = job.submit.stdout.readline() or pytest.fail(job.submit.stderr.read())
            job.id = submitted.split()[3]
        for name, command in [
            ("time", f"scontrol update job={jobs['time'].id} EndTime=now+1"),
            ("cancel", f"scancel {jobs['cancel'].id}"),
            ("node", "scontrol update node=node2 state=down reason=test"),
        ]:
            until((jobs[name].folder / "started").exists)
            cluster.run(*command.split())
        for job in jobs.values():
            job.printed = job.submit.communicate(timeout=240)[1]
            job.log = max(job.folder.glob("slurm-*.out"))
    finally:
        for name, job in jobs.items():
            if job.submit.poll() is None:
                cluster.run("scancel", "--clusters=all", f"--name=ending-{name}", status=None)
                job.submit.communicate()
        cluster.run("scontrol", "update", "node=node2", "state=resume", status=None)
        cluster.wait_until_up()
    return jobs


@pytest.fixture(scope="module")
def answers(cluster, ended):
    """For each job and each command: its yes or no, and its first cause."""
    asked = {}
    for name, job in ended.items():
        by_id = [job.id, f"--clusters={'other' if name == 'memory' else 'test'}"]
        for command in ("explain", "report"):
            asked[name, f"{command} JOBID"] = [command, "--json", *by_id]
            asked[name, f"{command} LOG"] = [command, "--json", str(job.log)]
    commands = json.dumps([*asked.values(), ["jobs", "--json", f"--limit={len(JOBS)}"]])
    *results, (_, listed) = json.loads(
        cluster.run(sys.executable, "-c", ASK, input=commands).stdout
    )

    answers = {name: {} for name in JOBS}
    for (name, command), (status, printed) in zip(asked, results, strict=True):
        result = json.loads(printed)
        assert result["ok"] == (status == 0)
        answers[name][command] = result["ok"], main_cause(result["findings"])
    for job in json.loads(listed)["jobs"]:
        name = job["name"].removeprefix("ending-")
        answers[name]["jobs"] = job["verdict"] == "ok", next(iter(job["causes"]), None)
    for name, job in ended.items():
        answers[name]["submit --wait"] = job.submit.returncode == 0, first_cause(job.printed)
    return answers


def main_cause(findings):
    return next((found["cause"] for found in findings if found["severity"] != "info"), None)


def first_cause(text):
    found = re.search(r"(?m)^(?:\d+: )?(?:error|warning): .* \[([a-z-]+)\]$", text)
    return found and found[1]


@pytest.mark.parametrize("name", JOBS)
def test_every_command_gives_the_same_answer(answers, name):
    cause = JOBS[name][2]
    commands = [
        "explain JOBID",
        "explain LOG",
        "report JOBID",
        "report LOG",
        "jobs",
        "submit --wait",
    ]
    assert answers[name] == dict.fromkeys(commands, (cause is None, cause))


@pytest.mark.parametrize("name", JOBS)
def test_so_do_the_jobs_own_last_lines(ended, name):
    """They give no finding where the summary or Slurm's own line says it all."""
    says_it_all = name in ("exit", "memory", "time", "cancel", "node")
    expected = (JOBS[name][2], None) if says_it_all else (JOBS[name][2],)
    assert first_cause(ended[name].log.read_text()) in expected


def test_a_plain_job_whose_log_a_later_one_replaced_is_not_blamed(cluster, scratch):
    command = ["sbatch", "--wait", "--parsable", "--output=train.out"]
    sound = cluster.run(*command, "--wrap=echo Done", cwd=scratch).stdout.strip()
    failing = "--wrap=echo Segmentation fault; exit 139"
    later = cluster.run(*command, failing, cwd=scratch, status=139).stdout.strip()
    printed = cluster.run(*TFCONTAINER, "explain", sound).stdout
    assert f"train.out: job {later} has replaced it" in printed


# What the site's set-up does on the node, and the first cause.
SURVEYS = {
    "sound": (":", None),
    "check": ("export SIM_FAIL=cuInit:803", "driver-kernel-mismatch"),
    # The job's last step is to exec the runtime. This lets that end, and then fails.
    "afterwards": ('exec() { "$@"; exit 3; }', "program-exited"),
}


@pytest.mark.parametrize("name", SURVEYS)
def test_a_survey_gives_the_same_answer_as_explain(cluster, gpu_image, toy_image, scratch, name):
    setup, cause = SURVEYS[name]
    status = 0 if cause is None else 1
    (scratch / "site.toml").write_text(f"setup = [{json.dumps(setup)}]")
    image = toy_image if name == "afterwards" else gpu_image
    options = ["--json", "--site=site.toml", "--directive=nodelist=node1", image]
    survey = ["env", BOTH_GPUS, *TFCONTAINER, "survey", *options]
    surveyed = cluster.run(*survey, cwd=scratch, status=status)
    (node,) = json.loads(surveyed.stdout)["nodes"]
    assert node["verdict"] == ("ok" if cause is None else "failed")
    assert main_cause(node["findings"]) == cause
    assert json.loads(Path(node["logs"][0]).read_text())["ok"] == (name != "check")

    listed = cluster.run("squeue", "--noheader", "--states=all", "--format=%i %Z").stdout
    (job,) = re.findall(rf"(?m)^(\d+) {re.escape(str(scratch))}$", listed)
    explained = cluster.run(*TFCONTAINER, "explain", "--json", job, "-Mtest", status=status)
    assert main_cause(json.loads(explained.stdout)["findings"]) == cause
