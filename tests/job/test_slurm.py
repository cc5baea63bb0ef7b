"""Jobs on a real Slurm, whose nodes have the simulated driver."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import ROOT, TFCONTAINER, tfcontainer
from tests.support.slurm import unwatched
from tfcontainer.launch.plan import Options, plan
from tfcontainer.launch.script import render
from tfcontainer.slurm.options import line, seconds


def test_a_generated_script_trains_a_model(cluster, gpu_image, scratch):
    shutil.copy(ROOT / "singularity/examples/train.py", scratch)
    options = ["--gpus=0", "--time=10", "--mem=4G", "-c2", "--output=train.log"]
    script = tfcontainer("script", *options, gpu_image, "--", "python", "train.py", cwd=scratch)
    (scratch / "train.sbatch").write_text(script.stdout)

    cluster.run("sbatch", "--wait", "train.sbatch", cwd=scratch)

    log = (scratch / "train.log").read_text()
    assert re.search(r"on node\d, with apptainer.*OK:.*GPUs: 0", log, re.DOTALL)
    assert float(re.findall(r"val_accuracy: ([\d.]+)", log)[-1]) > 0.9
    assert (scratch / "model.keras").stat().st_size


def test_a_failing_command_fails_the_job_with_its_code(cluster, toy_image, scratch):
    script = tfcontainer("script", toy_image, "--", "sh", "-c", "exit 42", cwd=scratch).stdout
    job = cluster.run("sbatch", "--wait", "--parsable", input=script, cwd=scratch, status=42)
    shown = cluster.run("scontrol", "show", "job", job.stdout.strip()).stdout
    assert re.search("JobState=FAILED.*ExitCode=42:0", shown, re.DOTALL)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("exit 42", 42), ("kill -KILL $$", 137)])
def test_submit_wait_exits_with_the_commands_code(submit, any_cluster, toy_image, ending, status):
    command = ["sh", "-c", f"echo started; {ending}"]
    assert "started" in submit(toy_image, "--", *command, status=status, on=any_cluster)


def test_a_gpu_job_gets_its_gpus(submit, gpu_image):
    program = "import tensorflow as tf; print('found', len(tf.config.list_physical_devices('GPU')))"
    log = submit("--gpus=sim:2", gpu_image, "--", "python", "-c", program, env={"SIM_GPUS": 2})
    assert re.search(r"partition main, GPU ids: 0,1.*OK: 2 GPU.*found 2", log, re.DOTALL)


def test_a_job_with_an_unusable_gpu_stops_and_is_explained(cluster, gpu_image, scratch):
    command = [*TFCONTAINER, "submit", "--wait", gpu_image, "--", "touch", "ran"]
    result = cluster.run(*command, cwd=scratch, env={"SIM_FAIL": "cuInit:803"}, status=1)
    log = next(scratch.glob("slurm-*.out")).read_text()
    assert re.search(r"driver-kernel-mismatch.*--exclude=node\d", log, re.DOTALL)
    assert not (scratch / "ran").exists()
    causes = re.findall(r"^error: .*\[(.*)\]", result.stderr, re.MULTILINE)
    assert causes == ["driver-kernel-mismatch"]


def test_the_saved_script_is_the_one_that_slurm_has(cluster, toy_image, scratch):
    command = [*TFCONTAINER, "submit", "-ppaused", "-ologs/%j.txt", toy_image, "--", "true"]
    printed = cluster.run(*command, cwd=scratch).stdout
    job = printed.split()[3]
    saved = scratch / f"logs/slurm-{job}.sbatch"
    assert printed.splitlines()[1:] == [f"Log: {scratch}/logs/{job}.txt", f"Script: {saved}"]
    sent = cluster.run("scontrol", "write", "batch_script", job, "-").stdout
    assert saved.read_text().strip() == sent.strip()


def test_a_cpu_job_sees_no_gpu_and_its_own_cores(submit, gpu_image):
    names = ["CUDA_VISIBLE_DEVICES", "TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "SLURM_NTASKS"]
    # What a shell inherits from its profile, or from the job that it is in.
    env = {"SBATCH_GRES": "gpu:2", "SBATCH_ARRAY_INX": "1-2", "CUDA_VISIBLE_DEVICES": "0"}
    env |= {"SLURM_NTASKS": "9", "SBATCH_PARTITION": "paused", "APPTAINER_CLEANENV": "1"}
    options = ["--gres=gpu:0", "-c3", "-pmain", "--check=off", gpu_image]
    log = submit(*options, "--", "printenv", *names, env=env)
    assert unwatched(log).splitlines()[1:] == ["", "3", "3", "1"]


@pytest.mark.parametrize("name", ["APPTAINER_CONTAINALL", "APPTAINERENV_CUDA_VISIBLE_DEVICES"])
def test_the_runtimes_settings_do_not_change_the_gpus(submit, gpu_image, name):
    command = ["printenv", "CUDA_VISIBLE_DEVICES", "PYTHONNOUSERSITE"]
    log = submit("--gres=gpu:sim:2", "--check=off", gpu_image, "--", *command, env={name: "1"})
    assert unwatched(log).splitlines()[-2:] == ["0,1", "1"]


@pytest.mark.parametrize(
    "option",
    [
        *("time=" + time for time in ["5", "5:30", "1:05:30", "1-2", "1-2:30", "1-2:3:4", "0"]),
        *("time=UNLIMITED", "mem=100", "mem=1g", "mem=1GB", "mem=0", "mem-per-cpu=10M"),
        *("nodes=1-2", "gres=gpu", "gres=gpu:sim", "gpus=sim:1", "gpus-per-node=2"),
        *(
            "array=0,6,16-32",
            "array=0-15:4%2",
            "dependency=singleton",
            "mail-type=end,TIME_LIMIT_80",
        ),
    ],
)
def test_slurm_takes_what_the_launcher_takes(cluster, scratch, option):
    name, _, value = option.partition("=")
    job = plan(Options(image=scratch / "later.sif", command=["true"], scheduling={name: value}))
    command = ["sbatch", "--parsable", "--hold", "--chdir", scratch]
    held = cluster.run(*command, input=render(job)).stdout.strip()
    if name == "time":
        shown = json.loads(cluster.run("squeue", "--json", f"-j{held}").stdout)
        minutes = shown["jobs"][0]["time_limit"]
        assert seconds(value) == (None if minutes["infinite"] else minutes["number"] * 60)
    cluster.run("scancel", held)


def test_run_warns_on_a_login_node_only(cluster, toy_image, scratch):
    command = [*TFCONTAINER, "run", "--check=off", toy_image, "--", "true"]
    assert "login node" in cluster.run(*command, cwd=scratch).stderr
    assert "login node" not in cluster.run("srun", *command, cwd=scratch).stderr


@pytest.mark.parametrize("output", [[], ["--output=new logs/%x #%u 100%%-%5j.txt"], ["-oa\\%j"]])
def test_the_log_is_where_submit_says(submit, toy_image, scratch, output):
    folder = scratch / "a 50%j folder"
    folder.mkdir()
    options = ['--job-name=my/"job" $(id)', "--check=off", *output]
    env = {"SBATCH_OUTPUT": "elsewhere"}
    assert "logged" in submit(*options, toy_image, "--", "echo", "logged", cwd=folder, env=env)


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--partition=nowhere", 1, "a partition that exists.*main.*gpu:sim:2"),
        ("--gpus=h100:1", 1, "Slurm refused the job: .*gpu:sim:2"),
        ("--gpus=3", 1, "no nodes of the partition have all"),
        ("--mem=1T", 1, "that much memory"),
        ("--constraint=slow", 1, "no node has the feature.*fast"),
        ("--array=1-99999", 1, "MaxArraySize"),
        ("--clusters=htc", 1, "cannot reach the cluster"),
        ("--directive=no-such-option", 1, "does not take one of the directives"),
    ],
)
def test_a_refusal_is_explained(cluster, gpu_image, scratch, option, status, message):
    command = [*TFCONTAINER, "submit", *option.split(), gpu_image, "--", "true"]
    assert re.search(message, cluster.run(*command, cwd=scratch, status=status).stderr, re.DOTALL)


def test_a_job_that_will_never_start_is_named(any_cluster, toy_image, scratch):
    command = [*TFCONTAINER, "submit", "-pshort", "--time=11", toy_image, "--", "true"]
    printed = any_cluster.run(*command, cwd=scratch, status=1).stderr
    assert re.search("will not start: .*time.*scancel", printed, re.DOTALL)


def test_a_pattern_in_a_folders_name_is_taken_where_slurm_makes_folders(
    submit, old_cluster, toy_image, scratch
):
    arguments = ["--output=logs/%j/out", "--check=off", toy_image, "--", "echo", "logged"]
    assert unwatched(submit(*arguments)).endswith("logged\n")
    assert not list(scratch.rglob("*%*"))
    assert len(list(scratch.glob("logs/slurm-*.sbatch"))) == 1
    for more in ([], ["--array=1-4", "--output=%a", "--error=%a/log"]):
        command = [*TFCONTAINER, "submit", arguments[0], *more, *arguments[1:]]
        assert "makes no folders" in old_cluster.run(*command, cwd=scratch, status=2).stderr


@pytest.mark.parametrize(
    ("option", "given", "growth"),
    [
        ("--gres=shard:1", {}, "true"),
        ("--gres=shard:1", {"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, "false"),
        ("--gres=gpu:1", {}, ""),
    ],
)
def test_memory_grows_on_a_shared_gpu(submit, gpu_image, option, given, growth):
    command = ["sh", "-c", 'echo "<$TF_FORCE_GPU_ALLOW_GROWTH>"']
    log = submit(option, "--check=off", gpu_image, "--", *command, env=given)
    assert unwatched(log).endswith(f"<{growth}>\n")


def test_sallocs_shell_is_told_to_use_srun(cluster, gpu_image, scratch):
    salloc, run = ["salloc", "--gpus=1"], [*TFCONTAINER, "run", gpu_image, "--", "true"]
    on_login = cluster.run(*salloc, *run, cwd=scratch, env={"SIM_GPUS": 0}, status=1).stderr
    assert re.findall(r"\[([a-z-]+)\]\n", on_login) == ["not-on-allocated-node"]
    assert "OK: 1 GPU" in cluster.run(*salloc, "srun", *run, cwd=scratch).stderr


@pytest.mark.parametrize(("wait", "status"), [("", 0), ("--wait", 9)])
def test_submit_goes_on_when_nobody_reads_its_output(cluster, toy_image, scratch, wait, status):
    command = [*TFCONTAINER, "submit", *wait.split(), "--check=off", toy_image]
    command += ["--", "sh", "-c", "exit 9"]
    cluster.run(
        "bash",
        "-o",
        "pipefail",
        "-c",
        '"$@" 2>&1 | true',
        "bash",
        *command,
        cwd=scratch,
        status=status,
    )
    assert len(list(scratch.glob("slurm-*.sbatch"))) == 1


@pytest.mark.parametrize(
    ("setting", "options", "named"),
    [
        ('partiton = "main"', [], True),
        ('partition = "nowhere"', [], True),
        ('partition = "main"', ["-pnowhere"], False),
        ('partition = "main"', ["--constraint=slow"], False),
    ],
)
def test_a_refusal_names_the_profile_behind_it(cluster, work, setting, options, named):
    (work / "site.toml").write_text(f'runtime = "singularity"\n[defaults]\n{setting}')
    command = [*TFCONTAINER, "submit", "--site=site.toml", *options, "gpu", "--", "true"]
    printed = cluster.run(*command, cwd=work, status=1).stderr
    assert "Slurm refused" in printed
    assert (f"site.toml gives {setting}" in printed) == named


@given(name=st.text(" '\"\\#$%,;=~`()aż-", min_size=1, max_size=8))
def test_a_directive_arrives_unchanged(cluster, scratch, name):
    script = f"#!/bin/sh\n{line('job-name', name)}\ntrue\n"
    job = cluster.run("sbatch", "--parsable", "-ppaused", input=script, cwd=scratch).stdout.strip()
    assert cluster.run("squeue", "-h", f"-j{job}", "-o<%j>").stdout == f"<{name}>\n"
