"""A first day at each kind of site, as an ordinary user. A new site is one more row."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import servers
from tests.support.commands import tfcontainer
from tests.support.sites import Site


class Row(NamedTuple):
    site: Site
    proof: str
    """A shell command that succeeds in a job only at such a site."""
    builds: bool = False
    """Otherwise its user pulls the image, which is cheaper."""


IS_SETUID = "grep -q 4294967295 /proc/self/uid_map"
SITES = {
    "setuid": Row(
        Site(setuid=True, fuse=False, settings="allow setuid-mount squashfs = yes"),
        f"{IS_SETUID} && grep -q ' squashfs ' /proc/mounts",
    ),
    "fuse": Row(Site(), f"! {IS_SETUID} && grep -qa squashfuse_ll /proc/*/cmdline"),
    "no-user-namespaces": Row(
        Site(setuid=True, user_namespaces=False),
        "python -c 'import os; os.unshare(os.CLONE_NEWUSER)' 2>&1 | grep -q 'No space left'",
        builds=True,
    ),
    "opt-bound": Row(
        Site(settings="bind path = /opt", setup="mount -t tmpfs opt /opt; mkdir /opt/site"),
        "test -d /opt/site",
        builds=True,
    ),
    "singularityce": Row(Site("singularity"), 'test -z "$APPTAINER_CONTAINER"'),
    "read-only-home": Row(
        Site(node_setup="mount --bind -o ro home home"), 'test -d "$HOME" -a ! -w "$HOME"'
    ),
    "256-mb-a-core": Row(Site(megabytes_per_core=256), 'test "$SLURM_MEM_PER_CPU" = 256'),
    "no-runtime": Row(Site(None), "grep -qa users-cache/ /proc/*/cmdline /proc/*/environ"),
}
NOT_IN_CI = {"oldest-runtime": Row(Site("oldest_singularity"), 'test -z "$APPTAINER_CONTAINER"')}
ROWS = [
    *(pytest.param(row, id=name) for name, row in SITES.items()),
    *(pytest.param(row, id=name, marks=pytest.mark.stacks) for name, row in NOT_IN_CI.items()),
]
SOUND = """\
import subprocess
import tensorflow as tf
subprocess.run(["sh", "proof.sh"], check=True)
open("result", "w").write(str(tf.reduce_sum(tf.constant([1, 2]))))
"""
FAILING = "import tensorflow, absent_package\n"


class Day(NamedTuple):
    work: Path
    arrival: str
    """What `build` or `pull` printed."""
    jobs: dict
    """By the job's name: its log, and the exit status and the causes that `submit --wait` gives."""


class Ended(NamedTuple):
    log: str
    status: int
    causes: list


@pytest.fixture(scope="module")
def published(toy_image, big):
    """The image's address in a registry, and the variables that log in to that."""
    with servers.registry(big / "sites-registry") as host:
        address = f"oras://{host}/lab/toy:1"
        login = servers.logged_in(big / "sites-login", host)
        tfcontainer("push", "--plain-http", toy_image, address, env=login)
        yield address, login


@pytest.fixture(scope="module", params=ROWS)
def day(request, at_site, toy_stack, published):
    row, (address, login) = request.param, published
    with at_site(row.site) as user:
        work = user.folder()
        (work / "sound.py").write_text(SOUND)
        (work / "proof.sh").write_text(row.proof)
        (work / "failing.py").write_text(FAILING)
        arrive = ["pull", "--plain-http", address]
        if row.builds:
            arrive = ["build", f"--stack={toy_stack}"]
        arrival = user.run("tfcontainer", *arrive, "-otf.sif", cwd=work, env=login, online=True)

        # The sound job has the full check before it, and the other has the quick one.
        commands = {
            "sound": ["--check=full", "tf.sif", "--", "python", "sound.py"],
            "failing": ["tf.sif", "--", "python", "failing.py"],
        }
        jobs = {}
        for name, command in commands.items():
            submit = ["tfcontainer", "submit", "--wait", f"--output={name}.log", *command]
            result = user.run(*submit, cwd=work, status=None)
            assert (work / f"{name}.log").exists(), result.stderr
            causes = re.findall(r"(?m)^(?:error|warning): .* \[([a-z-]+)\]$", result.stderr)
            jobs[name] = Ended((work / f"{name}.log").read_text(), result.returncode, causes)
        yield Day(work, arrival.stdout, jobs)


def test_the_image_arrives_verified(day):
    assert "\nVerified" in day.arrival


def test_the_check_passes(day):
    assert re.search(r"(?m)^OK: .*comput", day.jobs["sound"].log)


def test_a_sound_job_leaves_its_result(day):
    assert (day.work / "result").read_text() == "3", day.jobs["sound"].log


def test_a_sound_job_is_judged_so(day):
    assert day.jobs["sound"].status == 0
    assert day.jobs["sound"].causes == []


def test_a_failing_job_is_given_its_cause(day):
    assert day.jobs["failing"].status == 1
    assert day.jobs["failing"].causes == ["package-missing"]
