"""`explain` on ends that other programs report, and on what may follow an end in a log."""

import pytest

from tests.node.test_corpus import job, summary
from tests.node.test_explain import EPOCHS, LIBRARY_FRAME, OOM, errors, explain, outcome, traceback
from tests.node.test_explain_runs import CRASH, DEVICE, OPENING, RESULTS, frame
from tests.support.commands import need
from tfcontainer.diagnosis.logs.scan import TAIL

GREETING = "2026-01-01 10:00:00.1: I platform/cpu_feature_guard.cc:210] This binary uses AVX2"
KERAS = ["Epoch 1/2", "9/9 - 3s - 20ms/step - loss: 0.5"]


def logged(*minutes):
    return [f"2026-01-01 10:{minute:02}:00,5 - INFO - saved" for minute in minutes]


@pytest.mark.parametrize(
    ("after", "is_another_run"),
    [
        ([GREETING], False),
        ([GREETING, *OPENING], True),
        (["nohup: ignoring input"], True),
        (RESULTS, False),
        (logged(1, 20), False),
        (logged(1, 2), False),
        (["Began at 10:01:00", "Ended at 10:20:00"], False),
        ([f"'out/{n}.png' -> '/home/ada/out/{n}.png'" for n in range(900)], False),
        (["W bfc_allocator.cc:1099] a chunk is in use at this place"] * 900, False),
        (["100%|####| 14/14 [05:00<00:00, 20.0s/it]"], False),
        ([GREETING, "srun: error: n1: task 0: Exited with exit code 1"], False),
    ],
)
def test_what_follows_a_crash_shows_whether_another_run_did(after, is_another_run):
    assert errors(*OPENING, *CRASH, *after) == ([] if is_another_run else ["program-error"])


def test_an_interrupted_run_is_not_blamed_on_the_one_before():
    assert errors(*OPENING, *CRASH, *OPENING, *traceback("KeyboardInterrupt")) == ["job-cancelled"]


LOSSES = "for n in range({}): print('step', n, 'loss: 0.5')\n"


def test_a_modules_whole_output_can_follow_its_traceback(tmp_path):
    """As on Lustre, where Python's buffer takes the file's block size."""
    buffer = "import sys; sys.stdout = open(1, 'w', buffering=1 << 22)\n"
    (tmp_path / "a.py").write_text(buffer + LOSSES.format(2000) + "1 / 0")
    log = job(tmp_path, "python -m a")
    assert log.startswith(b"Traceback")
    assert summary(log) == "failed program-error"


@pytest.mark.parametrize("mistake", ["x x", "import absent"])
def test_a_program_that_never_started_fails_its_script(tmp_path, mistake):
    (tmp_path / "a.py").write_text(mistake)
    (tmp_path / "b.py").write_text(LOSSES.format(2))
    assert summary(job(tmp_path, "python a.py; python b.py")).startswith("failed p")
    assert summary(job(tmp_path, "python a.py; echo Done")).startswith("failed")


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("python warns.py", "unknown"),
        ("echo Read 9 images; echo Wrote 9 masks; echo Mean overlap 0.8", "unknown"),
        ("echo Job ID: 7; echo Cores: 4; echo Memory used: 1 MB", "failed environment-not-found"),
        ("python -c 'import tensorflow'", "failed environment-not-found"),
    ],
)
def test_a_failed_activation_is_no_error_if_a_program_then_ran(tmp_path, rest, expected):
    (tmp_path / "warns.py").write_text("import warnings; warnings.warn('old')")
    assert summary(job(tmp_path, f"source venv/bin/activate\n{rest}")) == expected


def test_tidying_up_that_fails_is_not_the_jobs_failure(tmp_path):
    assert summary(job(tmp_path, "mkdir .; rm old.ckpt")) == "unknown"
    assert summary(job(tmp_path, "mkdir .")) == "unknown"


@pytest.mark.parametrize(
    ("program", "script", "expected"),
    [
        ("*(int *)0 = 1;", "gdb -batch -ex run -ex bt ./a.out", "failed program-crashed"),
        ("assert(0);", "exec ./a.out", "failed program-crashed"),
        ("return 3;", "make -f <(echo 'all: ; ./a.out'); echo Done", "failed program-exited"),
        ("return 0;", "gdb -batch -ex run ./a.out", "unknown"),
    ],
)
def test_a_compiled_program(tmp_path, program, script, expected):
    for tool in ("gcc", "gdb", "make"):
        need(tool, install="gcc libc6-dev gdb make")
    (tmp_path / "a.c").write_text(f"#include <assert.h>\nint main(void) {{ {program} }}")
    log = job(tmp_path, f"ulimit -c 0; gcc a.c\n{script}")
    assert summary(log) == expected, log


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('Thread 9 "python" received signal SIGILL, Illegal instruction.', "cpu-no-avx"),
        ("zsh: killed     python a.py", "slurm-oom-kill"),
        ("api.py:826] failed (exitcode: -11) local_rank: 0", "program-crashed"),
        ('Exception in thread "main" java.lang.IllegalStateException: no', "program-error"),
        ("Execution halted", "program-error"),
        ("Exiting because a job execution failed. Look above", "program-exited"),
        ("OMP: Error #13: a check went wrong", "unknown"),
    ],
)
def test_other_programs_ends(line, cause):
    assert errors("loading", line, "a", "b", "c") == [cause]


