"""`explain` puts what is certain first, and gives one fix that fits where the job ran."""

from pathlib import Path

import pytest

from tests.node.test_corpus import job, summary
from tests.node.test_diagnosis import quadro
from tests.node.test_explain import EPOCHS, NO_DEVICE, TIME_LIMIT, errors, explain, outcome
from tests.node.test_explain import traceback as raised
from tests.node.test_explain_runs import CRASH, DEVICE, frame
from tfcontainer.diagnosis.findings import error
from tfcontainer.diagnosis.logs import rank
from tfcontainer.diagnosis.logs.exceptions import Frame, Raised
from tfcontainer.diagnosis.logs.signatures.clues import Clue
from tfcontainer.history.explain import explain as explain_file
from tfcontainer.node.rules import diagnose

CASES = Path(__file__).with_name("cases")
IN_IMAGE = "loaded /opt/tf/lib/python3.12/site-packages/keras"
IN_VENV = "loaded /venv/lib/python3.12/site-packages/keras"
EXPECTED = {
    "quota-in-save": ("disk-quota", "Free some space"),
    "cublas-symbol-then-bug": ("program-error", "IndexError"),
    "keras3-file-on-keras2": ("saved-model-mismatch", "2.16 or later"),
    "bad-marshal": ("saved-model-mismatch", "another Python"),
    "op-not-registered": ("op-not-registered", "import tensorflow_text"),
    "horovod-not-built": ("extension-not-built", "HOROVOD_WITH_TENSORFLOW=1"),
    "horovod-stall": ("program-hung", "rank 3"),
    "horovod-stall-then-limit": ("program-hung slurm-time-limit", "rank 3"),
    "gcs-stuck": ("no-internet slurm-time-limit", "login node"),
    "mpi-init": ("mpi-start-failed", "--mpi=pmix"),
    "other-pythons-packages": ("pythonpath-leak", "unset PYTHONPATH"),
    "mig-uuid": ("gpu-id-not-a-number", "Use 0"),
    "nvcc-missing": ("command-not-found", "cuda-nvcc"),
    "contained-home-full": ("disk-quota", "KERAS_HOME"),
    "oom-after-cpu-fallback": ("slurm-oom-kill cuda-library-missing", "--mem"),
    "gpu-nearly-full": ("gpu-memory-taken", "212 MB of a 40 GB GPU"),
    "split-command": ("command-split", "line 9 of the script"),
    "leftover-kernel": ("package-version-mismatch", "afresh"),
    "unknown-constraint": ("wrong-partition", "--constraint one of the features"),
}


def case(name):
    return (CASES / f"{name}.log").read_text().splitlines()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_case_gives_its_cause_and_its_fix(name):
    causes, words = EXPECTED[name]
    assert errors(*case(name)) == causes.split()
    assert words in str(explain(*case(name))[0])


def test_a_symbol_that_cudnn_does_without_is_no_error():
    assert errors(*case("cublas-symbol-healthy")) == []


def test_a_stall_that_progress_follows_is_a_warning():
    (found,) = explain(*case("horovod-stall"), *EPOCHS)
    assert (found.severity, found.cause) == ("warning", "program-hung")


def test_nv_is_advised_only_where_a_container_shows():
    log = case("oom-after-cpu-fallback")
    assert "--nv" not in "".join(map(str, explain(*log)))
    assert "--nv" in "".join(map(str, explain("+ apptainer exec a.sif", *log)))


def test_a_gpu_with_all_its_memory_is_not_called_taken():
    log = [line.replace("212 MB", "38000 MB") for line in case("gpu-nearly-full")]
    assert errors(*log) == ["cudnn-version-mismatch"]


def no_attribute(module, name):
    return f"AttributeError: module '{module}' has no attribute '{name}'"


def no_module(name):
    return f"ModuleNotFoundError: No module named '{name}'"


@pytest.mark.parametrize(
    ("message", "cause", "command"),
    [
        (no_attribute("tensorflow._api.v2.compat.v1", "estimator"), "api-removed", "--stack 2.15"),
        ("AttributeError: 'Variable' object has no attribute 'ref'", "api-removed", "--stack 2.15"),
        (no_attribute("tensorflow._api.v2.train", "AdamOptimizer"), "api-removed", "--tf1-compat"),
        (no_module("tensorflow.contrib"), "api-removed", "--stack 1.15"),
        (no_module("keras.engine"), "api-removed", "--stack 2.12"),
        (no_attribute("numpy", "int"), "api-removed", "--stack 2.15 --with 'numpy<1.24'"),
        (
            "AttributeError: 'Sequential' object has no attribute 'predict_classes'",
            "api-removed",
            "--stack 2.5",
        ),
        (no_attribute("tensorflow.data", "AUTOTUNE"), "package-version-mismatch", "--stack 2.4"),
        (no_module("yaml"), "package-missing", "--with pyyaml"),
        (no_module("medio"), "package-missing", "--with PACKAGE"),
    ],
)
def test_the_fix_names_what_has_the_missing_name(message, cause, command):
    assert errors(IN_IMAGE, *raised(message)) == [cause]
    (fix,) = (found.fix for found in explain(IN_IMAGE, *raised(message)))
    assert f"tfcontainer build {command}" in fix
    assert "pip install" not in fix


def test_outside_an_image_the_fix_is_pips():
    assert explain(IN_VENV, *raised(no_module("cv2")))[0].fix.endswith("pip install opencv-python")


