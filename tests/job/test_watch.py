"""Watched jobs, in real containers and on the real Slurm."""

import json
import os
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.commands import TFCONTAINER, run, tfcontainer
from tfcontainer.host import paths
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.job import Container, Job, Watch
from tfcontainer.launch.script import render
from tfcontainer.runtime.labels import ImageKind
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.request import ResourceRequest

ON_THE_CPU = """
import tensorflow as tf
tf.config.set_visible_devices([], "GPU")
print((tf.ones((8, 8)) @ tf.ones((8, 8))).device)
"""


def test_real_tensorflow_on_the_cpu_fails_a_strict_job(submit, gpu_image, scratch):
    command = ["--watch=strict", "--check=off", gpu_image, "--", "python", "-c", ON_THE_CPU]
    log = submit(*command, env={"SIM_USE": scratch}, status=1)
    assert re.search(r"CPU:0\n.*ended without error.*\[gpu-never-used\]", log, re.DOTALL)
    assert "found 1 GPU(s), and the program hid them" in log


# The simulated NVML shows what a process writes here. The program waits for samples, not for time.
SOUND = """
import glob, json, os, sys, time, types
sys.modules["tensorflow"] = types.ModuleType("tensorflow")
def be_sampled(until):
    while True:
        lines = [line for name in glob.glob(".tfcontainer-watch/*") for line in open(name)]
        if any(json.loads(x)[0] > until for x in lines if x[0] == "[" and x[-1] == "\\n"): return
        time.sleep(0.3)
be_sampled(int(sys.argv[1]))
for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
    open(f"{os.environ['SIM_USE']}/{gpu}.{os.getpid()}", "w").write(sys.argv[2])
be_sampled(max(int(sys.argv[1]) + 4, 11))
"""
SOUND_JOBS = {
    "one GPU": (["--gpus=1"], {}, "3 90", ["used"]),
    "two GPUs": (["--gpus=2"], {}, "3 90", ["used", "used"]),
    "a long start on the CPU": (["--gpus=1"], {}, "12 90", ["used"]),
    "MIG": (["--gpus=1", "--idle-limit=0.05"], {"SIM_MIG": 1}, "3 0", ["unknown"]),
    "a shard": (["--gres=shard:1", "--idle-limit=0.05"], {}, "3 0", ["unknown"]),
}


def test_sound_jobs_get_no_finding_even_from_a_strict_watch(cluster, gpu_image, scratch):
    def outcome(name):
        options, env, arguments, _ = SOUND_JOBS[name]
        folder = scratch / name
        folder.mkdir()
        command = ["submit", "--wait", "--watch=strict", "--check=off", "-olog", *options]
        command += [gpu_image, "--", "python", "-c", SOUND, *arguments.split()]
        env = {"SIM_GPUS": 2, "SIM_USE": folder, **env}
        cluster.run(*TFCONTAINER, *command, cwd=folder, env=env)
        assert not re.search("(?m)^(error|warning): ", (folder / "log").read_text())
        report = json.loads(tfcontainer("report", "--json", folder / "log").stdout)
        return report["findings"], [gpu["use"] for gpu in report["facts"]["tasks"][0]["gpus"]]

    with ThreadPoolExecutor(len(SOUND_JOBS)) as pool:
        assert list(pool.map(outcome, SOUND_JOBS)) == [([], job[-1]) for job in SOUND_JOBS.values()]


def test_a_job_that_slurm_kills_for_its_memory(cluster, toy_image, scratch):
    program = "import time; print('loading'); data = b'x' * (500 << 20); time.sleep(99)"
    options = ["--clusters=other", "--mem=300M", "--directive=acctg-freq=task=15", "-olog"]
    command = ["submit", "--wait", "--check=off", *options, toy_image, "--", "python", "-c"]
    waited = cluster.run(*TFCONTAINER, *command, program, cwd=scratch, status=None)
    assert (waited.returncode > 0, "[slurm-oom-kill]" in waited.stderr) == (True, True)
    log = (scratch / "log").read_text()
    assert re.search(r"loading\n.* MiB, of a limit of 300 MiB.*being killed", log, re.DOTALL)
    command = ["report", "--clusters=other", waited.stdout.split()[3]]
    report = cluster.run(*TFCONTAINER, *command, cwd=scratch, status=1).stdout
    assert re.search(r"\[slurm-oom-kill\].*limit of 300 MiB.*--mem \dG", report, re.DOTALL)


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


