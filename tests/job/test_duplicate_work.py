"""ranks-duplicate-work, and the error of Keras 3 under TensorFlow's own strategy."""

import re
import subprocess
import sys

import pytest

from tests.support.commands import TFCONTAINER, run, until

PLAIN_KERAS = """
import os, time, numpy as np, tensorflow as tf

def main():
    began, x = time.time(), np.random.rand(64, 2)
    model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x, x.sum(1), verbose=0)
    print("weights", model.get_weights()[0].sum())
    while not os.path.exists("go"):
        time.sleep(0.1)
main()
"""
ONE_CHECKPOINT = """
import os, tensorflow as tf
tf.keras.utils.set_random_seed(int(os.environ["SLURM_PROCID"]))
model = tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
saving = tf.keras.callbacks.ModelCheckpoint("best.weights.h5", save_weights_only=True, save_freq=9)
model.fit(tf.ones((4, 2)), tf.ones(4), callbacks=[saving], verbose=0)
"""
OWN_STRATEGY = """
import tensorflow as tf
with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(tf.data.Dataset.from_tensor_slices((tf.ones((64, 4)), tf.ones(64))).batch(8))
"""
# As much of TensorFlow as the hook looks at, for the cases in which only the program differs.
STAND_IN = {
    "tensorflow/__init__.py": "from .python.eager import backprop, context\nimport colorsys",
    "tensorflow/python/eager/backprop.py": "class GradientTape:\n    def __init__(self): pass",
    "tensorflow/python/eager/context.py": (
        "class context:\n    _collective_ops_server_def = _server_def = None"
    ),
    "horovod.py": "",
    "installed/seed.py": "import os; SEED = os.environ['SLURM_PROCID']",
    "installed/train.py": "import tensorflow, installed.seed; tensorflow.backprop.GradientTape()",
}
TRAINS = "import tensorflow; tensorflow.backprop.GradientTape()"
CLAIMS_A_FOLD = f"""
import os
def train(fold):
    {TRAINS}
for fold in "ab":
    try: os.mkdir(fold)
    except FileExistsError: continue
    train(fold)
    break
"""


def test_plain_keras_on_two_nodes_is_told_early_and_in_every_view(cluster, cpu_image, scratch):
    def view(*arguments):
        return cluster.run(*TFCONTAINER, *arguments, cwd=scratch, status=None).stdout

    (scratch / "train.py").write_text(PLAIN_KERAS)
    options = ["-N2", "--check=off", "-olog", cpu_image]
    job = re.search(r"job (\d+)", view("submit", *options, "--", "python", "train.py"))[1]
    log = scratch / "log"
    try:
        until(lambda: log.exists() and log.read_text().count("weights") == 2)
        until(lambda: "[ranks-duplicate-work]" in log.read_text())
        assert "ranks-duplicate-work" in view("explain", job)
    finally:
        (scratch / "go").touch()
    until(lambda: not cluster.run("squeue", "-h", f"-j{job}").stdout)
    for arguments in (["explain", log], ["report", job], ["jobs"]):
        assert "ranks-duplicate-work" in view(*arguments)


def test_keras_3_under_tensorflows_own_strategy_is_pointed_to_ours(submit, cpu_image):
    log = submit("-N2", "--check=off", cpu_image, "--", "python", "-c", OWN_STRATEGY, status=1)
    assert re.search(r"\[keras3-several-workers\]\n(.*\n)*?.*Fix: .*training\.strategy\(\)", log)


def test_tasks_that_differ_are_told_if_they_write_one_checkpoint(submit, cpu_image):
    options = ["-N2", "--check=off", "--env=TF_USE_LEGACY_KERAS=1", cpu_image]
    assert "[ranks-duplicate-work]" in submit(*options, "--", "python", "-c", ONE_CHECKPOINT)


@pytest.fixture
def two_ranks(tmp_path):
    packages = tmp_path / "site-packages"
    for name, text in STAND_IN.items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).write_text(text)

    def two_ranks(program, before="", after=""):
        """Runs them one after the other, and returns all that they print."""
        (tmp_path / "train.py").write_text(program)
        watch = [sys.executable, "-m", "tfcontainer.node.watch", "--gpus=0", "--"]
        command = ["sh", "-c", f"{before} {sys.executable} train.py {after}"]
        env = {"SLURM_JOB_ID": 1, "SLURM_STEP_NUM_TASKS": 2, "PYTHONPATH": packages}
        ranks = [env | {"SLURM_PROCID": rank} for rank in (0, 1)]
        results = [run(*watch, *command, env=each, cwd=tmp_path) for each in ranks]
        return "".join(result.stdout + result.stderr for result in results)

    return two_ranks


@pytest.mark.parametrize(
    "program",
    [
        TRAINS,
        f"import time; began = time.time(); logs = time.strftime('%Y-%S'); rate = 0.1\n{TRAINS}",
        f"import os\nrank = int(os.environ['SLURM_PROCID'])\nprint('rank', rank)\n{TRAINS}",
    ],
)
def test_the_same_training_is_found(two_ranks, program):
    assert "Ranks 0 and 1 train with the same" in two_ranks(program)


@pytest.mark.parametrize(
    ("program", "before", "after"),
    [
        ("import tensorflow", "", ""),
        (TRAINS, "", "$SLURM_PROCID"),
        (TRAINS + "\nimport os; os.getenv('SEED')", "SEED=$SLURM_PROCID", ""),
        (TRAINS + "\nimport os; open(os.environ['SLURM_PROCID'], 'w')", "", ""),
        (f"import os\nrank = os.getenv('SLURM_PROCID')\n{TRAINS}\nopen(rank, 'w')", "", ""),
        (CLAIMS_A_FOLD, "", ""),
        ("import installed.train", "", ""),
        (f"import random; settings = {{'rate': random.random()}}\n{TRAINS}", "", ""),
        (f"import horovod\n{TRAINS}", "", ""),
        (f"import tensorflow; tensorflow.context.context._server_def = 1\n{TRAINS}", "", ""),
        (TRAINS, '[ "$SLURM_PROCID" = 0 ] || exit 0; for again in 1 2; do', "; done"),
    ],
)
def test_tasks_that_rightly_differ_get_no_finding(two_ranks, program, before, after):
    assert two_ranks(program, before, after) == ""


def test_the_program_sees_nothing_of_it(two_ranks, tmp_path):
    program = f"""
import sys, weakref
class Data: pass
def main():
    data = Data()
    reference = weakref.ref(data)
    {TRAINS}
    del data
    print(reference(), tensorflow.backprop.GradientTape.__init__.__qualname__, len(sys.meta_path))
main()"""
    watched = two_ranks(program).splitlines()[0]
    env = {"PYTHONPATH": str(tmp_path / "site-packages")}
    plain = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, env=env, text=True)
    assert watched == plain.strip()
