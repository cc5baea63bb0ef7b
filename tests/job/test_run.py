"""`tfcontainer run`, with real Apptainer."""

import json
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.commands import TFCONTAINER, run, tfcontainer
from tfcontainer.host.errors import UsageError
from tfcontainer.launch.plan import Options, plan


def test_output_input_and_status_are_the_commands(toy_image, scratch):
    command = ["sh", "-c", "cat; exit 7"]
    result = tfcontainer("run", toy_image, "--", *command, input="mine", cwd=scratch, status=7)
    assert result.stdout == "mine"
    assert "OK:" in result.stderr


def test_without_a_gpu_the_command_never_starts(gpu_image, scratch):
    env = {"CUDA_VISIBLE_DEVICES": ""}
    result = tfcontainer("run", gpu_image, "--", "touch", "ran", cwd=scratch, env=env, status=1)
    assert "FAILED" in result.stderr
    assert result.stderr.endswith("pass --check off.\n")
    assert not (scratch / "ran").exists()


def test_a_full_check_stops_what_a_quick_one_lets_through(gpu_image, driver, scratch):
    command = [*driver.node, *TFCONTAINER, "run", gpu_image]
    assert run(*command, "--", "echo", "ran", cwd=scratch).stdout == "ran\n"
    assert run(*command, "--check=full", "--", "echo", "ran", cwd=scratch, status=1).stdout == ""


@pytest.mark.parametrize(
    "name", ["a b ż", "lr=10^-3", "space ", 'a,b:c"d', "$(touch owned)`touch owned`'\\"]
)
def test_odd_folders_are_bound_and_stay_text(toy_image, scratch, name):
    folder = scratch / name
    folder.mkdir()
    result = tfcontainer("run", toy_image, "--", "sh", "-c", "touch here; pwd", cwd=folder)
    assert result.stdout == f"{folder}\n"
    assert [path.name for path in folder.iterdir()] == ["here"]


@pytest.mark.parametrize(("name", "bound"), [("a b", True), ("a,b", True), ("absent", False)])
def test_temporary_files_can_always_be_made(toy_image, scratch, tmp_path, name, bound):
    if name != "absent":
        (scratch / name).mkdir()
    env = {"TMPDIR": f"{scratch}/{name}"}
    result = tfcontainer(
        "run", f"-B{tmp_path}:/tmp", toy_image, "--", "mktemp", cwd=tmp_path, env=env
    )
    assert result.stdout.startswith(env["TMPDIR"] if bound else "/tmp/")


@pytest.mark.parametrize("name", ["lr=10^-3", "space "])
def test_odd_paths_are_bound_elsewhere(toy_image, scratch, name):
    (scratch / name).mkdir()
    (scratch / name / "data").write_text("read")
    command = [f"--bind={scratch}/{name}:/mnt/{name}", toy_image, "--", "cat", f"/mnt/{name}/data"]
    assert tfcontainer("run", "--check=off", *command, cwd=scratch).stdout == "read"


def test_a_read_only_bind(toy_image, scratch, tmp_path):
    (scratch / "data").write_text("read")
    command = ["sh", "-c", "cat /mnt/data; touch /mnt/new"]
    result = tfcontainer(
        "run", f"-B{scratch}:/mnt:ro", toy_image, "--", *command, cwd=tmp_path, status=1
    )
    assert result.stdout == "read"
    assert "Read-only" in result.stderr


def test_variables_arrive_as_typed_and_keep_the_gpu_working(gpu_image, driver, scratch):
    given = {"A": "$HOME,B=`id` \"'\n", "XLA_FLAGS": "--a=1", "LD_LIBRARY_PATH": "/mine"}
    options = [f"--env={name}={value}" for name, value in given.items()]
    command = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    result = run(
        *driver.node, *TFCONTAINER, "run", *options, gpu_image, "--", *command, cwd=scratch
    )
    env = json.loads(result.stdout)
    assert env["A"] == given["A"]
    assert env["XLA_FLAGS"] == "--a=1 --xla_gpu_cuda_data_dir=/opt/tf/cuda"
    assert env["LD_LIBRARY_PATH"] == "/mine:/.singularity.d/libs"


def test_each_of_bashs_variables_arrives_or_is_refused(toy_image, scratch):
    names = set(run("env", "-i", "bash", "--norc", "-ic", "compgen -v").stdout.split())
    names |= {"FUNCNAME", "OLDPWD", "PROMPT_COMMAND", "PS3", "REPLY"}
    accepted = []
    for name in sorted(names - {"PATH"}):
        with suppress(UsageError):
            plan(Options(image=toy_image, command=["true"], env=[f"{name}=7"]))
            accepted.append(name)
    assert "REPLY" in accepted
    options = [f"--env={name}=7" for name in accepted]
    command = ["run", "--check=off", *options, toy_image, "--", "printenv", *accepted]
    printed = tfcontainer(*command, cwd=scratch, status=None).stdout
    assert printed.splitlines() == ["7"] * len(accepted)


def test_thousands_of_paths_as_arguments(toy_image, scratch):
    paths = [f"{scratch}/samples/a-long-name-{number}.tif" for number in range(5000)]
    command = ["--check=off", toy_image, "--", "printf", "%s\\n", *paths]
    assert tfcontainer("run", *command, cwd=scratch).stdout.splitlines() == paths


def test_a_signal_reaches_the_command(toy_image, scratch):
    script = "trap 'exit 33' TERM; echo ready; for _ in {1..300}; do sleep 0.1; done"
    command = [*TFCONTAINER, "run", toy_image, "--", "bash", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=scratch) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 33