def test_a_name_that_tensorflow_itself_misses_is_not_the_codes_fault():
    log = raised(no_attribute("numpy", "object"), frame("tensorflow/dtypes.py"))
    assert errors(*log) == ["numpy-abi-mismatch"]


def test_the_projects_own_package_is_put_on_the_path(tmp_path):
    (tmp_path / "leaves").mkdir()
    (tmp_path / "leaves/train.py").write_text("import leaves.data")
    (found,) = explain(job(tmp_path, "python leaves/train.py").decode())
    assert found.fix.endswith(f"export PYTHONPATH={tmp_path}")
    assert (
        job(tmp_path, f"touch leaves/data.py; {found.fix.split(': ')[1]}; python leaves/train.py")
        == b""
    )


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [("", "Add to the job's command: --data"), ("--data d --lr 1", "command: --lr 1")],
)
def test_a_usage_error_names_the_argument(tmp_path, arguments, fix):
    parser = "import argparse\np = argparse.ArgumentParser()\n"
    (tmp_path / "a.py").write_text(
        f"{parser}p.add_argument('--data', required=True)\np.parse_args()"
    )
    assert explain(job(tmp_path, f"python a.py {arguments}").decode())[0].fix.endswith(fix)


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_real_split_command(tmp_path, shell):
    (tmp_path / "a.sh").write_text("true \\ \n  --epochs=20\n")
    assert summary(job(tmp_path, f"{shell} a.sh")) == "failed command-split"


def test_a_carriage_return_in_a_files_name_is_the_scripts_fault(tmp_path):
    assert summary(job(tmp_path, "python a.py\r")) == "failed crlf-script"


def test_a_missing_file_is_one_certain_error():
    (found,) = explain(*raised("FileNotFoundError: [Errno 2] No such file or directory: '/d/a'"))
    assert found.summary == found.cause.summary


NAN = ["Epoch 1/3", "9/9 - 3s - loss: 0.5", "Epoch 2/3", "9/9 - 3s - loss: nan"]
NAN += ["Epoch 3/3", "9/9 - 3s - loss: nan"]


def test_a_loss_that_stays_nan_is_an_error_with_its_epoch():
    assert errors(*NAN) == ["loss-nan"]
    assert "epoch 2" in explain(*NAN)[0].summary


@pytest.mark.parametrize(
    "log",
    [
        [*NAN, *EPOCHS],
        [*NAN[:5], "9/9 - 3s - loss: 0.4"],
        ["Epoch 1/1", "9/9 - 3s - loss: 0.5 - f1: nan - val_loss: nan"],
        [*EPOCHS, "3/3 - 1s - loss: nan"],
    ],
)
def test_other_nans_fail_nothing(log):
    assert errors(*log) == []


def test_a_program_that_handles_the_time_limits_signal_was_still_killed():
    log = [
        *EPOCHS[:3],
        TIME_LIMIT,
        EPOCHS[3],
        "watch| The program ended without error after 1 min.",
    ]
    assert errors(*log) == ["slurm-time-limit"]


def test_more_time_is_not_the_first_fix_for_a_job_with_no_gpu():
    first = explain(NO_DEVICE, "Epoch 1/9", TIME_LIMIT)[0]
    assert first.cause == "slurm-time-limit"
    assert first.fix.startswith("More time may not help")


def test_our_own_finding_quotes_the_program_and_has_one_fix():
    printed = error("program-error", "KeyError: 'lr'", fix="Mend it.")
    assert explain(IN_IMAGE, *CRASH, str(printed)) == [printed]


def test_a_script_that_goes_on_after_a_crash_has_failed():
    log = ["Preparing the data now", *CRASH, DEVICE, "Training the model now", *EPOCHS]
    assert outcome(*log) == "failed"
    assert "set -e" in str(explain(*log)[0])


def test_a_crash_in_nohups_file_is_an_earlier_runs(tmp_path):
    (tmp_path / "nohup.out").write_text("\n".join([*CRASH, DEVICE, *EPOCHS]))
    assert [f.severity for f in explain_file(str(tmp_path / "nohup.out")).findings] == ["warning"]


@pytest.mark.parametrize(
    "log", [EPOCHS[:2], ["Loading data done"], ["step 1", "Test accuracy: 0.5"] * 3]
)
def test_a_log_with_no_end_is_said_to_have_none(tmp_path, log):
    (tmp_path / "log").write_text("\n".join(log))
    assert str(explain_file(str(tmp_path / "log"))).endswith("does not show the end of the run.")


def test_a_recorded_exception_goes_through_the_rules_for_text():
    frames = [Frame("/w/train.py", 3, "<module>", "import yaml")]
    exception = Raised("ModuleNotFoundError", "No module named 'yaml'", frames)
    assert rank.of_exception(exception, [Clue.OUR_IMAGE]).fix.endswith("build --with pyyaml")


@pytest.mark.parametrize(("cuda", "is_noted"), [("10.1", True), ("10.2", False), ("12.5", False)])
def test_only_old_cuda_needs_a_permission_to_profile(cuda, is_noted):
    facts = quadro(host__profiling_is_restricted=True)
    facts.build.cuda = cuda
    assert ("cupti-no-permission" in [found.cause for found in diagnose(facts)]) is is_noted


def test_a_name_is_the_codes_though_tensorflows_wrapper_of_a_module_raises_for_it():
    wrapper = "tensorflow/python/util/module_wrapper.py"
    frames = frame(wrapper, "__getattr__"), frame(wrapper, "_getattr")
    message = no_attribute("tensorflow._api.v2.compat.v1", "estimator")
    assert errors(*raised(message, *frames)) == ["api-removed"]
