"""A program saves when Slurm signals it, as under plain srun. Its user has the SIF on FUSE."""

import re
from contextlib import contextmanager

import pytest

from tests.support.commands import until
from tests.support.sites import Site
from tests.support.slurm import USER_ID

SAVES = """
import os, signal, sys, time
rank, signals = os.environ.get("SLURM_PROCID", "0"), []
for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, _: signals.append(signal.Signals(number).name))
open(f"ready{rank}", "w").close()
while not signals:
    time.sleep(0.05)
time.sleep(float(sys.argv[1 + int(rank)]))
import csv, decimal  # not read from the image yet, as a saver's modules often are not
open(f"saved{rank}", "w").write(" ".join(signals))
print("saved", flush=True)
sys.exit(int(os.environ.get("STATUS", 0)))
"""


class Job:
    def __init__(self, user, work, number):
        self.user, self.work, self.number = user, work, number

    def state(self):
        return self.user.run("squeue", "-h", "-tall", f"-j{self.number}", "-o%T").stdout.strip()

    def cancel(self, *options):
        self.user.run("scancel", *options, self.number)

    def wait(self):
        until(lambda: self.state() not in ("PENDING", "RUNNING", "COMPLETING"))

    def saved(self):
        """Waits for the job's end, and returns the signals that each rank saved for."""
        self.wait()
        return [path.read_text() for path in sorted(self.work.glob("saved*"))]

    @property
    def log(self):
        return (self.work / f"slurm-{self.number}.out").read_text()


@contextmanager
def started(user, *command, ranks=1, **options):
    work = user.folder()
    (work / "saves.py").write_text(SAVES)
    printed = user.run(*command, cwd=work, **options).stdout
    job = Job(user, work, re.search(r"batch job (\d+)", printed)[1])
    try:
        until(lambda: len(list(work.glob("ready*"))) == ranks or job.state() == "FAILED")
        yield job
    finally:
        user.run("scancel", job.number, status=None)


def submitted(user, image, *options, seconds=(1,), **keywords):
    command = [image, "--", "python", "saves.py", *map(str, seconds)]
    submit = ["tfcontainer", "submit", "--check=off", "--time=30", f"--nodes={len(seconds)}"]
    return started(user, *submit, *options, *command, ranks=len(seconds), **keywords)


@pytest.mark.parametrize("options", [[], ["--requeue"]])
def test_a_cancelled_program_saves(researcher, toy_image, options):
    with submitted(researcher, toy_image, *options) as job:
        serving = researcher.run("pgrep", f"-u{USER_ID}", "squashfuse", status=None)
        assert serving.stdout
        job.cancel()
        assert job.saved() == ["SIGTERM"], job.log


def test_it_saves_unwatched_too(researcher, toy_image):
    with submitted(researcher, toy_image, "--watch=off") as job:
        job.cancel()
        assert len(job.saved()) == 1, job.log


@pytest.mark.parametrize("status", [0, 143])
def test_two_nodes_get_slurms_whole_grace(researcher, toy_image, status):
    """KillWait is 10 s, and the second rank is done long before the first."""
    with submitted(researcher, toy_image, seconds=(5, 0), env={"STATUS": status}) as job:
        job.cancel()
        assert job.saved() == ["SIGTERM", "SIGTERM"], job.log
    assert "0: saved" in job.log
    explained = researcher.run("tfcontainer", "explain", job.number, status=None).stdout
    assert re.findall(r"\[([a-z-]+)\]$", explained, re.MULTILINE) == ["job-cancelled"]


@pytest.mark.parametrize("options", [["--signal=USR1"], ["--batch", "--signal=INT"]])
def test_each_rank_gets_a_warning_signal_once(researcher, toy_image, options):
    name = options[-1].replace("--signal=", "SIG")
    with submitted(researcher, toy_image, seconds=(2, 0)) as job:
        job.cancel(*options)
        assert job.saved() == [name, name], job.log
    assert job.state() == "COMPLETED"


