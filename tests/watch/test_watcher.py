"""The watcher around real programs, on this machine's Python and the simulated driver."""

import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import tfcontainer, until
from tests.watch.runs import made_up
from tfcontainer import training
from tfcontainer.diagnosis import recording
from tfcontainer.diagnosis.usage import Use, use_of
from tfcontainer.node.watch.writer import Writer

WATCH = [sys.executable, "-I", "-m", "tfcontainer.node.watch"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
# Waits until the watcher has stored two readings from now, so that no test depends on timing.
PRELUDE = """
import glob, os, sys, time
def stored():
    return "".join(open(name).read() for name in glob.glob(".tfcontainer-watch/*"))
def readings():
    return stored().count(",[[")
def be_sampled():
    enough = readings() + 2
    while readings() < enough: time.sleep(0.05)
def use(gpu, percent):
    open(f"{os.environ['SIM_USE']}/{gpu}.{os.getpid()}", "w").write(str(percent))
"""
# What the hook sees of a TensorFlow that has computed, and found no GPU.
ON_THE_CPU = """
from types import SimpleNamespace as Object
cpu = [Object(device_type="CPU")]
context = Object(_physical_devices=cpu, _visible_device_list=cpu, _initialized=True)
sys.modules["tensorflow"] = Object()
sys.modules["tensorflow.python.eager.context"] = Object(_context=context)
be_sampled()
"""


def python(program):
    return [sys.executable, "-c", program]


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def gpu(driver, tmp_path, monkeypatch):
    (tmp_path / "use").mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.nvml.parent))
    monkeypatch.setenv("SIM_USE", str(tmp_path / "use"))


def watched(command, *options, env=None, **keywords):
    keywords = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 120} | keywords
    env = {**os.environ, **(env or {})}
    return subprocess.run([*WATCH, *options, "--", *command], env=env, **keywords)


def logged(command, *options, **keywords):
    """The exit status, and both streams in one file, as a scheduler keeps them."""
    with open("log", "ab") as log:
        result = watched(command, "--batch", *options, stdout=log, stderr=log, **keywords)
    return result.returncode, Path("log").read_text()


def causes(log):
    return re.findall(r"^(error|warning): .* \[(\S+)\]$", log, re.MULTILINE)


def recorded():
    (path,) = Path(".tfcontainer-watch").glob("*.jsonl")
    return recording.read(path.read_text().splitlines(keepends=True))


def test_arguments_streams_and_status_are_the_programs_and_nothing_is_left(tmp_path):
    script = r'cat; printf "%s|" "$@"; printf "\377e" >&2; printf o; exit 7'
    arguments = ["--", "", "--strict", "a b\n", os.fsdecode(b"\xff")]
    command = ["sh", "-c", script, "sh", *arguments]
    result = watched(command, input=b"\0in", stderr=subprocess.STDOUT)
    assert (result.returncode, result.stdout) == (7, b"\0in--||--strict|a b\n|\xff|\xffeo")
    assert list(tmp_path.iterdir()) == []


def test_signal_settings_descriptors_and_variables_are_inherited_as_they_were():
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    def printed(*command):
        env = {"PATH": os.environ["PATH"], "LANG": "C", "odd-name": "1", "PYTHONUNBUFFERED": ""}
        with open(os.devnull) as extra:
            options = {"env": env, "preexec_fn": prepare, "pass_fds": [extra.fileno()]}
            return set(subprocess.check_output(command, text=True, **options).splitlines())

    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert printed(*WATCH, "--", *command) == printed(*command)
    changed = {line.partition("=")[0] for line in printed(*WATCH, "--", "env") ^ printed("env")}
    assert changed == {"PYTHONFAULTHANDLER", "PYTHONPATH", "TFCONTAINER_WATCH_NOTES"}


