"""A site's limits on memory, and the check's on time."""

import json
import os

import pytest

from tests.node.test_diagnosis import quadro
from tests.sites.probes import compile_kernels, describe, spin_or_sleep
from tests.support.commands import ROOT, tfcontainer
from tests.support.sites import Site
from tfcontainer.cli import image_summary
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.node import gather, isolation
from tfcontainer.node.facts import Failure, Host, Request
from tfcontainer.node.rules import diagnose

# A real control group would be the whole machine's. These files are where a node has one mounted.
CONTROL_GROUP = """
    mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory
    (cd /sys/fs/cgroup
    echo $((300 << 20)) | tee memory.max >memory/memory.limit_in_bytes
    echo oom_kill 0 | tee memory.events >memory/memory.oom_control
    chmod 666 memory.events memory/memory.oom_control)"""
AS_THE_KERNEL_KILLS = """
    echo oom_kill 1 | tee /sys/fs/cgroup/{memory.events,memory/memory.oom_control}; kill -KILL $$"""


@pytest.fixture(scope="module")
def log_of_a_kill(at_site, toy_image):
    with at_site(Site(setuid=True, setup=CONTROL_GROUP)) as user:
        command = ["--check=off", "--output=log", toy_image, "--", "bash", "-c"]
        user.run("tfcontainer", "submit", "--wait", *command, AS_THE_KERNEL_KILLS, status=137)
        return (user.home / "log").read_text()


def test_under_a_setuid_runtime_the_watcher_sees_the_limit(log_of_a_kill):
    assert "of 300 MiB" in log_of_a_kill


def test_and_knows_that_the_kill_was_for_memory(log_of_a_kill):
    assert "[slurm-oom-kill]" in log_of_a_kill
    assert "Possible cause" not in log_of_a_kill


@pytest.fixture(scope="module")
def killed_probe(tmp_path_factory):
    """The finding of a check in a job with 256 MB, whose import of TensorFlow is killed."""
    folder = tmp_path_factory.mktemp("packages")
    (folder / "tensorflow").mkdir()
    (folder / "tensorflow/__init__.py").write_text("import os; os.kill(os.getpid(), 9)")
    env = {"SLURM_JOB_ID": 1, "SLURM_MEM_PER_CPU": 256, "SLURM_CPUS_ON_NODE": 1}
    result = tfcontainer("check", "--cpu", "--json", env={"PYTHONPATH": folder, **env}, status=1)
    return json.loads(result.stdout)["findings"][0]


def test_a_probe_that_is_killed_names_the_limit(killed_probe):
    assert killed_probe["cause"] == "slurm-oom-kill"
    assert "256 MiB" in killed_probe["evidence"][0]


def test_and_suggests_more_memory(killed_probe):
    assert "--mem" in killed_probe["fix"]


@pytest.mark.parametrize("limit", [None, 64_000])
def test_with_memory_to_spare_a_kill_is_not_blamed_on_it(limit):
    killed = Failure("importing TensorFlow", "was killed by SIGKILL", signal=9)
    (found,) = diagnose(quadro(facts__failures=[killed], host__memory_limit_mib=limit))
    assert found.cause is Cause.UNKNOWN


@pytest.mark.parametrize("gpu", [False, True])
def test_the_first_jobs_that_are_suggested_ask_for_memory(tmp_path, capsys, gpu):
    image_summary.next_steps(tmp_path / "tf.sif", gpu=gpu)
    submits = [line for line in capsys.readouterr().out.splitlines() if " submit " in line]
    assert submits
    assert all(" --mem " in line for line in submits)


@pytest.fixture
def full_check(monkeypatch):
    """Gives the facts of a check whose computing is slow, on a GPU of this capability."""
    monkeypatch.setenv("PYTHONPATH", os.fspath(ROOT))
    run = isolation.run

    def with_time_for_the_others(probe, *arguments, timeout, **options):
        return run(probe, *arguments, timeout=1 if probe is compile_kernels else 60, **options)

    def full_check(capability):
        findings = diagnose(quadro(gpu__capability=capability, facts__toolkit=None))
        monkeypatch.setattr(gather, "diagnose", lambda facts: findings)
        monkeypatch.setattr(gather.build, "probe", describe)
        monkeypatch.setattr(gather.tensorflow, "probe", compile_kernels)
        monkeypatch.setattr(isolation, "run", with_time_for_the_others)
        return gather.gather(Request(cpu=True), Host())

    return full_check


def test_a_full_check_waits_while_the_driver_compiles(full_check):
    facts = full_check(120)
    assert facts.failures == []
    assert facts.run.devices == ["GPU:0"]


def test_on_other_gpus_a_busy_core_is_no_reason_to_wait(full_check):
    (failure,) = full_check(75).failures
    assert failure.outcome == "gave no answer in 1 s"


@pytest.mark.parametrize(("how", "patience"), [("sleep", 600), ("spin", 2)])
def test_the_wait_ends_with_the_work_or_with_the_patience(monkeypatch, how, patience):
    monkeypatch.setenv("PYTHONPATH", os.fspath(ROOT))
    failure = isolation.run(spin_or_sleep, how, timeout=1, patience=patience).failure
    assert failure.outcome.startswith("gave no answer")


@pytest.mark.parametrize(("quick", "advises_one"), [(True, True), (False, False)])
def test_only_a_quick_check_advises_a_full_one(quick, advises_one):
    (found,) = diagnose(quadro(gpu__capability=120, facts__toolkit=None, request__quick=quick))
    assert ("full check" in found.fix) == advises_one