def test_one_task_gets_the_signal_that_its_job_asks_for(researcher, toy_image):
    with submitted(researcher, toy_image, "--directive=signal=USR1@60") as job:
        assert "--signal=B:USR1@60\n" in (job.work / f"slurm-{job.number}.sbatch").read_text()
        job.cancel("--batch", "--signal=USR1")  # as Slurm does for B, a minute before the limit
        assert job.saved() == ["SIGUSR1"], job.log


def test_a_rank_passes_on_a_signal_that_only_it_gets(researcher, toy_image):
    """That is how Slurm signals a task where it tracks processes by cgroups."""
    with submitted(researcher, toy_image, seconds=(0, 0)) as job:
        steps = researcher.run("pgrep", "-d,", "-f", rf"^slurmstepd: \[{job.number}\.[0-9]").stdout
        tasks = researcher.run("pgrep", "-P", steps.strip(), "-x", "bash").stdout.split()
        researcher.run("kill", "-TERM", *tasks)
        assert job.saved() == ["SIGTERM", "SIGTERM"], job.log


def test_a_converted_script_saves_on_its_signal(researcher, toy_image):
    script = researcher.folder() / "job.sbatch"
    script.write_text("#!/bin/bash\n#SBATCH -t 30 --signal=USR1@60\nsrun python saves.py 1\n")
    converted = researcher.run("tfcontainer", "convert", toy_image, script).stdout
    assert "tfcontainer run" in converted
    with started(researcher, "sbatch", input=converted) as job:
        job.cancel("--signal=USR1")
        assert job.saved() == ["SIGUSR1"], job.log
    assert job.state() == "COMPLETED"


def test_a_sites_own_squashfuse_is_the_one_that_serves(at_site, runtime, toy_image):
    """Apptainer's own packages have it in libexec, which outranks PATH."""
    own = "runtime/libexec/apptainer/bin/squashfuse_ll"
    with at_site(Site(settings="binary path = $PATH:/usr/sbin")) as user:
        wrapper = user.cluster.folder / own
        real = runtime.with_name("squashfuse_ll")
        wrapper.write_text(f'#!/bin/sh\necho >>{user.home}/served\nexec {real} "$@"\n')
        wrapper.chmod(0o755)
        with submitted(user, toy_image) as job:
            job.cancel()
            assert job.saved() == ["SIGTERM"], job.log
        assert (user.home / "served").exists()


def test_a_setuid_runtime_is_left_as_it_is(at_site, toy_image):
    site = Site(setuid=True, user_namespaces=False, settings="allow setuid-mount squashfs = yes")
    with at_site(site) as user, submitted(user, toy_image) as job:
        job.cancel()
        assert job.saved() == ["SIGTERM"], job.log


@pytest.mark.parametrize("nodes", [1, 2])
def test_bytes_that_are_not_text_arrive_and_pgrep_finds_only_the_program(
    researcher, toy_image, nodes
):
    work = researcher.folder()
    (work / "only_me.py").write_text(
        "import os, re, sys, time\n"
        "print('given', ascii([*sys.argv[1:], os.environ['NAME']]))\n"
        "time.sleep(1)\n"
        "for pid in filter(str.isdigit, os.listdir('/proc')):\n"
        "    try: line = open(f'/proc/{pid}/cmdline', 'rb').read()\n"
        "    except OSError: continue\n"
        "    if b'only_me' in line: print('found', line.split(b'\\0')[0].decode())\n"
    )
    words = ["caf\udce9\n", "\\0101 \\", "", "é"]
    options = [f"--nodes={nodes}", "--check=off", "--env=NAME=\udcff'\\", "-olog", toy_image]
    script = researcher.run(
        "tfcontainer", "script", *options, "--", "python", "only_me.py", *words, cwd=work
    ).stdout
    researcher.run("sbatch", "--wait", input=script, cwd=work)
    log = (work / "log").read_text()
    assert re.findall("given (.*)", log) == [ascii([*words, "\udcff'\\"])] * nodes
    assert set(re.findall("found (.*)", log)) == {"python"}
