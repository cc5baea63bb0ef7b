"""Jobs of several tasks, on the two-node Slurm."""

import json
import re
import sys

import pytest

from tests.node.test_explain import explain
from tests.support.commands import ROOT, tfcontainer

EXAMPLE = ROOT / "singularity/examples/train_distributed.py"
DEAD_PROXY = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], "http://127.0.0.1:9")


def test_two_nodes_train_one_model_past_a_proxy(submit, cpu_image, scratch):
    env = DEAD_PROXY | {"no_proxy": "", "NO_PROXY": ""}
    log = submit("--nodes=2", "--time=3", cpu_image, "--", "python", EXAMPLE, env=env)
    ends = re.findall(r"^(\d): 2 replica\(s\), accuracy (\S+), weights (\w+)", log, re.MULTILINE)
    (_, accuracy, weights), (_, _, other_weights) = ends
    assert (sorted(end[0] for end in ends), weights) == (["0", "1"], other_weights)
    assert float(accuracy) > 0.9
    assert (scratch / "model.weights.h5").exists()


def test_each_task_has_its_own_address_gpu_and_cores(submit, gpu_image):
    program = 'echo "$(hostname) $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS $(nproc --all) $TF_CONFIG"'
    options = ["-N2", "-n4", "-c3", "--directive=export=SIM_GPUS", gpu_image]
    log = submit(*options, "--", "sh", "-c", program, env={"SIM_GPUS": 2})
    rows = sorted(re.findall(r"^(\d): (node\d) (\d) 3 \d+ (\{.*)", log, re.MULTILINE))
    assert [row[1:3] for row in rows] == [(n, g) for n in ("node1", "node2") for g in "01"]
    assert log.count("OK: 1 GPU(s) ready") == 4
    workers = json.loads(rows[0][3])["cluster"]["worker"]
    assert len(set(workers)) == 4
    for rank, node, _, config in rows:
        task = {"type": "worker", "index": int(rank)}
        assert json.loads(config) == {"cluster": {"worker": workers}, "task": task}
        assert workers[int(rank)].startswith(f"{node}:")


def test_ports_are_drawn_at_random_and_avoid_those_in_use(cluster, toy_image, scratch):
    command = ["-n2", "--check=off", toy_image, "--", "printenv", "TF_CONFIG"]
    (scratch / "job").write_text(tfcontainer("script", *command, cwd=scratch).stdout)
    # The third time, each task's first draw is 0, and a server has rank 0's lowest port.
    thrice = f"""
        bash job >first
        bash job >second
        {sys.executable} -m http.server --bind 127.0.0.1 10000 >/dev/null 2>&1 &
        until (: </dev/tcp/127.0.0.1/10000) 2>/dev/null; do sleep 0.1; done
        od() {{ mkdir "drawn$SLURM_PROCID" 2>/dev/null && echo 0 || echo 5; }}
        export -f od
        bash job >third"""
    cluster.run("sbatch", "--wait", "-n2", input=f"#!/bin/bash{thrice}", cwd=scratch)
    logs = [(scratch / name).read_text() for name in ("first", "second", "third")]
    first, second, third = (re.findall(r'node\d:(\d+)"', log)[:2] for log in logs)
    assert first != second
    assert third == ["10010", "10001"]


def test_one_crashed_rank_ends_the_job_and_is_named(submit, any_cluster, toy_image):
    program = 'if [ "$SLURM_PROCID" = 1 ]; then sleep 2; exit 42; fi; trap "" TERM; exec sleep 600'
    log = submit(
        "-N2",
        "--check=off",
        toy_image,
        "--",
        "sh",
        "-c",
        program,
        status=42,
        timeout=90,
        on=any_cluster,
    )
    assert re.findall("error: rank.*", log) == [
        "error: rank 1 on node2 failed with exit status 42."
    ]
    assert [found.cause for found in explain(log)] == ["task-failed"], log


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exit 0", "only 0 rank(s) ran to the end"),
        ('/usr/bin/srun "$@" | grep ^0; exit 0', "only 1 rank(s) started"),
        ("[[ $* == *_address ]] || exit 0", "only 0 rank(s) ran to the end"),
        ('[[ $* == *_address ]] || set -- -N1 -n1 "$@"', "only 1 rank(s) ran to the end"),
    ],
)
def test_an_srun_that_returns_0_without_its_tasks(submit, toy_image, scratch, fault, message):
    (scratch / "srun").write_text(f'#!/bin/bash\n{fault}\nexec /usr/bin/srun "$@"\n')
    (scratch / "srun").chmod(0o755)
    (scratch / "site.toml").write_text(f'setup = ["PATH={scratch}:$PATH"]')
    options = ["--site=site.toml", "-N2", "--check=off", toy_image]
    assert f"{message}. [task-failed]" in submit(*options, "--", "true", status=1)


def test_ranks_are_counted_whatever_they_print(submit, any_cluster, toy_image):
    # srun cuts a line at 1,024 bytes, and progress bars end in no newline.
    program = 'echo out; printf "\\0%1010s" $SLURM_PROCID >&2'
    options = ["-N2", "--check=off", "-oout", "-eerr", toy_image]
    log = submit(*options, "--", "bash", "-c", program, on=any_cluster)
    assert sorted(log.splitlines()) == ["0: out", "1: out"]


@pytest.mark.parametrize(("gpus", "name"), [(1, "_DefaultDistribution"), (2, "Mirrored")])
def test_the_strategy_of_one_task(inside, gpu_image, driver, gpus, name):
    program = (
        "from tfcontainer import training as t; print(type(t.strategy()).__name__, flush=True)"
    )
    runtime = driver.runtime.parent
    options = ["--nv", "--bind", runtime, "--env", f"LD_LIBRARY_PATH={runtime}"]
    node = {"options": options, "driver": driver, "env": {"SIM_GPUS": gpus}}
    result = inside(gpu_image, "python", "-c", f"{program}; import os; os._exit(0)", **node)
    assert result.stdout == f"{name}Strategy\n"