@pytest.mark.parametrize("is_in_sight", [True, False])
def test_an_image_with_no_watcher_gets_this_machines(runtime, toy_image, scratch, is_in_sight):
    container = Container(toy_image, fallback_runtime=runtime, kind=ImageKind.EARLIER)
    command = ("sh", "-c", "echo $PYTHONPATH; python -c 'import pandas' 2>/dev/null")
    script = render(Job(container, command, Path("/"), ResourceRequest(Shape(0)), "off", Watch()))
    if not is_in_sight:  # as from a node that does not mount its folder
        script = script.replace(str(paths.PACKAGE), str(scratch / "absent"))
    result = run("bash", input=script, status=1)
    assert result.stdout.startswith("/.tfcontainer/") == is_in_sight
    assert ("[package-missing]" in result.stderr) == is_in_sight


def test_an_older_image_gets_this_machines_check(runtime, toy_image):
    """Its own, which here passes anything, knows less of what gives wrong results."""
    container = Container(toy_image, fallback_runtime=runtime, kind=ImageKind.EARLIER)
    job = Job(container, ("echo", "ran"), Path("/"), ResourceRequest(Shape(1)))
    job = replace(job, binds=(Bind(shutil.which("true"), "/opt/tf/bin/check"),))
    result = run("bash", input=render(job), status=1)
    assert result.stdout == ""
    assert "[cpu-only-build]" in result.stderr


def test_an_older_image_is_checked_even_where_this_package_is_out_of_sight(runtime, toy_image):
    container = Container(toy_image, fallback_runtime=runtime, kind=ImageKind.EARLIER)
    job = Job(container, ("echo", "ran"), Path("/"), ResourceRequest(Shape(1)), watch=Watch())
    result = run("bash", input=render(job).replace(str(paths.PACKAGE), "/absent"), status=1)
    assert (result.stdout, "FAILED" in result.stderr) == ("", True)


@pytest.mark.parametrize("absent", [str(paths.PACKAGE), "/opt/tf/bin/tfcontainer-task"])
def test_a_script_that_was_written_early_takes_either_watcher(runtime, toy_image, scratch, absent):
    command = ["-G0", "--check=off", "later.sif", "--", "echo", "--", "ran"]
    script = tfcontainer("script", *command, cwd=scratch).stdout.replace(absent, "/absent")
    (scratch / "later.sif").symlink_to(toy_image)
    result = run("bash", input=script, env={"PATH": f"{runtime.parent}:{os.environ['PATH']}"})
    assert (result.stdout, "ended without error" in result.stderr) == ("-- ran\n", True)


def test_the_log_says_so_if_the_watcher_itself_is_killed(submit, toy_image):
    program = "until [ -d .tfcontainer-watch ]; do sleep 0.1; done; kill -KILL $PPID; sleep 99"
    log = submit("--check=off", toy_image, "--", "sh", "-c", program, status=137)
    assert "The watcher was killed, and the program with it." in log


def test_a_run_in_a_jobs_own_script_keeps_a_killed_childs_lines(cluster, toy_image, scratch):
    """Nothing tells `run` that its output is a log, and the job's errors go to another file."""
    program = "import os; print('epoch 1'); os.kill(os.getpid(), 9)"
    command = [*TFCONTAINER, "run", "--gpus=0", "--check=off", str(toy_image), "--"]
    command += ["sh", "-c", 'python -c "$0"; true', program]
    cluster.run("sbatch", "--wait", "-oout", "-eerr", "--wrap", shlex.join(command), cwd=scratch)
    assert (scratch / "out").read_text() == "epoch 1\n"


def test_a_short_sound_run_adds_nothing_to_what_it_prints_or_leaves(toy_image, scratch):
    def printed(mode):
        options = ["--check=off", f"--watch={mode}", toy_image]
        result = tfcontainer("run", *options, "--", "python", "-c", "print(1)", cwd=scratch)
        return result.stdout, re.sub(r"\d", "0", result.stderr)  # a line has the time

    assert printed("report") == printed("off")
    assert list(scratch.iterdir()) == []