def test_python_keeps_its_path_and_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')")
    command = python("import sys, sitecustomize; print(sys.path, sitecustomize.__file__)")
    env = {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.check_output(command, env=os.environ | env)
    assert plain.startswith(b"mine\n")
    assert watched(command, env=env).stdout == plain


COUNTS_SIGNALS = """
import os, signal, sys
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", sys.stdin.isatty() and os.tcgetpgrp(0) == os.getpgrp())
while (number := signal.sigwait(wanted)) != signal.SIGRTMIN:
    print(number.name)
"""


def test_each_signal_arrives_once_whoever_sends_it():
    """The last, which only the watcher gets, is passed on after any repeat would be."""
    ours, terminal = pty.openpty()
    command = ["setsid", "--ctty", *WATCH, "--", *python(COUNTS_SIGNALS)]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready True\n"
        for name, send in [
            ("SIGUSR1", lambda: process.send_signal(signal.SIGUSR1)),
            ("SIGTERM", lambda: os.killpg(process.pid, signal.SIGTERM)),
            ("SIGINT", lambda: os.write(ours, b"\x03")),
        ]:
            send()
            assert process.stdout.readline() == f"{name}\n"
        process.send_signal(signal.SIGRTMIN)
        assert (process.stdout.read(), process.wait()) == ("", 0)
    os.close(ours)
    os.close(terminal)


def test_a_reader_that_leaves_ends_the_program_quietly():
    with subprocess.Popen([*WATCH, "--", "yes"], **PIPES) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGPIPE)


def test_the_program_does_not_outlive_a_sigkill():
    with subprocess.Popen([*WATCH, "--", "sh", "-c", "echo; exec sleep 600"], **PIPES) as process:
        process.stdout.readline()
        process.kill()
        assert process.stdout.read() == b""  # only the program holds it open


def test_the_job_goes_on_without_the_watchers_helpers():
    command = [*WATCH, "--", "sh", "-c", "echo $$; read -r line; exit 5"]
    with subprocess.Popen(command, **PIPES) as process:
        program = process.stdout.readline().strip().decode()
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        until(lambda: len(children.read_text().split()) == 3)
        for helper in set(children.read_text().split()) - {program}:
            os.kill(int(helper), signal.SIGKILL)
        process.communicate(b"\n")
    assert process.returncode == 5


@pytest.mark.parametrize("fault", ["nvmlInit_v2:hang", "nvmlInit_v2:crash", "nvmlInit_v2:18"])
def test_a_faulty_driver_fails_no_job(gpu, fault):
    options = ["--gpus=1", "--strict", "--idle-limit=0.001"]
    status, log = logged(["sleep", "1.2"], *options, env={"SIM_FAIL": fault})
    assert (status, causes(log)) == (0, [])
    assert "GPU 0   use unknown: the driver " in log


def test_nor_does_a_disk_that_takes_nothing(tmp_path):
    (tmp_path / ".tfcontainer-watch").touch()
    status, log = logged(["true"])
    assert (status, "samples could not be kept" in log) == (0, True)
    with open("/dev/full", "w") as full:
        assert watched(["true"], "--batch", stderr=full).returncode == 0


def test_a_crash_keeps_its_output_and_is_placed():
    Path("train.py").write_text(
        "import ctypes\ndef load_batch():\n    ctypes.string_at(0)\nprint('epoch 1')\nload_batch()"
    )
    status, log = logged(["sh", "-c", f"ulimit -c 0; exec {sys.executable} train.py"])
    assert (status, causes(log)) == (-signal.SIGSEGV, [("error", "program-crashed")])
    assert re.search(r"epoch 1\n.*SIGSEGV.*crashed\]\n  [^\n]*line 3 in load_batch", log, re.DOTALL)


def test_a_ranks_crash_is_placed_though_its_log_is_a_pipe():
    Path("train.py").write_text("import ctypes\ndef load():\n    ctypes.string_at(0)\nload()")
    result = watched(["sh", "-c", f"ulimit -c 0; exec {sys.executable} train.py"], "--batch")
    log = result.stderr.decode()
    assert (result.returncode, log.count("Fatal Python error")) == (-signal.SIGSEGV, 1)
    assert re.search(r"in <module>\n.*crashed\]\n  [^\n]*line 3 in load", log, re.DOTALL)


def test_memory_that_forked_workers_share_counts_once():
    program = """
data = b"x" * (100 << 20)
for _ in range(3):
    if not os.fork(): os.read(0, 1); os._exit(0)
while len(glob.glob(".tf*/*")) < 1 or len(open(glob.glob(".tf*/*")[0]).readlines()) < 4:
    time.sleep(0.05)
"""
    reader, writer = os.pipe()
    logged(python(PRELUDE + program), "--gpus=0", stdin=reader)
    os.close(reader)
    os.close(writer)
    assert 100 < recorded().peak_memory < 200


