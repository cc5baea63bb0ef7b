"""What training.requeue_callback costs. Alone: python -m benchmarks.requeue_callback IMAGE"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import Command
from tfcontainer.runtime import apptainer

FIT = Path(__file__).with_name("timed_fit.py")


def rows(image: Path, folder: Path) -> Iterator[tuple[str, str, str, str, str]]:
    """As under --requeue, so that the callback also looks for the request to stop."""
    for version, is_legacy in [(3, 0), (2, 1)]:
        command: Command = [
            apptainer.provision(),
            "exec",
            apptainer.NO_PRIVILEGES,
            f"--env=TF_USE_LEGACY_KERAS={is_legacy}",
            f"--env=TFCONTAINER_STOP_FILE={folder}/stop",
            f"--bind={folder},{FIT}",
            f"--pwd={folder}",
            image,
            "python",
            FIT,
        ]
        share = float(measure.output(command))
        name = f"`requeue_callback`: share of a small `fit`, Keras {version}"
        yield name, "", f"{share:.2%}", "", "under 2%"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows(Path(sys.argv[1]).absolute(), Path(scratch)):
            print(f"| {' | '.join(row)} |", flush=True)
