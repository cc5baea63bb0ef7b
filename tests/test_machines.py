"""The tests themselves, on a machine that has fewer programs than CI's, or more."""

import ast
import os
import shutil
import socket
import sys

import pytest

from tests.support import machine, ports
from tests.support.commands import ROOT, run

# Beside these, the tests use bash and what every Linux has, such as coreutils and util-linux.
NOT_EVERYWHERE = {
    *("curl", "docker", "docker-registry", "dockerd", "fpc", "g++", "gcc", "gdb", "git", "ip"),
    *("make", "mmdebstrap", "objdump", "openssl", "pgrep", "pkg-config", "ps", "readelf"),
    *("shellcheck", "ss", "strace", "strip", "tclsh", "zsh"),
}


def is_call_of(node, *functions):
    return isinstance(node, ast.Call) and ast.unparse(node.func) in functions


def strings(nodes):
    """The value of each node that is a literal string, and "" for any other."""
    values = (getattr(node, "value", None) for node in nodes)
    return [value if isinstance(value, str) else "" for value in values]


def undeclared(source):
    """The programs that a file plainly runs, and that no `need` in that file names."""
    used, declared = set(), set()
    for node in ast.walk(ast.parse(source)):
        if is_call_of(node, "need"):
            for word in strings(ast.walk(node)):
                declared.update(word.split())
        elif is_call_of(node, "run"):
            used.update(strings(node.args[:1]))
        elif isinstance(node, ast.List) and len(node.elts) > 1:
            program, option = strings(node.elts[:2])
            if option.startswith("-"):
                used.add(program)
    used &= NOT_EVERYWHERE
    if "/usr/share/lmod" in source:
        used.add("lmod")
    return used - declared


def test_each_file_declares_the_programs_that_it_runs():
    missing = {}
    for file in ROOT.glob("tests/**/*.py"):
        is_ours = file.name.startswith(("test_", "conftest")) or "support" in file.parts
        if is_ours and not file.samefile(__file__) and (programs := undeclared(file.read_text())):
            missing[str(file.relative_to(ROOT))] = programs
    assert missing == {}, "call need(PROGRAM, install=PACKAGE) first, and add it to .ci/run"


@pytest.mark.parametrize(
    ("source", "programs"),
    [
        ('run("gcc", "a.c")', {"gcc"}),
        ('git = ["git", "-C", folder]', {"git"}),
        ('run("bash", "-c", "source /usr/share/lmod/lmod/init/bash")', {"lmod"}),
        ('need("gcc", install="gcc"); run("gcc"); run("make")', {"make"}),
        ('assert names == ["git", "make"]', set()),
    ],
)
def test_an_undeclared_program_is_seen(source, programs):
    assert undeclared(source) == programs


@pytest.mark.parametrize(("ci", "status", "outcome"), [("", 0, "1 skipped"), ("1", 1, "1 failed")])
def test_a_missing_program_skips_but_in_ci_fails(tmp_path, ci, status, outcome):
    (tmp_path / "test_it.py").write_text(
        "from tests.support.commands import need\n"
        "def test_it(): need('absent-program', install='its-package')"
    )
    command = [sys.executable, "-m", "pytest", "-ra", "-ptests.conftest", tmp_path]
    printed = run(*command, cwd=ROOT, env={"CI": ci}, status=status).stdout
    assert outcome in printed
    assert "needs absent-program: apt-get install its-package" in printed


@pytest.fixture
def on_a_cluster(tmp_path, monkeypatch):
    """As in a job, with the site's programs in one folder with others."""
    (programs := tmp_path / "bin").mkdir()
    for name in ("apptainer", "conda", "sbatch", "other"):
        (programs / name).touch(0o755)
    monkeypatch.delenv("CONDA_EXE", raising=False)
    monkeypatch.setenv("PATH", str(programs), prepend=":")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("BASH_FUNC_module%%", "() { :; }")
    machine.hide_site(monkeypatch, tmp_path)
    return programs


@pytest.mark.parametrize("program", ["apptainer", "conda", "sbatch"])
def test_a_sites_program_is_hidden(on_a_cluster, program):
    assert shutil.which(program) is None


def test_its_other_programs_and_its_mirrors_are_found(on_a_cluster):
    assert os.path.samefile(shutil.which("other"), on_a_cluster / "other")
    assert os.environ["CONDA_EXE"] == str(on_a_cluster / "conda")


def test_its_job_and_its_modules_are_hidden(on_a_cluster):
    assert run("bash", "-c", "echo $SLURM_JOB_ID $(type -t module)").stdout == "\n"


def test_a_reserved_port_is_for_its_server_alone():
    with ports.reserved() as address:
        with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
            stranger.bind(address)
        with socket.create_server(address):
            socket.create_connection(address).close()