def nextflow(*output):
    return [
        "ERROR ~ Error executing process > 'fit (1)'",
        "Caused by:",
        "  Process `fit (1)` terminated with an error exit status (1)",
        "Command error:",
        *(f"  {line}" for line in output),
        "Work dir:",
        "  /w/ab/12",
    ]


def test_what_nextflow_quotes_of_a_failed_task_is_its_reason_and_no_new_run():
    assert errors(*nextflow(GREETING, DEVICE, *KERAS)) == ["program-exited"]
    assert errors(*nextflow(DEVICE, *KERAS, OOM)) == ["gpu-out-of-memory"]


def test_a_task_that_nextflow_tries_again_is_no_end():
    note = (
        "NOTE: Process `fit` terminated with an error exit status (1) -- Execution is retried (1)"
    )
    assert errors(note) == []


def lsf(end, *output):
    return ["Sender: LSF System <lsf@n1>", end, "The output (if any) follows:", *output]


OUTPUT = [GREETING, DEVICE, *KERAS]
MEMORY_LIMIT = "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."


@pytest.mark.parametrize(
    ("log", "ended", "causes"),
    [
        (lsf("Exited with exit code 2.", *OUTPUT), "failed", "program-exited"),
        (lsf("Exited with exit code 1.", *OUTPUT, *CRASH), "failed", "program-error"),
        (lsf(MEMORY_LIMIT, *OUTPUT), "killed", "slurm-oom-kill"),
        (lsf(MEMORY_LIMIT, *["x" * 999] * (TAIL // 900), *OUTPUT), "killed", "slurm-oom-kill"),
        (lsf("Successfully completed.", *OUTPUT), "finished", ""),
        (lsf(MEMORY_LIMIT, *CRASH) + lsf("Successfully completed.", "a"), "finished", ""),
    ],
)
def test_lsfs_summary_tells_the_end_of_the_output_below_it(log, ended, causes):
    assert (outcome(*log), errors(*log)) == (ended, causes.split())


@pytest.mark.parametrize("margin", ["I0101 10:00:0{}.5 77 launch.py:22] ", "tracker: ERROR "])
def test_a_traceback_is_read_through_a_loggers_margin(margin):
    lines = traceback("ValueError: shapes", LIBRARY_FRAME)
    log = [margin.format(n) + line for n, line in enumerate(lines)]
    assert errors(*EPOCHS, *log) == ["program-error"]


@pytest.mark.parametrize(
    ("last_frame", "cause"),
    [
        ("File ~/env/lib/python3.11/site-packages/b/__init__.py:3", "package-version-mismatch"),
        ("/env/lib/python3.7/site-packages/b/c.py in <module>", "package-version-mismatch"),
        ("File ~/env/lib/python3.11/site-packages/b/c.py:3, in fit(x)", "program-error"),
    ],
)
def test_a_notebooks_traceback_has_frames_too(last_frame, cause):
    heading = "TypeError      Traceback (most recent call last)"
    log = [heading, "Cell In[1], line 2", "----> 2 go()", last_frame, "  3 x()", "TypeError: no"]
    assert errors(*log) == [cause]


def test_a_name_that_one_package_misses_in_another_is_a_mismatch():
    missing = "AttributeError: module 'b' has no attribute 'old'"
    assert errors(*traceback(missing, frame("a/c.py", "f"))) == ["package-version-mismatch"]
    assert errors(*traceback(missing)) == ["program-error"]


def test_cuinits_code_says_nothing_on_a_machine_with_no_driver():
    unknown = "E cuda_driver.cc:318] failed call to cuInit: CUDA_ERROR_UNKNOWN"
    absent = "I cuda_diagnostics.cc:156] kernel driver does not appear to be running on this host"
    assert errors(unknown, *EPOCHS)[0] == "nvidia-uvm-not-loaded"
    assert errors(unknown, absent, *EPOCHS) == []
    assert errors("SLURM_JOB_GPUS=0", unknown, absent, *EPOCHS)[0] == "no-gpu-on-node"


LOADING = [frame("keras/saving.py", "load_model"), frame("keras/utils.py", "deserialize_object")]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (traceback("TypeError: an odd argument", *LOADING), "saved-model-mismatch"),
        (traceback("ValueError: Unknown layer: 'Mine'.", *LOADING), "program-error"),
        (traceback("OSError: no signature", LOADING[0]), "program-error"),
        (
            traceback("ValueError: a bad op", frame("tensorflow/a.py", "load_op_library")),
            "package-version-mismatch",
        ),
    ],
)
def test_what_fails_to_load_may_be_for_another_version(log, cause):
    assert errors(*log)[0] == cause


def test_threads_that_fail_together_after_the_end_are_no_failure():
    thread = '  File "/usr/lib/python3.11/threading.py", line 9, in _bootstrap_inner'
    both = [line for line in (CRASH[0], thread, "OSError: closed") for _ in range(2)]
    assert errors("End of training.", *both) == []
    assert errors("loading", *both) == ["program-error"]


def test_last_words_that_the_run_outlived_before_are_no_end():
    notice = "Unable to draw the plot"
    assert errors(*KERAS, notice) == ["unknown"]
    assert errors(notice, *KERAS, notice) == []
    assert errors(notice, DEVICE, *KERAS, notice) == ["unknown"]


REFUSED = "TypeError: fit() got an unexpected keyword argument 'workers'"
NVLINK = "XlaRuntimeError: INTERNAL: nvlink exited with non-zero error code 256, output: "
NOT_DEFINED = "symbol f, version V_2 not defined in file {} with link time reference"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ([REFUSED], "package-version-mismatch"),
        (traceback(REFUSED, frame("a/b.py", "f")), "package-version-mismatch"),
        (["AttributeError: module 'scipy' has no attribute 'old'"], "package-version-mismatch"),
        (traceback("RuntimeError: cuDNN error: CUDNN_STATUS_BAD_PARAM"), "unknown"),
        (traceback("RuntimeError: found two devices, cuda:0 and cpu"), "program-error"),
        (traceback(NVLINK, LIBRARY_FRAME), "ptxas-too-old"),
        (["ImportError: a.so: " + NOT_DEFINED.format("libcublas.so.11")], "cuda-library-missing"),
        (["a: relocation error: " + NOT_DEFINED.format("libc.so.6")], "system-library-too-old"),
        (["WARNING: a/1 cannot be loaded due to a conflict.", "HINT: x"], "module-load-failed"),
        (["sbatch: error: CPU count per node can not be satisfied"], "wrong-partition"),
        (["loading", "The worker exited with status 3"], "unknown"),
    ],
)
def test_who_is_blamed(log, cause):
    assert errors(*log)[0] == cause


