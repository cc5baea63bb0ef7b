"""Watched jobs, in real containers and on the real Slurm."""

import json
import re

import pytest

from tests.support.commands import TFCONTAINER, run, tfcontainer

COMPUTES = "import tensorflow as tf; {}; print((tf.ones((8, 8)) @ tf.ones((8, 8))).device)"


@pytest.mark.parametrize(
    ("hiding", "why"),
    [
        ("import os; os.environ['CUDA_VISIBLE_DEVICES'] = '3'", "set CUDA_VISIBLE_DEVICES='3'"),
        ("tf.config.set_visible_devices([], 'GPU')", "found 1 GPU(s), and the program hid them"),
    ],
)
def test_real_tensorflow_on_the_cpu_fails_a_strict_job(submit, gpu_image, scratch, hiding, why):
    command = ["--watch=strict", "--check=off", gpu_image, "--", "python", "-c"]
    log = submit(*command, COMPUTES.format(hiding), env={"SIM_USE": scratch}, status=1)
    assert re.search(r"CPU:0\n.*ended without error.*\[gpu-never-used\]", log, re.DOTALL)
    assert why in log


def test_each_rank_of_each_element_is_reported(cluster, toy_image, scratch):
    options = ["--wait", "--check=off", "-N2", "--array=4-5", "-c3", "--mem=1G", toy_image]
    waited = cluster.run(*TFCONTAINER, "submit", *options, "--", "true", cwd=scratch)
    job = waited.stdout.split()[3]
    assert waited.stderr.count("The program ended without error") == 4
    assert "--mem 1G" in waited.stderr
    # From another folder, so Slurm must say where the logs are.
    report = json.loads(cluster.run(*TFCONTAINER, "report", "--json", job).stdout)
    keys = ("job", "rank", "node", "cores", "memory_limit_mib")
    assert [tuple(task[key] for key in keys) for task in report["facts"]["tasks"]] == [
        (f"{job}_{index}", rank, f"node{rank + 1}", 3, 1024) for index in (4, 5) for rank in (0, 1)
    ]


def test_an_image_from_before_the_watcher_gets_this_machines(runtime, toy_image, scratch):
    old = scratch / "old"
    run(runtime, "build", "--sandbox", old, toy_image, env={"APPTAINER_TMPDIR": scratch})
    run("rm", "-r", old / "opt/tf/bin/tfcontainer-watch", *old.glob("opt/**/node/watch"))
    run("sed", "-i", "s/tfcontainer.watcher/other/", old / ".singularity.d/labels.json")
    script = ["sh", "-c", "echo $PYTHONUNBUFFERED; python -c 'import pandas' 2>/dev/null"]
    command = ["env", "-u", "PYTHONUNBUFFERED", *TFCONTAINER, "run", "--check=off", old, "--"]
    result = run(*command, *script, cwd=scratch, status=1)
    assert (result.stdout, "[package-missing]" in result.stderr) == ("1\n", True)


def test_a_short_sound_run_adds_nothing_to_what_it_prints_or_leaves(toy_image, scratch):
    result = tfcontainer("run", "--check=off", toy_image, "--", "python", "-c", "", cwd=scratch)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)  # the date and the runtime
    assert list(scratch.iterdir()) == []
