"""A CUDA module of the host's that the GPU image can see, under the real runtime and --nv."""

import json
from typing import NamedTuple

import pytest

from tests.node.test_explain import EPOCHS, explain
from tests.support.commands import run
from tests.support.toolkits import toolkit

FLAG = "--xla_gpu_cuda_data_dir="
OWN = "/opt/tf/cuda"
SHOW = 'printf "%s\\n" "$CUDA_HOME" "$XLA_FLAGS" "$(command -v ptxas)"'


class Started(NamedTuple):
    cuda_home: str
    xla_flags: str
    ptxas_on_path: str
    log: str


@pytest.fixture
def on_node(inside, gpu_image, driver, scratch):
    """Runs a command on a node with a GPU of that capability. The module is in /mnt."""

    def on_node(capability, *command, env, action="exec"):
        options, env = ["--nv", "--bind", f"{scratch}:/mnt"], {**env}
        env["APPTAINERENV_SIM_CAPABILITY"] = capability
        return inside(gpu_image, *command, action=action, options=options, driver=driver, env=env)

    return on_node


@pytest.fixture
def start(on_node):
    def start(capability, action="exec", **env):
        result = on_node(capability, "sh", "-c", SHOW, env=env, action=action)
        return Started(*result.stdout.splitlines(), log=result.stderr)

    return start


@pytest.mark.parametrize(
    ("version", "capabilities", "gpu", "reason"),
    [
        ("12.2.140", [80, 90], 90, "(12.2.140) can miscompile for Hopper"),
        ("11.7.99", [80], 80, "(11.7.99) is older than TensorFlow's CUDA"),
        ("13.0.88", [75, 80], 70, "(13.0.88) cannot compile for compute capability 7.0"),
        ("unreadable", [], 80, "does not run"),
    ],
)
def test_an_unsound_cuda_home_is_replaced(start, scratch, version, capabilities, gpu, reason):
    toolkit(scratch, version, capabilities)
    started = start(gpu, CUDA_HOME="/mnt")
    assert started.cuda_home == OWN
    assert started.xla_flags == FLAG + OWN
    assert f"note: /mnt/bin/ptxas {reason}" in started.log
    assert f"Using CUDA_HOME={OWN}" in started.log


@pytest.mark.parametrize(("version", "gpu"), [("12.2.140", 80), ("12.8.93", 90)])
def test_a_sound_cuda_home_is_followed(start, scratch, version, gpu):
    toolkit(scratch, version)
    started = start(gpu, CUDA_HOME="/mnt")
    assert started.cuda_home == "/mnt"
    assert started.xla_flags == FLAG + "/mnt"
    assert "note:" not in started.log


def test_an_unsound_data_folder_is_replaced_and_the_log_says_so_once(start, scratch):
    toolkit(scratch, "12.2.140")
    started = start(90, "run", CUDA_HOME="/mnt", XLA_FLAGS=f"{FLAG}/mnt --a=1")
    assert started.xla_flags == f"--a=1 {FLAG}{OWN}"
    assert started.log.count("can miscompile") == 1


def test_an_unsound_ptxas_on_path_is_hidden(start, scratch):
    toolkit(scratch, "12.2.140")
    started = start(90, "run", APPTAINERENV_PREPEND_PATH="/mnt/bin")
    assert started.ptxas_on_path == f"{OWN}/bin/ptxas"


def test_the_logs_note_is_no_finding(start, scratch):
    toolkit(scratch, "12.2.140")
    assert explain(*start(90, CUDA_HOME="/mnt").log.splitlines(), *EPOCHS) == []


def test_a_job_with_an_old_cuda_module_passes_its_check(on_node, scratch):
    toolkit(scratch, "11.7.99")
    result = on_node(80, "check", "--quick", "--json", env={"CUDA_HOME": "/mnt"})
    assert json.loads(result.stdout)["findings"] == []


def test_singularityce_judges_by_the_gpu_too(singularity, gpu_image, driver, scratch):
    toolkit(scratch, "12.2.140")
    command = [*driver.node, singularity, "exec", "--no-privs", "--nv", f"--bind={scratch}:/mnt"]
    env = {"CUDA_HOME": "/mnt", "SINGULARITYENV_SIM_CAPABILITY": 90}
    assert run(*command, gpu_image, "printenv", "CUDA_HOME", env=env).stdout == f"{OWN}\n"


def test_judging_leaves_the_programs_input_alone(inside, gpu_image, scratch):
    toolkit(scratch, "12.8.93")
    options, env = ["--bind", f"{scratch}:/mnt"], {"CUDA_HOME": "/mnt"}
    assert inside(gpu_image, "cat", options=options, env=env, input="rows").stdout == "rows"
