"""The values of --env reach the program, and no other user."""

import json
import re
import secrets

import pytest

from tests.support.commands import TFCONTAINER, need, run, tfcontainer, until

BARE, TYPED = f"bare{secrets.token_hex(8)}", f"typed{secrets.token_hex(8)}"
OPTIONS = ["--check=off", "--env=TOKEN", f"--env=KEY={TYPED}"]
PROGRAM = [
    "sh",
    "-c",
    'umask 77; echo "$TOKEN $KEY" >new$SLURM_PROCID; mv new$SLURM_PROCID got$SLURM_PROCID',
]
# It sees even a process that lives for an instant, as `env` does.
TRACE = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=execve", "--string-limit=99999"]


def leaks(text):
    return [line for line in text.splitlines() if BARE in line or TYPED in line]


def holding_the_bare_value(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.name for path in files if BARE.encode() in path.read_bytes()}


def started(trace):
    """Every command line, but the one that the user typed."""
    lines = re.findall(r".*execve\(.*", trace.read_text())
    assert any("apptainer" in line or "srun" in line for line in lines)
    return "\n".join(lines[1:])


@pytest.fixture
def traced(scratch):
    need("strace", install="strace")
    return [*TRACE, f"--output={scratch}/trace"]


@pytest.mark.parametrize("more", [[], ["--requeue", "--directive=export=NONE"]])
def test_a_job_on_two_nodes(cluster, toy_image, scratch, more):
    waiting = [*PROGRAM[:2], f"{PROGRAM[2]}; until [ -e seen ]; do sleep 0.2; done"]
    command = [*TFCONTAINER, "submit", "-N2", *OPTIONS, *more, toy_image, "--", *waiting]
    job = cluster.run(*command, cwd=scratch, env={"TOKEN": BARE}).stdout.split()[3]
    try:
        until(lambda: len(list(scratch.glob("got?"))) == 2)
        look = f"""cat /proc/[0-9]*/cmdline | tr '\\0' ' '; scontrol -d show job {job}
            scontrol show step; squeue --steps -o%all; sacct -Pj {job} -oALL"""
        shown = cluster.run("sh", "-c", look).stdout
    finally:
        (scratch / "seen").touch()
    until(lambda: not cluster.run("squeue", "-h", f"-j{job}").stdout)
    assert {path.read_text() for path in scratch.glob("got?")} == {f"{BARE} {TYPED}\n"}
    assert f"StepId={job}.1" in shown
    assert leaks(shown) == []
    assert holding_the_bare_value(scratch) == {"got0", "got1"}


@pytest.mark.parametrize("export", ["NONE", "NIL"])
def test_a_site_that_exports_nothing(submit, toy_image, runtime, scratch, export):
    (scratch / "sbatch").write_text(f'#!/bin/sh\nexec /usr/bin/sbatch --export={export} "$@"\n')
    (scratch / "sbatch").chmod(0o755)
    site = f'setup = ["export PATH=/usr/bin:/bin"]\nruntime = "{runtime}"'
    (scratch / "site.toml").write_text(site)
    env = {"TOKEN": BARE, "SBATCH_EXPORT": "NONE", "PATH": f"{scratch}:/usr/bin:/bin"}
    submit("--site=site.toml", *OPTIONS, toy_image, "--", *PROGRAM, env=env)
    assert (scratch / "got0").read_text() == f"{BARE} {TYPED}\n"


def test_a_script_takes_the_value_that_sbatch_is_given(cluster, toy_image, scratch):
    command = ["script", *OPTIONS, "--directive=export=NONE", toy_image, "--", *PROGRAM]
    script = tfcontainer(*command, cwd=scratch, env={"TOKEN": BARE}).stdout
    assert BARE not in script
    cluster.run("sbatch", "--wait", input=script, cwd=scratch, env={"TOKEN": "later"})
    assert (scratch / "got0").read_text() == f"later {TYPED}\n"


def test_a_script_stops_without_its_variable(toy_image, scratch):
    command = ["script", *OPTIONS, toy_image, "--", *PROGRAM]
    script = tfcontainer(*command, cwd=scratch, env={"TOKEN": BARE}).stdout
    assert "--env needs TOKEN" in run("bash", input=script, status=1).stderr
    assert not list(scratch.iterdir())


