"""`explain JOBID`, from a real Slurm's controller and from its accounting."""

import json
import re
import time

import pytest

from tests.support.commands import TFCONTAINER, tfcontainer, until


def test_explain_takes_a_job_id(any_cluster, scratch):
    cluster = any_cluster
    script = "#!/bin/sh\necho fine\necho 'OOM when allocating tensor' >&2\nexit 3\n"
    command = ["sbatch", "--wait", "--parsable", "-o", "out %5j %N.txt", "-e", "err-%j.txt"]
    job = cluster.run(*command, input=script, cwd=scratch, status=3).stdout.strip()
    report = cluster.run(*TFCONTAINER, "explain", job, status=1).stdout
    assert "JobState=FAILED ExitCode=3:0" in report
    assert f"[gpu-out-of-memory]\n  err-{job}.txt line 1: OOM" in report
    assert "Could not read" not in report
    assert "no such job" in cluster.run(*TFCONTAINER, "explain", "999999", status=1).stderr


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--hold", 0, r"has not started.*JobHeldUser. \[job-pending\]\n  Fix: scontrol release"),
        ("--begin=now+1hour --array=1-2", 0, r"has not started.*BeginTime. \[job-pending\]"),
        ("-pshort --time=11", 1, r"will not start.*\(Partition.*\[job-never-starts\]"),
    ],
)
def test_explain_tells_of_a_job_that_has_not_started(cluster, scratch, options, status, message):
    command = ["sbatch", "--parsable", *options.split(), "--wrap=true"]
    job = cluster.run(*command, cwd=scratch).stdout.strip()
    until(lambda: "Reason=None" not in cluster.run("scontrol", "show", "job", job).stdout)
    waiting = cluster.run(*TFCONTAINER, "explain", job, status=status).stdout
    cluster.run("scancel", job)
    cancelled = cluster.run(*TFCONTAINER, "explain", job, status=1).stdout
    assert re.search(message, waiting)
    assert re.findall(r"\[(.*)\]", cancelled) == ["job-cancelled"]
    assert not re.search("Could not read|No known cause", waiting + cancelled)


def test_the_log_of_a_cancelled_job_says_so(cluster, scratch):
    command = ["sbatch", "--parsable", "-olog", "--wrap=touch started; sleep 99"]
    job = cluster.run(*command, cwd=scratch).stdout.strip()
    until((scratch / "started").exists)
    cluster.run("scancel", job)
    until(lambda: "CANCELLED" in (scratch / "log").read_text())
    report = tfcontainer("explain", scratch / "log", status=1).stdout
    assert re.findall(r"\[([a-z-]+)\]", report) == ["job-cancelled"]


def test_an_arrays_default_logs_are_found(any_cluster, scratch):
    folder = scratch / "50%j|done"
    folder.mkdir()
    command = ["sbatch", "--wait", "--parsable", "--array=1-2", "--wrap=echo one; exit 3"]
    job = any_cluster.run(*command, cwd=folder, status=3).stdout.strip()
    for name, indexes in ((job, "12"), (f"{job}_1", "1")):
        report = json.loads(
            any_cluster.run(*TFCONTAINER, "explain", "--json", name, status=1).stdout
        )
        assert report["facts"]["lines"] == {f"{folder}/slurm-{job}_{i}.out": 1 for i in indexes}


def test_a_forgotten_job_on_another_cluster(cluster, scratch):
    def sbatch(*options, script="#!/bin/sh\ntrue\n"):
        printed = cluster.run("sbatch", "--parsable", *options, input=script, cwd=scratch).stdout
        return int(printed.partition(";")[0])

    # The default cluster has an earlier job with the same id.
    next_id = sbatch("--clusters=other") + 1
    until(lambda: sbatch("--hold") >= next_id)
    time.sleep(1)  # Slurm keeps whole seconds
    script = "#!/bin/sh\necho 'OOM when allocating tensor'\nexit 3\n"
    job = str(sbatch("--clusters=other", "--output=logs/%x-%j", "-Ja|b", script=script))

    until(lambda: cluster.run("squeue", "-Mother", f"-j{job}", status=None).returncode)

    report = cluster.run(*TFCONTAINER, "explain", job, status=1).stdout
    assert "JobState=FAILED ExitCode=3:0" in report
    assert "Slurm on cluster other says" in report
    assert f"{scratch}/logs/a|b-{job}" in report
    assert "[gpu-out-of-memory]" in report
    namesake = cluster.run(*TFCONTAINER, "explain", "--clusters=test", job, status=None).stdout
    assert ("JobState=" in namesake, "a|b" in namesake) == (True, False)


def test_the_commands_to_type_name_the_jobs_cluster(cluster, scratch):
    command = ["sbatch", "--parsable", "--clusters=other", "--hold", "--wrap=true"]
    job = cluster.run(*command, cwd=scratch).stdout.partition(";")[0]
    report = cluster.run(*TFCONTAINER, "explain", job).stdout
    release = re.search("Fix: (scontrol .*)", report)[1]
    assert release == f"scontrol --clusters=other release {job}"
    cluster.run(*release.split())


ARRAY = """#!/bin/bash
ulimit -c 0
case $SLURM_ARRAY_TASK_ID in
    1) echo 'conda: command not found' ;;
    2) kill -SEGV $$ ;;
    3 | 4) echo 'no such fold'; exit 7 ;;
    5) srun bash -c 'kill -ABRT $$' ;;
esac
"""


def test_each_ending_of_a_real_array_is_named(cluster, scratch):
    command = ["sbatch", "--wait", "--parsable", "--array=1-5"]
    job = cluster.run(*command, input=ARRAY, cwd=scratch, status=None).stdout.strip()
    report = cluster.run(*TFCONTAINER, "explain", job, status=1).stdout
    assert report.startswith("Of 5 elements: 4 failed, 1 finished.\n")
    assert re.findall(r"^error: (.*)\n  \d element\(s\): (\S+)\.", report, re.MULTILINE) == [
        ("The program exited with status 7. [program-exited]", "3-4"),
        ("SIGSEGV (signal 11) ended the program. [program-crashed]", "2"),
        ("SIGABRT (signal 6) ended the program. [program-crashed]", "5"),
    ]
    assert "line 1: no such fold" in report
    assert "support" not in report


def test_a_log_that_slurm_cannot_open(cluster, scratch):
    command = ["sbatch", "--wait", "--parsable", "--output=/proc/log", "--wrap=true"]
    job = cluster.run(*command, cwd=scratch, status=None).stdout.strip()
    report = json.loads(cluster.run(*TFCONTAINER, "explain", "--json", job, status=1).stdout)
    assert [finding["cause"] for finding in report["findings"]] == ["log-not-writable"]


@pytest.mark.parametrize(("gpus", "status"), [("--gpus=1", 1), ("--gres=gpu", 1), ("-c1", 0)])
def test_training_on_the_cpu_is_an_error_if_slurm_gave_a_gpu(any_cluster, scratch, gpus, status):
    (scratch / "printed").write_text(
        "E cuda_driver.cc:271] failed call to cuInit: UNKNOWN ERROR (303)\n"
        "I cuda_diagnostics.cc:156] kernel driver does not appear to be running on this host\n"
        "Epoch 1/1\n9/9 - 1s - loss: 0.5\n"
    )
    command = ["sbatch", "--wait", "--parsable", gpus, "--wrap=cat printed"]
    job = any_cluster.run(*command, cwd=scratch).stdout.strip()
    report = any_cluster.run(*TFCONTAINER, "explain", job, status=status).stdout
    assert report.startswith("The run finished on the CPU")
