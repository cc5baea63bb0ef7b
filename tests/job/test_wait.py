"""`submit --wait`: it sees a job through, and only one that did its work is a success."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import TFCONTAINER, until
from tests.support.slurm import unwatched
from tfcontainer.slurm import follow
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.submission import Submission


@contextmanager
def waiting(cluster, folder, *arguments):
    """Yields the job's id, and the command that waits for it."""
    command = [*cluster.login(folder), *TFCONTAINER, "submit", "--wait", "--check=off", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        job = process.stdout.readline().split()[3]
        try:
            yield job, process
        except BaseException:
            cluster.run("scancel", job)
            raise


def read_until(process, words):
    assert any(words in line for line in process.stdout), f"it ended without saying {words!r}"


def test_an_array_gives_each_element_its_index(any_cluster, toy_image, scratch):
    program = 'echo "I am $SLURM_ARRAY_TASK_ID"; exit $((SLURM_ARRAY_TASK_ID == 3 ? 9 : 0))'
    options = ["--wait", "--array=1-5:2%2", "--check=off", toy_image]
    command = [*TFCONTAINER, "submit", *options, "--", "bash", "-c", program]
    result = any_cluster.run(*command, cwd=scratch, status=9)
    job = result.stdout.split()[3]
    for index in (1, 3, 5):
        log = (scratch / f"slurm-{job}_{index}.out").read_text()
        assert unwatched(log).endswith(f"I am {index}\n")
    assert re.findall(r"_(\d): (\w+)", result.stdout) == [
        ("1", "COMPLETED"),
        ("3", "FAILED"),
        ("5", "COMPLETED"),
    ]
    assert f"line(s) of {scratch}/slurm-{job}_3.out" in result.stderr


def test_waiting_ends_when_a_dependency_has_failed(cluster, toy_image, scratch):
    first = cluster.run("sbatch", "--parsable", "--wrap=false", cwd=scratch).stdout.strip()
    command = [*TFCONTAINER, "submit", "--wait", f"-dafterok:{first}", toy_image, "--", "true"]
    assert "DependencyNeverSatisfied" in cluster.run(*command, cwd=scratch, status=1).stderr


def test_a_cancelled_job_is_no_success(any_cluster, toy_image, scratch):
    with waiting(any_cluster, scratch, "-ppaused", toy_image, "--", "true") as (job, process):
        any_cluster.run("scancel", job)
        assert "CANCELLED" in process.stdout.read()
    assert process.returncode != 0


def test_an_element_that_is_cancelled_while_it_waits_is_no_success(any_cluster, toy_image, scratch):
    """Slurm drops it from the array, and keeps no record."""
    arguments = ["--array=1-3", "--directive=hold", toy_image, "--", "true"]
    with waiting(any_cluster, scratch, *arguments) as (job, process):
        read_until(process, f"scontrol release {job}\n")
        any_cluster.run("scancel", f"{job}_2")
        any_cluster.run("scontrol", "release", job)
        endings = re.findall(r"^Job \d+_\d: (\w+)", process.stdout.read(), re.MULTILINE)
    assert (process.returncode, endings) == (1, ["COMPLETED", "UNKNOWN", "COMPLETED"])


def test_what_ranks_say_as_they_are_cancelled_is_logged(cluster, toy_image, scratch):
    program = "printf unfinished >&2; touch started-$SLURM_PROCID; exec sleep 99"
    with waiting(cluster, scratch, "-N2", toy_image, "--", "sh", "-c", program) as (job, process):
        until(lambda: len(list(scratch.glob("started-*"))) == 2)
        cluster.run("scancel", job)
        process.stdout.read()
    assert re.search(r"STEP \S+ ON node\d CANCELLED", (scratch / f"slurm-{job}.out").read_text())


def test_a_large_array_is_summed_up(cluster, toy_image, scratch):
    arguments = ["--array=1-200", "-ppaused", toy_image, "--", "true"]
    with waiting(cluster, scratch, *arguments) as (job, process):
        cluster.run("scancel", job)
        endings = re.findall("^Job .*", process.stdout.read(), re.MULTILINE)
    assert endings == [f"Job {job}_[1-200]: CANCELLED, exit code 1"]


def test_a_job_that_one_of_its_partitions_will_take_is_waited_for(cluster, toy_image, scratch):
    arguments = ["-ppaused,short", "--time=11", toy_image, "--", "true"]
    with waiting(cluster, scratch, *arguments) as (job, process):
        until(lambda: "TimeLimit" in cluster.run("squeue", f"-j{job}").stdout)
        assert "[job-pending]" in cluster.run(*TFCONTAINER, "explain", job).stdout
        cluster.run("scontrol", "update", f"job={job}", "partition=main")
        assert "COMPLETED" in process.stdout.read()


def test_the_controller_goes_down_and_comes_back(cluster, toy_image, scratch):
    program = "touch started; until [ -e go ]; do sleep 0.1; done; exit 5"
    with waiting(cluster, scratch, toy_image, "--", "sh", "-c", program) as (job, process):
        until((scratch / "started").exists)
        with cluster.controller_down():
            read_until(process, f"Slurm does not answer. Still waiting for job {job}.")
        read_until(process, "Slurm answers again.")
        (scratch / "go").touch()
        process.stdout.read()
    assert process.returncode == 5


def test_a_job_on_another_cluster_that_is_forgotten_between_two_looks(cluster, toy_image, scratch):
    arguments = ["--clusters=other", "-n2", toy_image, "--", "sh", "-c", "sleep 1; exit 6"]
    with waiting(cluster, scratch, *arguments) as (job, process):
        # As when a laptop sleeps. nsenter's child is the one that waits.
        waiter = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        os.kill(waiter, signal.SIGSTOP)
        until(lambda: cluster.run("squeue", "-Mother", f"-j{job}", status=None).returncode)
        for pid in (waiter, process.pid):
            os.kill(pid, signal.SIGCONT)
        printed = process.stdout.read()
    assert (process.returncode, "on node3 failed with exit status 6" in printed) == (6, True)


@pytest.fixture
def replay(tmp_path, monkeypatch):
    """Waits for a job without pausing, while squeue gives these answers, and the last for ever."""

    def replay(*answers):
        for number, answer in enumerate(answers):
            (tmp_path / f"{number:04}.answer").write_text(answer)
        (tmp_path / "squeue").write_text(f"""#!/bin/sh
            PATH=/usr/bin:/bin; set -- {tmp_path}/*.answer
            cat "$1"; ! grep -q error "$1"; status=$?
            [ $# = 1 ] || rm "$1"; exit $status""")
        (tmp_path / "squeue").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        told = []
        submission = Submission(JobId("7"), Logs(tmp_path, "a", "ada"), [])
        (record,) = follow.wait(submission, told.append)
        return record, told

    return replay


def row(state, exit_code):
    cells = f"7 7 N/A {state} {exit_code} None 0 test main 5:00 node1 2026 ada a /w /w/log (null) "
    cells += "N/A N/A 0:05 1 2026-03-02T09:15:00 2026-03-02T09:15:05 "
    return cells.replace(" ", "\x1f") + "\n"


def test_no_outage_is_too_long(replay):
    silence = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
    record, told = replay(*[silence] * 50, "A notice from the site\n" + row("COMPLETED", "0:0"))
    assert (record.exit_code, len(told)) == (0, 2)


def test_a_reason_that_passes_is_no_alarm(replay):
    pending = row("PENDING", "0:0").replace("None", "InvalidAccount")
    assert replay(pending, row("COMPLETED", "0:0"))[0].exit_code == 0


@pytest.mark.parametrize("sacct", ["Slurm accounting storage is disabled", "Connection refused"])
def test_a_job_that_is_forgotten_with_no_accounting_is_no_success(replay, tmp_path, sacct):
    (tmp_path / "sacct").write_text(f"#!/bin/sh\necho {sacct}; exit 1")
    (tmp_path / "sacct").chmod(0o755)
    record, _ = replay(row("RUNNING", "0:0"), "slurm_load_jobs error: Invalid job id specified")
    assert (record.state, record.exit_code) == ("UNKNOWN", 1)


@pytest.mark.parametrize(
    ("state", "before_23_02", "since", "exit_code"),
    [
        ("FAILED", "10752", "42:0", 42),
        ("FAILED", "139", "0:11", 139),
        ("OUT_OF_MEMORY", "253", "0:125", 137),
        ("TIMEOUT", "0", "0:0", 1),
        ("NODE_FAIL", "-2", "", 1),
    ],
)
def test_both_ways_of_printing_an_exit_code(replay, state, before_23_02, since, exit_code):
    for printed in (before_23_02, since):
        assert replay(row(state, printed))[0].exit_code == exit_code
