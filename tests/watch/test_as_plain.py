"""A watched program, compared with the same program run with no tfcontainer."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.commands import TFCONTAINER, need
from tfcontainer.diagnosis import recording

WATCHED = [sys.executable, "-I", "-m", "tfcontainer.node.watch", "--"]
BATCH = [*WATCHED[:-1], "--batch", "--"]
PLAIN = []
PYTHON = [sys.executable, "program.py"]
OUR_VARIABLES = {
    "PYTHONFAULTHANDLER",
    "PYTHONPATH",
    "TFCONTAINER_WATCH_NOTES",
    "TFCONTAINER_WATCH_OUTPUT",
}

WORKERS = """
import multiprocessing
def work(k):
    for i in range(3000):
        {}
if __name__ == "__main__":
    with multiprocessing.Pool(4) as pool:
        pool.map(work, range(4), chunksize=1)
"""
ROWS = WORKERS.format("print(k, i, i * i, sep=',', flush=True)")
# Each signal cuts a write short.
LONG_PRINT = """
import signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
print("x" * 1_000_000)
signal.setitimer(signal.ITIMER_REAL, 0)
"""


@dataclass
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes
    files: dict[str, bytes]


@pytest.fixture(autouse=True)
def place(scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    for name in ("PYTHONUNBUFFERED", *OUR_VARIABLES):
        monkeypatch.delenv(name, raising=False)


def outcome(way, program, command=PYTHON, *, into="file", **options):
    """Runs a program in an empty folder, with its output in a file, a slow pipe or a full disk."""
    folder = Path("folder").absolute()
    folder.mkdir()
    (folder / "program.py").write_text(program)
    command = [*way, *command]
    if into == "full disk":
        need("unshare", "mount", install="util-linux mount")
        script = (
            'mount -t tmpfs -o size=64k none /mnt && "$@" >/mnt/out; s=$?; cat /mnt/out; exit $s'
        )
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command]
    with open("out", "wb") as out, open("err", "wb") as err:
        streams = {"stdout": subprocess.PIPE if into == "slow pipe" else out, "stderr": err}
        options = {"stdin": subprocess.DEVNULL, "bufsize": 0, **streams, **options}
        with subprocess.Popen(command, cwd=folder, **options) as process:
            while process.stdout and (piece := process.stdout.read(1 << 14)):
                out.write(piece)
                time.sleep(0.004)
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    subprocess.run(["rm", "-r", folder], check=True)
    errors = without_our_lines(Path("err").read_bytes())
    return Outcome(process.returncode, Path("out").read_bytes(), errors, files)


def without_our_lines(errors):
    """The watcher names its recording first, and sums up last, after a line break of its own."""
    if errors.startswith(b"watch| Samples: "):
        errors = errors.partition(b"\n")[2]
    return errors.partition(b"\nwatch| ")[0]


def records(result, lines):
    """The output as records of so many lines, in an order that does not depend on the writers'."""
    rows = result.stdout.splitlines()
    return sorted(rows[start : start + lines] for start in range(0, len(rows), lines))


