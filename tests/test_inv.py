"""./inv: its tasks, and its start where the only Python is RHEL 9's 3.9 or RHEL 8's 3.6."""

import os
import shutil
import ssl
import sys
from pathlib import Path

import pytest
import uv
from invoke import Collection, Program

import tasks
from tests.support.commands import ROOT, run
from tfcontainer.packages import conda, tools

# The real project has fifty packages to install, which would prove no more.
PROJECT = """
[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
[project]
name = "tfcontainer"
version = "0"
description = ""
requires-python = ">=3.10"
optional-dependencies.dev = ["invoke"]
"""
TOOLS = ("cat", "cmp", "dirname", "rm", "sh", "touch", "uname")
TASKS = "import sys, invoke\n@invoke.task\ndef build(c): print(sys.base_prefix)"


@pytest.mark.parametrize(
    ("typed", "passed"),
    [
        ("build", "build --keep-cache --"),
        (
            "build --requirements a --requirements b --json --no-keep-cache",
            "build --requirements=a --requirements=b --json --no-keep-cache --",
        ),
        ("push tf.sif oras://a -p", "push --plain-http -- tf.sif oras://a"),
        ("push -r oras://a -i tf.sif", "push -- tf.sif oras://a"),
        ("pull oras://a -f sandbox -o b", "pull --output=b --format=sandbox -- oras://a"),
    ],
)
def test_a_task_passes_its_options_to_the_command(typed, passed, monkeypatch):
    calls = []
    monkeypatch.setattr("tfcontainer.cli.main", calls.append)
    Program(namespace=Collection.from_module(tasks)).run(f"inv {typed}")
    assert calls == [tuple(passed.split())]


def installed(prefix, *specs):
    tools.install(conda.resolve(specs), prefix, prefix=prefix)
    return prefix / "bin"


@pytest.fixture(scope="module")
def old(big, downloads):
    return installed(big / "python3.6", "python 3.6.*", "micromamba")


@pytest.fixture
def inv(scratch):
    """Runs `./inv build` in a checkout, with only the given programs and a few others on PATH."""
    checkout, path = scratch / "a checkout", scratch / "bin"
    being_written = shutil.ignore_patterns("__pycache__")  # by the other workers
    shutil.copytree(ROOT / "tfcontainer", checkout / "tfcontainer", ignore=being_written)
    shutil.copy(ROOT / "inv", checkout)
    (checkout / "pyproject.toml").write_text(PROJECT)
    (checkout / "tasks.py").write_text(TASKS)
    path.mkdir()

    def inv(*programs, status=0, **env):
        for program in [*programs, *map(shutil.which, TOOLS)]:
            (path / Path(program).name).unlink(missing_ok=True)
            (path / Path(program).name).symlink_to(program)
        env |= dict.fromkeys(["PYTHON", "CONDA_EXE", "MAMBA_EXE"], "") | {"PATH": path}
        return run(checkout / "inv", "build", env=env, status=status, timeout=600)

    return inv


def test_on_3_9_it_fetches_a_python_through_the_users_mirror(inv, scratch, downloads):
    python = installed(scratch / "old", "python 3.9.*") / "python3"
    (scratch / "condarc").write_text(f"channel_alias: {scratch.as_uri()}/empty-mirror")
    refused = inv(python, CONDARC=scratch / "condarc", status=1).stderr
    assert ("empty-mirror" in refused, "Traceback" in refused) == (True, False)

    assert inv(python).stdout == f"{scratch}/a checkout/.python\n"
    assert inv(python).stderr == ""


def test_on_3_6_it_names_the_fix(inv, old):
    refused = inv(old / "python3", status=1).stderr
    assert "load Python 3.9 or later, conda, mamba or uv" in refused


def test_on_3_6_it_uses_micromamba(inv, old, scratch):
    # micromamba's own certificates lack the authority of a site's package mirror.
    env = {"MAMBA_SSL_VERIFY": ssl.get_default_verify_paths().cafile}
    env |= {"MAMBA_ROOT_PREFIX": scratch, "HOME": scratch}
    result = inv(old / "python3", old / "micromamba", **env)
    assert result.stdout == f"{scratch}/a checkout/.python\n"


def test_on_3_6_it_uses_a_python_that_uv_has(inv, old, scratch):
    version = ".".join(map(str, sys.version_info[:3]))
    managed = scratch / f"uv/cpython-{version}-linux-x86_64-gnu"
    managed.mkdir(parents=True)
    (managed / "bin").symlink_to(Path(sys.base_prefix, "bin"))
    env = {"UV_PYTHON_INSTALL_DIR": managed.parent, "UV_PYTHON_DOWNLOADS": "never"}
    result = inv(old / "python3", uv.find_uv_bin(), UV_CACHE_DIR=scratch / "cache", **env)
    assert os.path.samefile(result.stdout.strip(), sys.base_prefix)
