"""What a requeue does to the rest of a command. Without Slurm here: test_requeue.py has it."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import until
from tfcontainer.host import paths

ASKS = """
import os, sys, time
from tfcontainer.node import requeue
open("ready" + sys.argv[2], "w").close()
while not requeue.is_stop_requested():
    time.sleep(0.02)
requeue.expect_exit()
time.sleep(float(sys.argv[2]))
print("saved", sys.argv[2])
requeue.leave() if sys.argv[1] == "leave" else sys.exit(int(sys.argv[1]))
"""
OWN = """
import os, signal, sys, time
def save(*_):
    time.sleep(0.3)
    print("saved", flush=True)
    if sys.argv[1] != "goes-on":
        sys.exit(int(sys.argv[1]))
if sys.argv[1] != "no-handler":
    signal.signal(signal.SIGUSR1, save)
if not os.fork():  # a data loader's worker, which has the handler too
    os.close(1)
    time.sleep(2)
    os._exit(0)
open("ready0", "w").close()
time.sleep(600)
"""
DRIVER = "import os; os.system('python asks.py 75 0'); print('later')"


@pytest.fixture
def stopped(tmp_path):
    def stopped(*command, options=(), ready=("0",), margin=60):
        """Runs a task and stops it. Returns its output, and whether it is to be requeued."""
        (tmp_path / "asks.py").write_text(ASKS)
        (tmp_path / "own.py").write_text(OWN)
        env = os.environ | {
            "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
            "TFCONTAINER_STOP_FILE": str(tmp_path / "stop"),
            "TFCONTAINER_STOP_MARGIN": str(margin),
            "TFCONTAINER_SAVED_FILE": str(tmp_path / "saved"),
        }
        task = ["sh", paths.PACKAGE / "node/task.sh", *options, "--", *command]
        with (
            open(tmp_path / "out", "w") as out,
            subprocess.Popen(task, env=env, cwd=tmp_path, stdout=out) as process,
        ):
            until(lambda: all((tmp_path / f"ready{name}").exists() for name in ready))
            (tmp_path / "stop").touch()
            process.wait(100)
        return (tmp_path / "out").read_text().splitlines(), (tmp_path / "saved").exists()

    return stopped


@pytest.mark.parametrize(
    "command",
    [
        ("bash", "-c", "python asks.py 75 0 | tee log"),
        ("bash", "-c", "python asks.py leave 0; echo later"),
        ("sh", "-c", "python asks.py 75 0 || true; echo later"),
        ("bash", "-c", "(python asks.py 75 0; echo later) 2>&1 | cat; echo later"),
        ("bash", "-c", "trap : TERM; for fold in 1 2; do timeout 99 python asks.py 75 0; done"),
        ("python", "-c", DRIVER),
    ],
)
def test_nothing_runs_after_a_program_that_has_saved(stopped, command):
    assert stopped(*command) == (["saved 0"], True)


@pytest.mark.parametrize("status", [0, 3])
def test_after_any_other_status_the_shell_goes_on(stopped, status):
    printed = stopped("bash", "-c", f"python asks.py {status} 0; echo later $?")
    assert printed == (["saved 0", f"later {status}"], False)


def test_a_trap_on_exit_still_runs(stopped):
    script = "trap 'echo tidied' EXIT; python asks.py 75 0; echo later"
    assert stopped("bash", "-c", script) == (["saved 0", "tidied"], True)


def test_each_of_several_trainings_may_save(stopped):
    script = "python asks.py 75 0 & python asks.py 75 1 & wait; echo later"
    assert stopped("bash", "-c", script, ready="01") == (["saved 0", "saved 1"], True)


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("exec python own.py 0", ["saved"]),
        ("python own.py 0 | tee log; echo later", ["saved"]),
        ("python own.py 1; echo later", ["saved"]),
        ("python own.py no-handler; echo later", []),
        ("trap 'echo saved; exit' USR1; touch ready0; while sleep 0.1; do :; done", ["saved"]),
    ],
)
def test_a_program_with_its_own_checkpoints_gets_its_signal(stopped, script, printed):
    assert stopped("bash", "-c", script, options=["--requeue-signal", "USR1"]) == (printed, True)


def test_one_that_saves_and_goes_on_is_ended_within_the_margin(stopped):
    command = ["bash", "-c", "python own.py goes-on; echo later"]
    assert stopped(*command, options=["--requeue-signal", "USR1"], margin=4) == (["saved"], True)