def test_a_status_of_zero_is_no_failure():
    assert errors("loading", "The worker exited with status 0") == []


def test_a_cause_that_is_read_from_the_frames_quotes_the_programs_own():
    first = explain(*traceback(REFUSED, frame("a/b.py", "f")))[0]
    assert "train.py" in first.evidence[0]


def test_old_keras_on_h5py_3_is_given_the_pin():
    message = "AttributeError: 'str' object has no attribute 'decode'"
    assert "h5py<3" in explain(*traceback(message, LOADING[0]))[0].fix


def test_a_gpu_that_is_listed_for_xla_alone_lacks_its_libraries():
    listed = "[PhysicalDevice(name='/physical_device:{}:0')]"
    assert errors(listed.format("XLA_GPU"), *KERAS)[0] == "cuda-library-missing"
    assert errors(listed.format("XLA_GPU"), listed.format("GPU"), *KERAS) == []


@pytest.mark.parametrize("speaker", ["slurmstepd:", "[2026-01-01T10:00:00.229]"])
def test_a_run_can_follow_a_kill_in_either_of_slurms_forms(speaker):
    kill = f"{speaker} error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 ***"
    assert errors(*OPENING, kill) == ["job-cancelled"]
    assert errors(*OPENING, kill, *OPENING) == []


def test_a_task_that_srun_kills_after_another_has_failed_is_not_out_of_memory():
    first = "srun: error: node2: task 1: "
    rest = [
        "slurmstepd-node1: error: *** STEP 54.1 ON node1 CANCELLED AT 2027-01-02T18:28:06 ***",
        "srun: error: node1: task 0: Killed",
    ]
    assert errors(f"{first}Exited with exit code 42", *rest) == ["program-exited"]
    assert errors(f"{first}Killed", *rest) == ["slurm-oom-kill"]
