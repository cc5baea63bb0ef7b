"""Jobs on a real Slurm, whose nodes have the simulated driver."""

import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import ROOT, TFCONTAINER, tfcontainer, until
from tfcontainer.job import directives
from tfcontainer.job.plan import Options, plan
from tfcontainer.job.script import render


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


def test_a_failing_command_fails_the_job_with_its_code(cluster, cpu_image, scratch):
    script = tfcontainer("script", cpu_image, "--", "sh", "-c", "exit 42", cwd=scratch).stdout
    job = cluster.run("sbatch", "--wait", "--parsable", input=script, cwd=scratch, status=42)
    shown = cluster.run("scontrol", "show", "job", job.stdout.strip()).stdout
    assert re.search("JobState=FAILED.*ExitCode=42:0", shown, re.DOTALL)


@pytest.mark.parametrize(("ending", "status"), [("exit 42", 42), ("kill -KILL $$", 137)])
def test_submit_wait_exits_with_the_commands_code(submit, cpu_image, ending, status):
    assert "started" in submit(
        cpu_image, "--", "sh", "-c", f"echo started; {ending}", status=status
    )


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


def test_the_saved_script_is_the_one_that_slurm_has(cluster, cpu_image, scratch):
    command = [*TFCONTAINER, "submit", "-ppaused", "-ologs/%j.txt", cpu_image, "--", "true"]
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
    assert log.splitlines()[1:] == ["", "3", "3", "1"]


@pytest.mark.parametrize("name", ["APPTAINER_CONTAINALL", "APPTAINERENV_CUDA_VISIBLE_DEVICES"])
def test_the_runtimes_settings_do_not_change_the_gpus(submit, gpu_image, name):
    command = ["printenv", "CUDA_VISIBLE_DEVICES", "PYTHONNOUSERSITE"]
    log = submit("--gres=gpu:sim:2", "--check=off", gpu_image, "--", *command, env={name: "1"})
    assert log.splitlines()[-2:] == ["0,1", "1"]


def test_an_array_gives_each_element_its_index(cluster, cpu_image, scratch):
    program = 'echo "I am $SLURM_ARRAY_TASK_ID"; exit $((SLURM_ARRAY_TASK_ID == 3 ? 9 : 0))'
    options = ["--wait", "--array=1-5:2%2", "--check=off", cpu_image]
    command = [*TFCONTAINER, "submit", *options, "--", "bash", "-c", program]
    result = cluster.run(*command, cwd=scratch, status=9)
    job = result.stdout.split()[3]
    for index in (1, 3, 5):
        assert (scratch / f"slurm-{job}_{index}.out").read_text().endswith(f"I am {index}\n")
    assert re.findall(r"_(\d): (\w+)", result.stdout) == [
        ("1", "COMPLETED"),
        ("3", "FAILED"),
        ("5", "COMPLETED"),
    ]
    assert f"line(s) of {scratch}/slurm-{job}_3.out" in result.stderr


def test_waiting_ends_when_a_dependency_has_failed(cluster, cpu_image, scratch):
    first = cluster.run("sbatch", "--parsable", "--wrap=false", cwd=scratch).stdout.strip()
    command = [*TFCONTAINER, "submit", "--wait", f"-dafterok:{first}", cpu_image, "--", "true"]
    assert "DependencyNeverSatisfied" in cluster.run(*command, cwd=scratch, status=1).stderr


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
    job = plan(Options(image=scratch / "later.sif", command=["true"], directives={name: value}))
    command = ["sbatch", "--parsable", "--hold", "--chdir", scratch]
    held = cluster.run(*command, input=render(job)).stdout.strip()
    if name == "time":
        limit = cluster.run("squeue", "-h", f"-j{held}", "-o%l").stdout.strip()
        assert directives.seconds(value) == directives.seconds(limit)
    cluster.run("scancel", held)


def test_run_warns_on_a_login_node_only(cluster, cpu_image, scratch):
    command = [*TFCONTAINER, "run", "--check=off", cpu_image, "--", "true"]
    assert "login node" in cluster.run(*command, cwd=scratch).stderr
    assert "login node" not in cluster.run("srun", *command, cwd=scratch).stderr


@pytest.mark.parametrize("output", [[], ["--output=new logs/%x #%u 100%%-%5j.txt"], ["-oa\\%j"]])
def test_the_log_is_where_submit_says(submit, cpu_image, scratch, output):
    folder = scratch / "a 50%j folder"
    folder.mkdir()
    options = ['--job-name=my/"job" $(id)', "--check=off", *output]
    env = {"SBATCH_OUTPUT": "elsewhere"}
    assert "logged" in submit(*options, cpu_image, "--", "echo", "logged", cwd=folder, env=env)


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
        ("--partition=short --time=11", 1, "will not start: .*time.*scancel"),
        ("--output=%j/log", 2, "Slurm makes no folders"),
    ],
)
def test_a_refusal_is_explained(cluster, gpu_image, scratch, option, status, message):
    command = [*TFCONTAINER, "submit", *option.split(), gpu_image, "--", "true"]
    assert re.search(message, cluster.run(*command, cwd=scratch, status=status).stderr, re.DOTALL)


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


def test_explain_takes_a_job_id(cluster, scratch):
    script = "#!/bin/sh\necho fine\necho 'OOM when allocating tensor' >&2\nexit 3\n"
    command = ["sbatch", "--wait", "--parsable", "-o", "out %j.txt", "-e", "err-%j.txt"]
    job = cluster.run(*command, input=script, cwd=scratch, status=3).stdout.strip()
    report = cluster.run(*TFCONTAINER, "explain", job, status=1).stdout
    assert "JobState=FAILED ExitCode=3:0" in report
    assert f"[gpu-out-of-memory]\n  err-{job}.txt line 1: OOM" in report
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


def test_a_cancelled_job_is_no_success(cluster, cpu_image, scratch):
    command = [*TFCONTAINER, "submit", "--wait", "--partition=paused", cpu_image, "--", "true"]
    with subprocess.Popen([*cluster.login(scratch), *command], stdout=subprocess.PIPE) as process:
        cluster.run("scancel", process.stdout.readline().split()[-1])
        assert b"CANCELLED" in process.stdout.read()
    assert process.returncode != 0


@given(name=st.text(" '\"\\#$%,;=~`()aż-", min_size=1, max_size=8))
def test_a_directive_arrives_unchanged(cluster, scratch, name):
    script = f"#!/bin/sh\n{directives.line('job-name', name)}\ntrue\n"
    job = cluster.run("sbatch", "--parsable", "-ppaused", input=script, cwd=scratch).stdout.strip()
    assert cluster.run("squeue", "-h", f"-j{job}", "-o<%j>").stdout == f"<{name}>\n"