SAME = {
    "text": r"""
import sys
print("é", 1, sep="\t"); print("a\r\nb\rc", end=""); print("\n\nerror", file=sys.stderr)
sys.stdout.writelines(["d\n", "e"]); sys.exit(3)""",
    "bytes": r"""
import sys
sys.stdout.buffer.write(b"\xff\0\n"); print("text", flush=True)
sys.stdout.buffer.write(b"more")""",
    "large writes": """
for size in (1, 4095, 4096, 8191, 8192, 8193, 70_000, 1_000_000):
    print("x" * size); print("y" * size, end=""); print("z\\n" * size, size)""",
    "an exception": "print('so far'); raise ValueError('no')",
    "text that cannot be encoded": r"print('a', '\ud800')",
    "prints at exit": """
import atexit
class Last:
    def __del__(self): print("deleted")
last = Last(); atexit.register(print, "at exit")""",
    "the stream's attributes": """
import io, sys
out = sys.stdout
print(out is sys.__stdout__, isinstance(out, io.TextIOWrapper), type(out.buffer))
print(out.name, out.mode)
print(out.encoding, out.errors, out.fileno(), out.isatty(), out.tell(), out.write("four"))""",
    "another encoding": "import sys; sys.stdout.reconfigure(encoding='latin-1'); print('é')",
    "its own line buffering": """
import os, subprocess, sys
sys.stdout.reconfigure(line_buffering=True)
with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
    print("first"); os.write(1, b"second\\n")""",
    "a stream of its own": """
import io, sys
print("old", end=""); sys.stdout = io.TextIOWrapper(sys.stdout.detach()); print("new")""",
    "a stream that closes the buffer": """
import io, sys
print("only", file=io.TextIOWrapper(sys.stdout.buffer))""",
    "a stream that pickle refuses": """
import pickle, sys
try: pickle.dumps(sys.stdout)
except TypeError: print("refused")""",
    "a closed stream": "import sys; print('a', end=''); sys.stdout.close(); print('b')",
    "a child's data": """
import subprocess, sys
child = "import os; print('second'); os.write(1, b'first')"
print(subprocess.check_output([sys.executable, "-c", child]))
subprocess.run([sys.executable, "-c", child], stdout=open("data", "w"))""",
    "what it sees": """
import os, resource, signal, sys
print(sys.path, sys.argv, sys.flags, os.getcwd(), os.listdir(), os.listdir("/proc/self/fd"))
print(os.umask(0), [resource.getrlimit(limit) for limit in range(16)], sys.stdin.read())
print([signal.getsignal(number) for number in (1, 2, 10, 13, 15, 17)])
print("threads:", os.listdir("/proc/self/task")[1:])""",
    "its importers": """
import sys
print([getattr(finder, "__name__", type(finder)) for finder in sys.meta_path], len(sys.path_hooks))
print([name for name in sys.modules if "tfcontainer_" in name])
try: import absent
except ImportError: import json.absent""",
    "a chain of exceptions, and a hook of its own": """
import sys
sys.excepthook = lambda kind, error, frames: print(kind, repr(error.__cause__), file=sys.stderr)
try: {}["a"]
except KeyError as error: raise ValueError("b") from error""",
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_bytes_status_and_files(name):
    assert outcome(WATCHED, SAME[name]) == outcome(PLAIN, SAME[name])


def test_the_same_variables_but_for_the_hooks():
    program = "import os\nfor pair in os.environ.items(): print(*map(ascii, pair))"
    watched, plain = (set(outcome(way, program).stdout.splitlines()) for way in (WATCHED, PLAIN))
    assert {line.split(b"'")[1].decode() for line in watched ^ plain} == OUR_VARIABLES


SEVERAL_WRITERS = {
    "rows": (BATCH, ROWS, 1),
    "two lines in one print": (BATCH, WORKERS.format(r"print(f'>{k}\n{i}', flush=True)"), 2),
    "two prints": (WATCHED, WORKERS.format("print('>', k); print(k, i, flush=True)"), 2),
    "two prints of a parent and its fork": (
        WATCHED,
        """
import os
is_parent = bool(os.fork())
for i in range(6000):
    print(">", is_parent); print(is_parent, i, flush=True)
if is_parent: os.wait()""",
        2,
    ),
    "two prints of child Pythons": (
        WATCHED,
        """
import subprocess, sys
work = "import sys\\nfor i in range(6000): print('>', sys.argv); print(sys.argv, i, flush=True)"
for child in [subprocess.Popen([sys.executable, "-c", work, k]) for k in "abc"]: child.wait()""",
        2,
    ),
}


@pytest.mark.parametrize("name", SEVERAL_WRITERS)
def test_several_writers_keep_their_records_whole(name):
    way, program, lines = SEVERAL_WRITERS[name]
    assert records(outcome(way, program), lines) == records(outcome(PLAIN, program), lines)


def test_threads_keep_their_rows_whole():
    program = """
import threading
def work(k):
    for i in range(3000): print(k, i, i * i, sep=",", flush=True)
for k in range(4): threading.Thread(target=work, args=[k]).start()"""
    assert records(outcome(WATCHED, program), 1) == records(outcome(PLAIN, program), 1)


SLOW_PIPE = {
    "a long print": LONG_PRINT,
    "many lines": LONG_PRINT.replace('print("x" * 1_000_000)', "for i in range(30_000): print(i)"),
}


@pytest.mark.parametrize("name", SLOW_PIPE)
def test_a_slow_pipe_gets_everything(name):
    watched, plain = (outcome(way, SLOW_PIPE[name], into="slow pipe") for way in (WATCHED, PLAIN))
    assert watched == plain


# The pipe is full, so the next line waits in its write, where the alarm finds it.
IN_A_WRITE = """
import fcntl, os, signal, sys
os.write(1, b"x" * fcntl.fcntl(1, fcntl.F_GETPIPE_SZ))
def on_alarm(*_):
    {}
signal.signal(signal.SIGALRM, on_alarm)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    print("y" * {})
except TimeoutError:
    print("timed out", file=sys.stderr)
"""


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_signal_handler_may_print_during_a_write(size):
    program = IN_A_WRITE.format("print('handled', file=sys.stderr); print('saving')", size)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*WATCHED, sys.executable, "-c", program], **pipes) as process:
        assert process.stderr.readline() == b"handled\n"
        assert b"saving\n" in process.stdout.read()
    assert process.returncode == 0


