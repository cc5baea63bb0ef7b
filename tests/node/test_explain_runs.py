"""`explain` on logs of several runs, on last lines in any words, and on jobs that need no GPU."""

import pytest

from tests.node.test_corpus import job, summary
from tests.node.test_explain import (
    EPOCHS,
    LIBRARY_FRAME,
    NO_DEVICE,
    NO_LIBRARIES,
    NOISE,
    OOM,
    PASSED,
    TIME_LIMIT,
    errors,
    explain,
    outcome,
    traceback,
)

PROGRAM = """\
import sys
for part in range(int(sys.argv[1])):
    print(f"Reading the settings of part {part}", flush=not part)
    print("Looking for the data now", flush=not part)
1 / int(sys.argv[2])
"""


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("python a.py 1 0; python a.py 1 1; echo Done", "finished"),
        ("python a.py 1 0; python a.py 1 0; python a.py 1 1", "unknown"),
        ("python a.py 1 1; python a.py 1 0", "failed program-error"),
        ("python a.py 1 0; python a.py 1 0", "failed program-error"),
        # With -m, the loop's buffered lines come after the traceback.
        ("python -m a 3 0", "failed program-error"),
        ("date; python a.py 0 0; date", "failed program-error"),
    ],
)
def test_only_the_last_run_of_a_log_is_its_ending(tmp_path, script, expected):
    (tmp_path / "a.py").write_text(PROGRAM)
    log = job(tmp_path, script)
    assert summary(log) == expected, log


DEVICE = "I gpu_device.cc:2022] Created device /job:localhost/replica:0/task:0/device:GPU:0"
CRASH = traceback("KeyError: 'lr'")
LOST_WORKER = traceback("tensorflow.errors_impl.UnavailableError: Socket closed", LIBRARY_FRAME)


@pytest.mark.parametrize(
    ("log", "ended", "causes"),
    [
        ([*CRASH, DEVICE], "failed", "program-error"),
        ([TIME_LIMIT, DEVICE], "unknown", ""),
        (
            [*traceback(f"Exception: {OOM}"), DEVICE, *CRASH],
            "failed",
            "program-error gpu-out-of-memory",
        ),
        # A slow worker is no new run.
        ([*CRASH, f"1: {DEVICE}"], "failed", "program-error"),
        ([*CRASH, DEVICE, TIME_LIMIT], "killed", "program-error slurm-time-limit"),
        ([*CRASH, DEVICE, *LOST_WORKER], "failed", "program-error worker-unreachable"),
        (
            [*CRASH, DEVICE, "srun: error: n1: task 0: Exited with exit code 1"],
            "failed",
            "program-error",
        ),
    ],
)
def test_tensorflow_taking_a_gpu_begins_a_run(log, ended, causes):
    assert (outcome(*log), errors(*log)) == (ended, causes.split())


def test_an_earlier_runs_failure_is_still_a_warning():
    assert [(f.severity, f.cause) for f in explain(*CRASH, "nohup: ignoring input")] == [
        ("warning", "program-error")
    ]


@pytest.mark.parametrize(
    ("line", "fails"),
    [
        ("The folder of masks does not exist", True),
        ("No checkpoint named best", True),
        ("rsync: read: Connection timed out", True),
        ("Error opening the index", True),
        ("E0000 00:00:1736383795.2  74 new_file.cc:12] Failed to map the buffer", True),
        ("E new_file.cc:12] This operation is slow", False),
        ("W new_file.cc:12] Failed to map the buffer", False),
        (NOISE, False),
        ("Failed to read the cache. Building it instead.", False),
        ("Error bars are in plot.png", False),
        ("Warning: the cache does not exist", False),
    ],
)
def test_a_last_line_that_tells_of_failure_is_an_error(line, fails):
    assert errors("loading", line) == (["unknown"] if fails else [])
    assert errors(line, *EPOCHS) == []


def test_a_last_line_is_heeded_though_an_earlier_run_failed_too():
    assert errors(*CRASH, "nohup: ignoring input", "The folder does not exist") == ["unknown"]


def frame(path, function="<module>"):
    return f'  File "/venv/lib/python3.11/site-packages/{path}", line 9, in {function}'


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (traceback("TypeError: anything", frame("a/b_pb2.py")), "protobuf-mismatch"),
        (
            traceback("TypeError: anything", frame("keras/a.py", "f"), frame("tf_keras/b.py", "g")),
            "keras3-mismatch",
        ),
        (traceback("TypeError: anything", frame("tf_keras/b.py", "g")), "program-error"),
    ],
)
def test_where_an_exception_was_raised_names_its_cause(log, cause):
    assert errors(*log) == [cause]


def test_a_library_that_is_loaded_by_its_path_is_a_missing_file(tmp_path):
    log = job(tmp_path, "python -c \"import ctypes; ctypes.CDLL('./ops.so')\"")
    assert summary(log) == "failed file-not-found"


