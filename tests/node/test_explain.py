import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docs import troubleshooting
from tests.support.commands import TFCONTAINER, tfcontainer
from tfcontainer.node.causes import CAUSES
from tfcontainer.node.logs.rank import rank
from tfcontainer.node.logs.scan import BLOCK, Scan
from tfcontainer.node.logs.signatures import SIGNATURES

NO_DEVICE = "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE"
OOM = "W op_kernel.cc:1830] OOM when allocating tensor with shape[64,1024]"
NOISE = "E cuda_dnn.cc:9261] Unable to register cuDNN factory: already registered"


def explain(*lines):
    scan = Scan()
    scan.read(["\n".join(lines).encode()])
    return rank(scan.hits)


def errors(*lines):
    return [finding.cause for finding in explain(*lines) if finding.severity == "error"]


def test_the_troubleshooting_page_is_in_step_with_the_causes():
    assert troubleshooting.PAGE.read_text() == troubleshooting.render(), "run ./inv docs"


def test_every_phrase_can_be_reached_and_names_known_causes():
    """A general phrase placed too early would take the lines of a more exact one."""
    for signature in SIGNATURES:
        assert set(signature.causes) <= set(CAUSES)
        for phrase in signature.phrases:
            scan = Scan()
            scan.read([phrase.replace("*", "x").encode()])
            assert list(scan.hits) == [signature], phrase


def test_the_root_cause_comes_before_its_consequences():
    assert errors(
        "Loaded runtime CuDNN library: 8.1.0 but source was compiled with: 8.6.0.",
        "Traceback (most recent call last):",
        *["DNN library initialization failed. Look at the errors above."] * 50,
        "srun: error: node1: task 0: Exited with exit code 1",
    ) == ["cudnn-version-mismatch"]


def test_a_message_that_does_not_settle_the_cause_says_so():
    findings = explain(NO_DEVICE)
    assert [f.cause for f in findings] == [
        "visible-devices-wrong",
        "no-gpu-requested",
        "no-gpu-on-node",
    ]
    assert all(
        f.summary.startswith("Not settled") and "SLURM_JOB_GPUS" in f.evidence[-1] for f in findings
    )


def test_a_second_message_tips_the_balance():
    absent = "kernel driver does not appear to be running on this host (login1)"
    assert errors(NO_DEVICE, absent)[0] == "no-gpu-on-node"


@pytest.mark.parametrize(
    "proof",
    [
        "Created device /job:localhost/replica:0/task:0/device:GPU:0 with 14000 MB memory",
        "OK: TensorFlow is installed. A quick CPU check computes nothing.",
    ],
)
def test_no_gpu_is_harmless_if_one_was_used_or_none_was_wanted(proof):
    assert [f.cause for f in explain("Could not find cuda drivers on your machine", proof)] == [
        "harmless"
    ]


def test_an_unknown_failure_is_not_called_fine():
    assert errors(NOISE, "Segmentation fault") == ["unknown"]


OWN_FRAME = '  File "/home/ada/train.py", line 7, in main'
LIBRARY_FRAME = '  File "/opt/tf/lib/python3.12/site-packages/keras/src/a.py", line 9, in fit'


def traceback(exception, *frames):
    frames = ['  File "/home/ada/train.py", line 20, in <module>', OWN_FRAME, *frames]
    body = [line for frame in frames for line in (frame, "    step()")]
    return ["Traceback (most recent call last):", *body, exception]


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        (traceback("ModuleNotFoundError: No module named 'matplotlib'"), "package-missing"),
        (traceback("ModuleNotFoundError: No module named 'tensorflow'"), "tensorflow-missing"),
        (["/opt/tf/bin/python: No module named black"], "package-missing"),
        (["WARNING: plots are off (No module named 'matplotlib')"], ""),
        (traceback("KeyError: 'lr'"), "program-error"),
        (traceback("AssertionError"), "program-error"),
        (['  File "/w/a.py", line 1', "    x x", "SyntaxError: invalid syntax"], "program-error"),
        ([OOM, *traceback("RuntimeError: the step failed")], "gpu-out-of-memory"),
        (traceback("ImportError: undefined symbol: f", LIBRARY_FRAME), "unknown"),
        (traceback("tensorflow.errors_impl.InternalError: ?", LIBRARY_FRAME), "unknown"),
        (['FATAL:   "python ok.py": executable file not found in $PATH'], "command-not-found"),
        (["FATAL:   stat /w/ok.py: no such file or directory"], "command-not-found"),
        (["tfcontainer-entrypoint: line 14: exec: ok.py: not found"], "command-not-found"),
        (["bash: line 1: conda: command not found", OOM], "gpu-out-of-memory command-not-found"),
    ],
)
def test_everyday_mistakes_are_not_sent_to_support(log, causes):
    assert errors(*log) == causes.split()