def test_a_signal_handlers_error_during_a_write_reaches_the_program():
    program = IN_A_WRITE.format("raise TimeoutError", 10)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*WATCHED, sys.executable, "-c", program], **pipes) as process:
        assert select.select([process.stderr], [], [], 60)[0]
        assert process.stderr.readline() == b"timed out\n"


FILL = "import os; os.write(1, b'x' * 65536)\n"
FULL_DISK = {
    "one large write": "import sys; sys.stdout.write('x' * 1_000_000)",
    "one large write of bytes": "import sys; sys.stdout.buffer.write(b'x' * 1_000_000)",
    "many lines": FILL + "for i in range(100_000): print(i)",
    "a line, and then the model": FILL + "print('epoch 1'); open('model', 'w').write('saved')",
    "a flush": FILL + "print('epoch 1', flush=True)",
}


@pytest.mark.parametrize("name", FULL_DISK)
def test_a_full_disk_is_the_same_error(name):
    watched, plain = (outcome(way, FULL_DISK[name], into="full disk") for way in (WATCHED, PLAIN))
    assert b"No space left on device" in plain.stderr
    if sys.version_info < (3, 11) or sys.version_info >= (3, 13):  # these name our stream or frame
        watched.stderr, plain.stderr = (way.stderr.splitlines()[-1] for way in (watched, plain))
    assert watched == plain


def test_a_disk_that_is_briefly_full_loses_nothing():
    program = """
import os
with open("/mnt/filler", "wb", 0) as filler: filler.write(b"x" * 65536)
print("epoch 1"); os.unlink("/mnt/filler"); print("epoch 2")"""
    assert outcome(WATCHED, program, into="full disk") == outcome(PLAIN, program, into="full disk")


DIES = """
import os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print("epoch", 1); print("a\\nb"); print("\\r50%", end="")
os.kill(os.getpid(), {})
"""
LAST_WORDS = b"epoch 1\na\nb\n\r50%"


@pytest.mark.parametrize("into", ["file", "slow pipe"])
@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGTERM, signal.SIGKILL])
def test_what_was_printed_outlives_the_program(number, into):
    result = outcome(WATCHED, DIES.format(number.value), into=into)
    assert result.status == -number
    assert result.stdout == LAST_WORDS


CHILDREN = {
    "a script's Python": (["sh", "-c", '"$@"; true', "sh", *PYTHON], DIES.format(9)),
    "a fork": (PYTHON, "import os\nif os.fork(): os.wait(); exit()\n" + DIES.format(9)),
}


