"""`survey`, on the two-node Slurm."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.commands import TFCONTAINER, until
from tfcontainer.diagnosis.findings import error
from tfcontainer.launch.survey.results import Result, Summary
from tfcontainer.slurm import nodes
from tfcontainer.slurm.nodes import Node


@pytest.fixture
def survey(cluster, scratch):
    def survey(*arguments, on_node2=":", on=cluster, **options):
        line = f"[[ $SLURMD_NODENAME != node2 ]] || {on_node2}"
        (scratch / "site.toml").write_text(f"setup = ['echo Welcome {{', {json.dumps(line)}]")
        return on.run(
            *TFCONTAINER, "survey", "--site=site.toml", *arguments, cwd=scratch, **options
        )

    return survey


def verdicts(result):
    listed = json.loads(result.stdout)["nodes"]
    return {node["name"]: (node["verdict"], node["reason"]) for node in listed}


def queued(cluster):
    """How many jobs of surveys are waiting or running."""
    return cluster.run("squeue", "--states=PD,R", "--format=%j").stdout.count("survey-")


@contextmanager
def busy(cluster, node):
    options = ["--parsable", "--exclusive", f"--nodelist={node}", "-o/dev/null", "-Jbusy"]
    job = cluster.run("sbatch", *options, "--wrap=sleep 600").stdout.strip().partition(";")[0]
    try:
        until(lambda: cluster.run("squeue", "-h", "-j", job, "-o%T").stdout == "RUNNING\n")
        yield
    finally:
        cluster.run("scancel", job)
        until(lambda: not cluster.run("squeue", "-h", "-nbusy").stdout)


def test_the_one_faulty_node_is_named(survey, gpu_image):
    fault = "export SIM_FAIL=cuInit:803"
    result = survey("--all-gpus", gpu_image, on_node2=fault, env={"SIM_GPUS": 2}, status=1)
    rows = [re.split("  +", line) for line in result.stdout.splitlines()[1:3]]
    assert [row[:3] + row[4:] for row in rows] == [
        ["node1", "2 Simulated GPU", "575.57.08", "ok"],
        ["node2", "2 sim", "575.57.08", "failed: driver-kernel-mismatch"],
    ]
    assert "[driver-kernel-mismatch]\n  On node2.\n" in result.stdout
    assert result.stdout.endswith("those that failed: --exclude=node2\n")
    assert "[2/2] node" in result.stderr


def test_a_node_that_gives_no_report_is_explained(survey, old_cluster, toy_image):
    fault = "export APPTAINER_BIND=/no/such/folder"
    result = survey("--json", "--at-once=1", toy_image, on_node2=fault, on=old_cluster, status=1)
    report = json.loads(result.stdout)
    causes = [[found["cause"] for found in node["findings"]] for node in report["nodes"]]
    assert (report["exclude"], causes) == ("node2", [[], ["bind-source-missing"]])
    assert "says nothing of any" in result.stderr


def test_nodes_that_are_down_or_never_free_are_not_checked(survey, cluster, toy_image):
    cluster.run("scontrol", "update", "node=node1", "state=drain", "reason=new fans")
    try:
        with busy(cluster, "node2"):
            found = verdicts(survey("--json", "--patience=0.02", toy_image, status=1))
            assert queued(cluster) == 0
    finally:
        cluster.run("scontrol", "update", "node=node1", "state=resume")
    assert found["node1"] == ("not-checked", "drained (new fans)")
    assert (found["node2"][0], found["node2"][1][:16]) == ("not-checked", "not free in time")


def test_ctrl_c_cancels_its_jobs_and_keeps_what_is_known(cluster, toy_image, scratch):
    command = [*cluster.login(scratch), "sh", "-c", 'echo $$; exec "$@"', "sh", *TFCONTAINER]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with (
        busy(cluster, "node2"),
        subprocess.Popen([*command, "survey", toy_image], **pipes) as child,
    ):
        pid = child.stdout.readline().strip()
        next(line for line in child.stderr if "node1: ok" in line)
        assert queued(cluster) == 1
        cluster.run("sh", "-c", f"kill -INT {pid}")
        printed = child.stdout.read()
        assert (child.wait(), queued(cluster)) == (128 + signal.SIGINT, 0)
    assert re.search(r"node1 .* ok\n(?s:.*)node2: the survey was stopped", printed)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["node1", "node2"]),
        ("--one-of-each", ["node1"]),
        ("--constraint=fast", ["node1"]),
        ("--directive=exclude=node[1,3]", ["node2"]),
        ("--directive=nodelist=node2", ["node2"]),
    ],
)
def test_options_narrow_the_nodes(survey, toy_image, options, expected):
    found = verdicts(survey("--json", "--partition=paused", *options.split(), toy_image, status=1))
    assert found == dict.fromkeys(expected, ("not-checked", "the partition paused is down"))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--partition=gpu", 2, "--partition that has GPUs: main (sim); paused (sim)"),
        ("--gpus=a100:1", 1, "the partition main has no a100 GPUs"),
        ("--clusters=other", 1, "Slurm lists no GPUs"),
        ("--mem=1T", 1, "no node has that much memory"),
        ("--directive=output=log", 2, "--output cannot be used here"),
        ("--directive=exclude=node[", 2, "not a list of nodes"),
    ],
)
def test_refusals(survey, gpu_image, scratch, options, status, message):
    assert message in survey(options, gpu_image, status=status).stderr
    assert not list(scratch.glob("survey-*"))


@pytest.mark.parametrize(
    ("resources", "gpus", "at_once"),
    [
        ("gpu:4", {"": 4}, 4),
        ("gpu:a100:4(S:0,1),shard:a100:32(S:0-1)", {"a100": 4}, 4),
        ("gpu:v100:2(S:0),gpu:t4:no_consume:1", {"v100": 2, "t4": 1}, 3),
        ("gpu:a100:1,gpu:nvidia_a100_1g.5gb:7", {"a100": 1, "nvidia_a100_1g.5gb": 7}, 1),
        ("gpu:0,gpu_mem:40", {}, 1),
        ("(null)", {}, 1),
    ],
)
def test_a_nodes_gpus_as_sinfo_spells_them(resources, gpus, at_once):
    node = nodes._node(["n", "p*", "up", "idle~", resources, "(null)", "none"])
    assert (node.gpus, node.usable_at_once(""), node.out_of_service) == (gpus, at_once, None)


def result(name, seconds=4, speeds=(), gpu="A100", **rest):
    teraflops = {f"GPU:{index}": speed for index, speed in enumerate(speeds)}
    node = Node(name, "gpu", {"a100": 2})
    return Result(node, gpus=(gpu, gpu), seconds=seconds, teraflops=teraflops, **rest)


@pytest.mark.parametrize(
    ("last", "slow"),
    [
        ({"speeds": [100, 50]}, "GPU:1 does 50.0 TFLOP/s, and its peers 99.0"),
        ({"seconds": 40}, "its check took 40 s, and its peers' 4 s"),
        ({"speeds": [80, 80], "seconds": 13}, None),
        ({"speeds": [14, 14], "seconds": 40, "gpu": "V100"}, None),
    ],
)
def test_a_node_is_slow_only_beside_its_peers(last, slow):
    whole = Summary([result("a", 4, [100, 98]), result("b", 4, [99, 99]), result("c", **last)])
    assert [node["slow"] for node in whole.as_json()["nodes"]] == [None, None, slow]
    assert (whole.is_ok, "--exclude=c" in "".join(whole.paragraphs())) == (True, bool(slow))


def test_nodes_are_grouped_by_cause(monkeypatch):
    monkeypatch.setenv("PATH", "")  # so that no Slurm shortens the lists
    causes = {"n10": "gpu-hardware-fault", "n2": "stub-libcuda", "n9": "gpu-hardware-fault"}
    whole = Summary([result(name, findings=[error(cause)]) for name, cause in causes.items()])
    first, second, last = whole.paragraphs()
    assert "[gpu-hardware-fault]\n  On n9,n10. From n10:" in first
    assert "[stub-libcuda]\n  On n2.\n" in second
    assert last.endswith("--exclude=n2,n9,n10")