@pytest.mark.parametrize("label", ["", " 1: ", "[1,0]<stderr>:"])
@pytest.mark.parametrize("block", [7, BLOCK])
def test_an_exception_is_quoted_with_the_programs_own_last_frame(label, block):
    lines = [*traceback("OSError: handled"), *traceback("ValueError: shapes", LIBRARY_FRAME)]
    lines = [label + line for line in lines]
    lines.insert(-1, "0: Epoch: 2")  # another task's
    log, scan = "\n".join(lines).encode(), Scan()
    scan.read(log[at : at + block] for at in range(0, len(log), block))
    (finding,) = rank(scan.hits)
    assert finding.evidence == [
        f"line 10: {(label + OWN_FRAME).strip()}",
        f"line 15: {label.lstrip()}ValueError: shapes",
    ]


def test_a_missing_gpu_does_not_hide_an_exception():
    assert "program-error" in errors(NO_DEVICE, *traceback("KeyError: 'lr'"))


def test_credentials_are_not_quoted():
    (finding,) = explain("URL fetch failure on https://me:hunter2@host/w.h5?token=hunter2: None")
    assert "hunter2" not in str(finding)


@given(
    before=st.lists(
        st.sampled_from([b"step 1/9\r", b"\xff\xfe\x00", b"text\n", b"\r\n"]), max_size=9
    ),
    padding=st.sampled_from([0, 1, 5000, BLOCK - 30, 2 * BLOCK - 30]),
    prefix=st.sampled_from([b"", b"3: ", b"[1,0]<stderr>:", b"\x1b[1;31m"]),
    case=st.sampled_from([bytes, bytes.upper]),
    block=st.sampled_from([4099, BLOCK]),
)
def test_a_message_is_found_on_its_line_whatever_surrounds_it(before, padding, prefix, case, block):
    head = b"".join(before) + b"#" * padding + prefix
    log = head + case(OOM.encode()).replace(b" ", b" \x1b[0m") + b"\r\nlast"
    scan = Scan()
    assert (
        scan.read(log[at : at + block] for at in range(0, len(log), block)) == log.count(b"\n") + 1
    )
    (finding,) = rank(scan.hits)
    assert finding.cause == "gpu-out-of-memory"
    assert finding.evidence[0].startswith(f"line {head.count(10) + 1}: ")
    assert all(line.isprintable() and len(line) < 400 for line in finding.evidence)


def test_memory_does_not_grow_with_the_log():
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    command = [sys.executable, "-c", measure, *TFCONTAINER, "explain", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        bar = b"\x1b[1m12/900\x1b[0m \xff " + b"=" * 222 + b" loss: 0.51\r"
        for piece in (bar, b"x" * 256):  # the second makes one line
            for _ in range(120):
                process.stdin.write(piece * 4096)
        report = process.communicate(OOM.encode())[0].decode()
    assert "[gpu-out-of-memory]" in report
    assert int(report.split()[-1]) < 100


@pytest.mark.parametrize(("log", "status"), [(OOM, 1), (NOISE, 0), ("", 0)])
def test_the_json_follows_the_contract(tmp_path, log, status):
    (tmp_path / "123").write_text(log)  # a file wins over a job of that id
    report = json.loads(tfcontainer("explain", "--json", "123", cwd=tmp_path, status=status).stdout)
    assert (report["schema"], report["ok"], len(report["findings"])) == (1, not status, bool(log))
    assert all({"cause", "severity", "summary", "fix"} <= set(f) for f in report["findings"])


@pytest.mark.parametrize("source", ["absent.out", "."])
def test_an_unreadable_log_is_a_clear_error(source):
    assert f"cannot read {source}" in tfcontainer("explain", source, status=1).stderr


def test_pip_in_the_image_is_pointed_to_a_build():
    (finding,) = explain(
        "ERROR: Could not install packages due to an OSError: [Errno 30] Read-only file system: "
        "'/opt/tf/lib/python3.12/site-packages/tqdm'"
    )
    assert (finding.cause, "--requirements" in finding.fix) == ("image-read-only", True)


def test_the_evidence_of_a_reported_error_is_not_harmless():
    findings = explain(
        "OK: TensorFlow is installed. A quick CPU check computes nothing.",
        *traceback("tfcontainer.env.GpuUnavailableError: TensorFlow has no GPU."),
        "error: Slurm gave job 7 no GPU. [no-gpu-requested]",
        "  libcuda.so.1: cannot open shared object file: No such file or directory",
    )
    assert [finding.cause for finding in findings] == ["no-gpu-requested"]


def test_a_failed_rank_gives_way_to_its_reason():
    ended = ["1: error: rank 1 on node2 failed with exit status 1.", "srun: error: node2: task 1"]
    assert errors(*ended) == ["task-failed"]
    assert errors(*traceback("KeyError: 'lr'"), *ended) == ["program-error"]


@pytest.mark.parametrize(
    ("what", "why", "causes"),
    [
        ("JOB 7", "", ["job-cancelled"]),
        ("JOB 7", "DUE TO TIME LIMIT", ["slurm-time-limit"]),
        ("JOB 7", "DUE TO PREEMPTION", ["job-interrupted"]),
        ("JOB 7", "DUE TO JOB REQUEUE", []),
        ("STEP 7.1", "", ["unknown"]),
    ],
)
def test_slurms_cancellations_are_told_apart(what, why, causes):
    assert errors(f"slurmstepd: error: *** {what} ON n1 CANCELLED AT 12:00:00 {why} ***") == causes