def test_run(traced, toy_image, scratch):
    command = [*TFCONTAINER, "run", *OPTIONS, toy_image, "--", *PROGRAM]
    run(*traced, *command, cwd=scratch, env={"TOKEN": BARE})
    assert (scratch / "got").read_text() == f"{BARE} {TYPED}\n"
    assert leaks(started(scratch / "trace")) == []


def test_a_shell_on_a_node(cluster, traced, toy_image, runtime, scratch):
    (scratch / "site.toml").write_text("""setup = ["cat /proc/$$/cmdline >on-the-node"]""")
    command = [*TFCONTAINER, "shell", "--time=5", "--site=site.toml", *OPTIONS, toy_image]
    env = {"TOKEN": BARE, "PATH": f"{runtime.parent}:/usr/bin:/bin"}
    cluster.run(*traced, *command, cwd=scratch, env=env, input=PROGRAM[2])
    assert (scratch / "got0").read_text() == f"{BARE} {TYPED}\n"
    assert leaks(started(scratch / "trace")) == []
    assert leaks((scratch / "on-the-node").read_text()) == []


def test_a_notebook(cluster, traced, toy_image, scratch):
    # A stand-in for JupyterLab is enough to get the job as far as its Python.
    (scratch / "jupyterlab.py").touch()
    (scratch / "sitecustomize.py").write_text(f"import subprocess; subprocess.run({PROGRAM})")
    command = [*TFCONTAINER, "notebook", *OPTIONS, f"--env=PYTHONPATH={scratch}", toy_image]
    cluster.run(*traced, *command, cwd=scratch, env={"TOKEN": BARE}, status=1)
    assert (scratch / "got0").read_text() == f"{BARE} {TYPED}\n"
    assert leaks(started(scratch / "trace")) == []
    assert holding_the_bare_value(scratch) == {"got", "got0"}


def test_a_kernel(traced, toy_image, scratch):
    (scratch / "ipykernel.py").touch()
    (scratch / "ipykernel_launcher.py").write_text(f"import subprocess; subprocess.run({PROGRAM})")
    env = {"JUPYTER_DATA_DIR": scratch, "TOKEN": BARE}
    tfcontainer("kernel", "--name=k", *OPTIONS[1:], toy_image, cwd=scratch, env=env)
    start = json.loads((scratch / "kernels/k/kernel.json").read_text())["argv"][:2]
    run(*traced, *start, scratch / "k.json", cwd=scratch, env=env)
    assert (scratch / "got").read_text() == f"{BARE} {TYPED}\n"
    assert leaks(started(scratch / "trace")) == []
    assert holding_the_bare_value(scratch) == {"got"}


@pytest.mark.parametrize("setting", ["", "APPTAINER_NO_EVAL", "singularity"])
def test_no_runtime_evaluates_a_value(request, toy_image, scratch, setting):
    values = ["", "$(touch owned) `touch owned` $HOME", "a\\nb\\u000A\\0134\\", "'\"\r\n\t*\n\n"]
    values += ["ż,b=c %s \\c & !", "".join(map(chr, range(1, 128)))]
    given = {f"V{number}": value for number, value in enumerate(values)}
    given["LD_LIBRARY_PATH"] = "/mine:/.singularity.d/libs"
    options, env = [f"--env={name}" for name in given], dict(given)
    if setting == "singularity":
        (scratch / "site.toml").write_text(f'runtime = "{request.getfixturevalue(setting)}"')
        options.append("--site=site.toml")
    elif setting:
        env[setting] = "1"
    program = "import json, os; print(json.dumps(dict(os.environ)))"
    command = ["run", "--check=off", *options, toy_image, "--", "python", "-c", program]
    found = json.loads(tfcontainer(*command, cwd=scratch, env=env).stdout)
    assert {name: found.get(name) for name in given} == given
    assert [name for name in found if "TFCONTAINER_ENV" in name] == []
    assert not (scratch / "owned").exists()
