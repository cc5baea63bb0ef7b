"""What reading a large project's code costs. Alone: python -m benchmarks.reading"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

FILES, PROGRAMS, BLOCKS = 2_000, 200, 7
_HEADER = """\
import os

import numpy as np
import tensorflow as tf
from sklearn.metrics import f1_score
from tensorflow.keras import layers

from part{part} import module{other}
"""
_BLOCK = '''

def stage{n}(inputs, filters, rate=0.1):
    """Returns a small model, and its score on random data."""
    x = layers.Conv2D(filters, 3, padding="same")(inputs)
    for size in (16, 32, 64):
        if size > filters:
            x = layers.Dense(size, activation="relu")(x)
    model = tf.keras.Model(inputs, x)
    model.compile(tf.keras.optimizers.Adam(learning_rate=rate), "mse")
    data = np.random.rand(8, 4, 4, 1).astype(np.float32)
    folder = os.path.join("runs", f"stage{n}")
    # The best of several tries counts.
    scores = [f1_score(row, row) for row in data]
    best = max(scores)
    if best > 0.5:
        print("saving to", folder)
        module{other}.stage{n}(x, filters * 2)

    return model, best
'''
_MEASURE = """
import resource, time
from pathlib import Path
from tfcontainer.resolve import stack
from tfcontainer.resolve.code import project
from tfcontainer.resolve.solvers.applicable import ApplicableRequirements
from tfcontainer.resolve.stack_ranking import Ranking
start = time.process_time()
code = project.read(Path())
read = time.process_time()
ranking = Ranking(code, ApplicableRequirements(), tf1_compat=False)
ranking.ordered([stack.find(name) for name in stack.releases()])
print(read - start, time.process_time() - read, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def rows(folder: Path) -> Iterator[tuple[str, str, str, str, str]]:
    """Each file has 150 lines and uses TensorFlow. Each program imports a chain of ten."""
    length = FILES // PROGRAMS
    for number in range(FILES):
        part, other = number // length, min(number % length + 1, length - 1)
        blocks = (_BLOCK.format(n=n, other=other) for n in range(BLOCKS))
        text = _HEADER.format(part=part, other=other) + "".join(blocks)
        if number % length == 0:
            text += '\n\nif __name__ == "__main__":\n    stage0(None, 8)\n'
        path = folder / f"part{part}" / f"module{number % length}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    output = subprocess.check_output([sys.executable, "-c", _MEASURE], cwd=folder, text=True)
    reading, ranking, kilobytes = map(float, output.split())
    what = f"Reading {FILES:,} files of code"
    yield f"{what}: processor time", "", f"{reading:.1f} s", "", "under 5 s"
    yield f"{what}: ranking the stacks by them", "", f"{ranking:.1f} s", "", ""
    yield f"{what}: memory", "", f"{kilobytes / 1000:.0f} MB", "", "under 200 MB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows(Path(scratch)):
            print(f"| {' | '.join(row)} |", flush=True)