def test_a_kill_is_set_against_the_memory_limit():
    program = "import os; print('loading'); x = b'x' * (90 << 20); os.kill(os.getpid(), 9)"
    env = {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_NODE": "100"}
    status, log = logged(python(program), env=env)
    assert (status, "loading\n" in log) == (-signal.SIGKILL, True)
    assert re.search(r"asked for. \[slurm-oom-kill\]\n  Memory: \d+ MiB .* limit of 100 MiB", log)


def test_an_exception_is_explained_though_the_output_cannot_be_read_back(tmp_path):
    (tmp_path / "traceback.py").write_text("open('shadowed', 'w')")
    result = watched(python("import no_such_package"))
    assert causes(result.stderr.decode()) == [("error", "package-missing")]
    assert not (tmp_path / "shadowed").exists() or sys.version_info >= (3, 13)  # which imports it


def test_an_earlier_failure_in_the_log_is_not_blamed():
    assert causes(logged(python("import no_such_package"))[1]) == [("error", "package-missing")]
    assert causes(logged(["false"])[1]) == [("error", "package-missing")]


def test_a_hung_program_shows_each_threads_stack_and_lives_on():
    program = """if True:
        import sys, threading
        def loader(): threading.Event().wait()
        threading.Thread(target=loader, daemon=True).start()
        print(input())"""
    command = [*WATCH, "--time-limit=2", "--", "sh", "-c", '"$@"; true', "sh", *python(program)]
    with subprocess.Popen(command, text=True, **PIPES) as process:
        log = ""
        while "in <module>" not in log:
            log += process.stderr.readline() or pytest.fail(log)
        assert process.communicate("alive\n") == ("alive\n", "")
    assert (process.returncode, causes(log)) == (0, [("warning", "program-hung")])
    assert " in loader\n" in log


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ({"PBS_JOBID": "1.torque", "PBS_WALLTIME": "2"}, []),
        ({"LSB_JOBID": "1"}, ["--idle-limit=0.02"]),
    ],
)
def test_a_hang_is_found_in_other_schedulers_jobs(env, options):
    command = [*WATCH, "--gpus=0", *options, "--", *python("input()")]
    with subprocess.Popen(command, text=True, env=os.environ | env, **PIPES) as process:
        log = ""
        while "in <module>" not in log:
            log += process.stderr.readline() or pytest.fail(log)
        process.communicate("\n")
    assert (process.returncode, causes(log)) == (0, [("warning", "program-hung")])


def test_a_program_that_waits_at_a_terminal_is_not_hung():
    ours, terminal = pty.openpty()
    watched(["sleep", "3.5"], "--batch", "--gpus=0", "--time-limit=1", stderr=terminal)
    assert b"program-hung" not in os.read(ours, 4096)
    os.close(ours)
    os.close(terminal)


def test_only_the_jobs_own_gpus_are_measured(gpu):
    env = {"SIM_GPUS": "3", "CUDA_VISIBLE_DEVICES": "2,1"}
    status, log = logged(
        python(PRELUDE + "use(2, 90); use(0, 50); be_sampled(); be_sampled()"), env=env
    )
    most = [max(gpu.busy for _, gpu in recorded().of_gpu(index)) for index in range(2)]
    assert (status, most[0] > 50, most[1]) == (0, True, 0)
    assert re.search(r"GPU 0 .*% busy, 1.5 GiB of 2.0 GiB reserved \(Simulated GPU\)", log)


@pytest.mark.parametrize("kind", ["MIG", "shard", "stranger"])
def test_where_use_cannot_be_told_even_a_strict_watch_raises_no_alarm(gpu, tmp_path, kind):
    env = {"MIG": {"SIM_MIG": "1"}, "shard": {"SLURM_SHARDS_ON_NODE": "2"}}.get(kind)
    if kind == "stranger":
        (tmp_path / f"use/0.{os.getpid()}").write_text("0")
    program = "import glob, time\nwhile not any('Simulated' in open(f).read() for f in glob.glob("
    program += "'.tf*/*')): time.sleep(0.05)"
    status, log = logged(python(program), "--strict", "--idle-limit=0.001", env=env)
    assert (status, causes(log), use_of(recorded(), 0)) == (0, [], Use.UNKNOWN)


def test_an_idle_gpu_is_told_of_at_once_and_a_late_start_is_forgiven(gpu):
    program = "while 'gpu-idle' not in open('log').read(): time.sleep(0.05)\nuse(0, 90)\n"
    status, log = logged(python(PRELUDE + program + "be_sampled()"), "--idle-limit=0.02")
    during, _, after = log.partition("ended without error")
    assert (status, causes(during), causes(after)) == (0, [("warning", "gpu-idle")], [])


