"""Drivers, memory and endings that are easy to misread."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import tfcontainer, until
from tests.watch.runs import CLOSED, SILENT, made_up
from tests.watch.test_watcher import (
    ON_THE_CPU,
    PRELUDE,
    WATCH,
    causes,
    gpu,
    logged,
    place,
    python,
    recorded,
)
from tfcontainer.diagnosis.recording import GpuSample
from tfcontainer.diagnosis.usage import Use, of_run, use_of
from tfcontainer.node.watch.gpus import LOST, Device, UnmeasurableError, visible

__all__ = ["gpu", "place"]  # fixtures

NEVER_USED = [("error", "gpu-never-used")]
SECOND_INSTANCE = {"SIM_MIG": "1", "SIM_INSTANCES": "2", "CUDA_VISIBLE_DEVICES": "MIG-66666666"}


def test_a_slow_nvml_that_reads_high_does_not_hide_a_run_on_the_cpu(gpu):
    env = {"SIM_NVML_START_MS": "2500", "SIM_NVML_IDLE": "1"}
    status, log = logged(python(PRELUDE + "be_sampled()" + ON_THE_CPU), "--strict", env=env)
    assert causes(log) == NEVER_USED
    assert status == 1


def test_a_gpu_that_works_with_no_context_in_sight_is_not_called_unused():
    """In a container NVML may list no process, and a slow one misses the rise in memory."""
    run = made_up((600, CLOSED))
    run.samples = [sample._replace(gpus=(GpuSample(90, 39000, False),)) for sample in run.samples]
    assert use_of(run, 0) is Use.UNKNOWN


@pytest.mark.parametrize("unknown", ["", "shared"])
def test_where_nvml_cannot_tell_keras_on_the_cpu_is_still_found(unknown):
    run = made_up((60, SILENT), unknown=unknown, tensorflow_gpus=[1, 0], trained_on_cpu=True)
    (found,) = of_run(run)
    assert "Keras trained on the CPU.\n  TensorFlow found 1 GPU(s), and the" in str(found)


def test_a_mig_instance_that_is_never_opened(gpu):
    neighbour = "use(100, 90)"
    _, log = logged(python(PRELUDE + neighbour + ON_THE_CPU), "--gpus=1", env=SECOND_INSTANCE)
    assert causes(log) == NEVER_USED


def test_a_mig_instance_that_is_opened_raises_no_alarm(gpu):
    program = PRELUDE + "be_sampled(); use(101, 0)\nwhile 'does not measure' not in stored(): "
    _, log = logged(python(program + "time.sleep(0.05)" + ON_THE_CPU), env=SECOND_INSTANCE)
    assert causes(log) == []
    assert use_of(recorded(), 0) is Use.UNKNOWN


@pytest.mark.parametrize(("lost", "own"), [(0, 1), (1, 0)])
def test_sampling_goes_on_beside_a_neighbours_lost_gpu(gpu, lost, own):
    env = {"SIM_GPUS": "2", "SIM_LOST": str(lost), "CUDA_VISIBLE_DEVICES": str(own)}
    logged(python(PRELUDE + f"use({own}, 90); be_sampled()"), "--gpus=1", env=env)
    assert use_of(recorded(), 0) is Use.USED


def test_a_number_past_a_lost_gpu_is_not_guessed():
    devices = [LOST, Device("GPU-a", "A100"), Device("GPU-b", "A100")]
    assert visible(devices, {"CUDA_VISIBLE_DEVICES": "GPU-b"}) == devices[2:]
    with pytest.raises(UnmeasurableError):
        visible(devices, {"CUDA_VISIBLE_DEVICES": "1"})


FILLS = """
import mmap, sys
with open(sys.argv[1] + "/data", "w+b") as file:
    for _ in range(200): file.write(b"x" * (1 << 20))
    file.flush()
    if sys.argv[2] == "mapped":
        mapped = mmap.mmap(file.fileno(), 0); mapped[::4096]
"""


@pytest.mark.parametrize("way", ["written", "mapped"])
def test_a_file_in_shared_memory_counts_once(way):
    """The test has a /dev/shm of its own, since a container's may be too small."""
    mount = 'mount -t tmpfs none /dev/shm && exec "$@"'
    command = [*WATCH, "--batch", "--gpus=0", "--", *python(FILLS), "/dev/shm", way]
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    subprocess.run([*alone, *command], check=True, capture_output=True)
    assert 200 <= recorded().peak_memory < 300


HANDLES_TERM = """
import signal, sys
def save(*_):
    print("Epoch 9: loss 0.25"); print("Training finished"); sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("ready"); signal.pause()
"""
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
)


def told_to_end(*options, slurm_says=""):
    with open("log", "a") as log:
        command = [*WATCH, "--batch", "--gpus=0", *options, "--", *python(HANDLES_TERM)]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            until(lambda: "ready" in Path("log").read_text())
            print(slurm_says, end="", file=log, flush=True)
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    return Path("log").read_text()


def test_a_program_that_handles_the_time_limits_signal_has_not_finished():
    log = told_to_end(slurm_says=TIME_LIMIT)
    assert "without error" not in log
    assert causes(log) == [("error", "slurm-time-limit")]
    assert tfcontainer("explain", "log", status=1).stdout.startswith("The run was killed.")


def test_where_the_log_does_not_say_the_clock_shows_the_limit():
    (found,) = of_run(made_up((600, 90), told_to_end=599, start={"time_left": 590}))
    assert found.cause == "slurm-time-limit"


def test_a_signal_that_the_job_asked_for_in_good_time_is_no_error():
    assert causes(told_to_end("--time-limit=3600")) == []