@pytest.mark.parametrize("child", CHILDREN)
@pytest.mark.parametrize(
    ("way", "options"), [(BATCH, {}), (WATCHED, {"stderr": subprocess.STDOUT})]
)
def test_a_log_also_has_what_a_killed_child_printed(child, way, options):
    command, program = CHILDREN[child]
    assert outcome(way, program, command, **options).stdout.startswith(LAST_WORDS)


def test_progress_shows_while_the_program_runs():
    command = [*WATCHED, sys.executable, "-c", "import os; print('epoch 1'); os.read(0, 1)"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert select.select([process.stdout], [], [], 60)[0]
        assert process.stdout.readline() == b"epoch 1\n"


@pytest.mark.parametrize("value", ["", "1"])
def test_the_users_own_choice_of_buffering_holds(value):
    env = os.environ | {"PYTHONUNBUFFERED": value}
    watched, plain = (outcome(way, DIES.format(9), env=env) for way in (WATCHED, PLAIN))
    assert watched == plain


def test_a_run_in_the_image_is_the_same_as_the_runtime_alone(toy_image, runtime, monkeypatch):
    monkeypatch.setenv("APPTAINER_USERNS", "1")
    program = (
        ROWS + LONG_PRINT + SAME["a child's data"] + "\nprint(os.listdir(), sys.path); exit(3)"
    )
    program, command = "import os\n" + program, ["python", "program.py"]
    ours = [*TFCONTAINER, "run", "--gpus=0", "--check=off", toy_image, "--"]
    alone = [runtime, "exec", f"--bind={Path.cwd()}", toy_image]
    watched, plain = (outcome(way, program, command, into="slow pipe") for way in (ours, alone))
    assert plain.status == 3, plain.stderr
    assert watched.status == plain.status
    assert records(watched, 1) == records(plain, 1)
    assert watched.files == plain.files


# It trains with Keras 3 and 2, prints all that it can see of that, and fails in a callback.
FITS = """
import inspect, json, sys, warnings, numpy as np, keras, tf_keras
def fit(keras, on_epoch_end):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"], run_eagerly=True)
    x, own = np.eye(2), keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end)
    options = dict(epochs=2, verbose=0, validation_data=(x, x[0]), callbacks=[own])
    history = model.fit(x, x[1], **options).history
    method = keras.callbacks.History.on_epoch_end
    print(method.__qualname__, inspect.signature(method), inspect.getsourcelines(method)[1])
    print(model.get_weights(), np.random.rand(), len(sys.meta_path), len(warnings.filters))
    return history
histories = [fit(each, lambda *seen: print(seen)) for each in (keras, tf_keras)]
open("histories", "w").write(json.dumps(histories))
fit(keras, lambda epoch, logs: logs["absent"])
"""


def test_real_keras_is_the_same_and_each_epoch_is_recorded(cpu_image, runtime, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "3")
    monkeypatch.setenv("LSB_JOBID", "7")  # in a job, a short run is recorded too
    command = ["sh", "-c", "python program.py 2>&1; exit 0"]
    keep = ["sh", "-c", '"$@"; cp .tfcontainer-watch/* ../recording', "sh"]
    ours = [*keep, *TFCONTAINER, "run", "--gpus=0", "--check=off", cpu_image, "--"]
    alone = [runtime, "exec", "--no-privs", f"--bind={Path.cwd()}", cpu_image]
    watched, plain = (outcome(way, FITS, command) for way in (ours, alone))
    assert plain.stdout.endswith(b"KeyError: 'absent'\n")
    timed = re.compile(rb"(?m)^[IWE]\d{4} [\d:.]+ +\d+")
    assert timed.sub(b"", watched.stdout) == timed.sub(b"", plain.stdout)
    assert watched.files == plain.files

    epochs = recording.read(Path("recording").read_text().splitlines(keepends=True)).epochs
    assert [(epoch.fit, epoch.number) for epoch in epochs] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    histories = json.loads(plain.files["histories"])
    expected = [{name: fit[name][index] for name in fit} for fit in histories for index in (0, 1)]
    assert [epoch.metrics for epoch in epochs] == expected