def test_a_strict_watch_ends_an_idle_job_and_its_children_even_if_it_exits_0(gpu):
    script = "trap 'exit 0' TERM; (trap '' TERM; exec sleep 600) & wait"
    result = watched(["sh", "-c", script], "--strict", "--idle-limit=0.02")
    assert result.returncode == 1
    assert causes(result.stderr.decode())[-1][0] == "error"
    assert b"was stopped after" in result.stderr


@pytest.mark.parametrize(("options", "expected"), [([], 0), (["--strict"], 1)])
def test_only_a_strict_watch_fails_a_job_that_never_used_its_gpu(gpu, options, expected):
    program = PRELUDE + "os.environ['CUDA_VISIBLE_DEVICES'] = '3'" + ON_THE_CPU
    status, log = logged(python(program), *options)
    assert (status, causes(log)) == (expected, [("error", "gpu-never-used")])
    assert "The program set CUDA_VISIBLE_DEVICES='3'." in log


def test_a_gpu_that_was_hidden_before_an_unchecked_program_started(gpu):
    wait = "while 'lists none' not in stored(): time.sleep(0.05)"
    program = PRELUDE + ON_THE_CPU.replace("be_sampled()", wait)
    status, log = logged(python(program), "--gpus=1", env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert (status, causes(log)) == (0, [("error", "gpu-never-used")])


def test_saving_for_a_requeue_is_no_failure(tmp_path):
    command = ["sh", "-c", f"exit {training.REQUEUE_STATUS}"]
    status, log = logged(command, env={"TFCONTAINER_STOP_FILE": str(tmp_path)})
    assert (status, "saved its work for a requeue" in log) == (training.REQUEUE_STATUS, True)


def test_a_run_in_another_schedulers_job_is_found_by_its_id():
    watched(python("import no_such_package"), env={"PBS_JOBID": "12.server", "NCPUS": "4"})
    printed = tfcontainer("report", "12.server", status=1).stdout
    assert re.search(r"^Job 12.server .* of 4 used.*\[package-missing\]", printed, re.DOTALL)


def test_a_short_sound_run_in_a_job_is_silent_but_can_be_reported():
    assert watched(["true"], env={"LSB_JOBID": "12"}).stderr == b""
    assert "ended without error" in tfcontainer("report", "12").stdout


def update(writer, samples):
    run = made_up((samples, 90), start={"command": "train.py --api-key secret"}, running=True)
    writer.update(run)
    return run


def test_a_recording_is_private_whatever_the_umask():
    logged(["true"], umask=0)
    (path,) = Path(".tfcontainer-watch").glob("*.jsonl")
    assert path.stat().st_mode & 0o777 == 0o600


def test_where_no_file_is_private_the_command_is_not_stored(monkeypatch):
    real_open = os.open  # as a Windows share ignores the mode
    monkeypatch.setattr(os, "open", lambda path, flags, mode=0: real_open(path, flags, 0o644))
    umask = os.umask(0)
    try:
        update(Writer(".tfcontainer-watch/7.jsonl"), 2)
    finally:
        os.umask(umask)
    assert recorded().start.command == ""


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("is_later", [False, True])
def test_a_file_in_the_recordings_place_is_left_alone(tmp_path, is_link, is_later):
    """The log names the path before it is written, and others may write in the folder."""
    path, theirs = tmp_path / "7.jsonl", tmp_path / "theirs"
    writer = Writer(str(path))
    if is_later:
        update(writer, 1)
        path.unlink()
    if is_link:
        path.symlink_to(theirs)
    path.write_text("results\n")
    update(writer, 2)
    assert path.read_text() == "results\n"
    assert writer.problem


def test_a_recording_that_was_deleted_is_written_again_whole():
    writer = Writer(".tfcontainer-watch/7.jsonl")
    update(writer, 1)
    shutil.rmtree(".tfcontainer-watch")
    run = update(writer, 3)
    assert recorded() == run


def test_a_password_in_the_command_is_not_stored():
    logged(["true", "https://ada:secret@example.org/data"])
    assert "secret" not in recorded().start.command


@pytest.mark.parametrize("kept", [0, 1], ids=["from the start", "later"])
def test_samples_are_kept_again_once_the_disk_has_room(kept):
    writer = Writer(".tfcontainer-watch/7.jsonl")
    if kept:
        update(writer, kept)
    room = os.path.getsize(writer.path) + 10 if kept else 10  # so a line is cut short
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    try:
        update(writer, 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert writer.problem
    run = update(writer, 5)
    assert recorded() == run
    assert not writer.problem