HIDDEN = 'I cuda_diagnostics.cc:160] env: CUDA_VISIBLE_DEVICES="-1"'
CONVERTED = ["Wrote 90 records", "Done"]


@pytest.mark.parametrize(
    ("log", "ended", "severity"),
    [
        ([NO_DEVICE, *CONVERTED], "finished", "warning"),
        ([NO_DEVICE, HIDDEN, *EPOCHS], "finished", "warning"),
        ([NO_DEVICE, *EPOCHS], "finished-on-cpu", "warning"),
        ([NO_DEVICE, "Fitting the forest"], "unknown", "warning"),
        ([NO_DEVICE], "unknown", "error"),
        ([NO_DEVICE, "I cuda_diagnostics.cc:169] retrieving CUDA diagnostics"], "unknown", "error"),
        (["Could not find cuda drivers on your machine"], "unknown", "error"),
        (["SLURM_JOB_GPUS=0", NO_DEVICE], "unknown", "error"),
        ([NO_DEVICE, "Epoch 1/9", TIME_LIMIT], "killed", "error"),
        ([NO_LIBRARIES, *EPOCHS], "finished-on-cpu", "error"),
        ([NO_LIBRARIES, *CONVERTED], "finished-on-cpu", "error"),
        ([PASSED, NO_DEVICE, *CONVERTED], "finished-on-cpu", "error"),
        ([PASSED, NO_DEVICE, HIDDEN, *EPOCHS], "finished-on-cpu", "error"),
    ],
)
def test_no_gpu_is_a_warning_where_the_job_may_have_wanted_none(log, ended, severity):
    assert (outcome(*log), explain(*log)[0].severity) == (ended, severity)


def test_a_job_that_may_have_forgotten_its_gpu_is_told_first_that_it_ran_on_the_cpu():
    first = explain(NO_DEVICE, *EPOCHS)[0]
    assert str(first).startswith("warning: The program ran on the CPU.")
    assert first.cause == "no-gpu-requested"


@pytest.mark.parametrize(
    "sign",
    [
        "#SBATCH --gres=gpu:1",
        "CUDA_VISIBLE_DEVICES=0",
        "Resource List: ncpus=4,ngpus=1",
        "+ apptainer exec --nv a.sif python a.py",
        "GPU 0: NVIDIA A100 (UUID: GPU-1234)",
        "I cuda_diagnostics.cc:204] kernel reported version is: 550.54.15",
        "I cuda_diagnostics.cc:169] retrieving CUDA diagnostic information for host: gpu07",
    ],
)
def test_training_on_the_cpu_is_an_error_where_a_gpu_was_asked_for_or_present(sign):
    assert errors(sign, NO_DEVICE, *EPOCHS)[0] == "no-gpu-requested"


@pytest.mark.parametrize("script", ["sh -c '. ./absent; echo Done'", "sh absent.sh"])
def test_dash_stops_at_a_file_that_it_cannot_open(tmp_path, script):
    log = job(tmp_path, script)
    assert summary(log) == "failed file-not-found", log


@pytest.mark.parametrize(
    ("line", "ended", "cause"),
    [
        ("/spool/slurm_script: 3: .: Can't open settings", "failed", "file-not-found"),
        ("DataLossError (see above for traceback): a bad record", "failed", "file-damaged"),
        ("InternalError (see above for traceback): a launch went wrong", "failed", "unknown"),
        ("W op_kernel.cc:1192] Data loss: a bad record", "failed", "file-damaged"),
        ("parallel: This job failed:", "failed", "program-exited"),
        ("My trainer: error: argument --size: expected one argument", "failed", "program-error"),
        ("the worker received signal SIGTERM", "killed", "job-cancelled"),
        (
            "slurmstepd: error: *** JOB 7 STEPD TERMINATED ON n1 AT 2026-01-01T10:00:00 ***",
            "killed",
            "job-cancelled",
        ),
    ],
)
def test_a_plain_end_is_an_error(line, ended, cause):
    assert (outcome("loading", line), errors("loading", line)) == (ended, [cause])


OPENING = ["Reading the settings now", "Looking for the data"]
RESULTS = [f"The trial number {n} scored well enough to be kept" for n in range(200)]


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        ([*CRASH, *RESULTS], ["program-error"]),
        ([*CRASH, *RESULTS[:50]], ["program-error"]),
        ([*CRASH, *RESULTS, TIME_LIMIT], ["program-error", "slurm-time-limit"]),
        ([*OPENING * 4, *CRASH, *OPENING, *CRASH, *OPENING], []),
        ([*OPENING * 4, *CRASH, *OPENING], ["program-error"]),
    ],
)
def test_a_crash_is_an_earlier_runs_only_if_the_same_job_began_again(log, causes):
    assert errors(*log) == causes
