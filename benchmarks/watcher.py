"""What the watcher costs. Alone: python -m benchmarks.watcher IMAGE"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import measure
from benchmarks.measure import Command
from tests.support.driver import SimulatedDriver
from tfcontainer.runtime import apptainer

WATCH = ["/opt/tf/bin/tfcontainer-watch", "--gpus=8", "--batch", "--"]
HOOK = Path(__file__).with_name("timed_hook.py")
ROUNDS, SETTLING_SECONDS, SECONDS = 15, 15, 60


def rows(image: Path, folder: Path) -> Iterator[tuple[str, str, str, str, str]]:
    """With eight simulated GPUs, and a program of nine processes."""
    options: Command = [
        apptainer.NO_PRIVILEGES,
        "--nv",
        "--env=SIM_GPUS=8",
        f"--env=SIM_USE={folder}",
        "-B",
        folder,
        "--pwd",
        folder,
    ]
    node = SimulatedDriver(folder / "driver").node
    inside: Command = [*node, apptainer.provision(), "exec", *options, image]
    starts: dict[str, Command] = {"plain": [*inside, "true"], "watched": [*inside, *WATCH, "true"]}
    took = measure.medians(starts, measure.seconds, ROUNDS)
    added = took["watched"] - took["plain"]
    yield "The watcher: time added to a run", "", f"{added:.2f} s", "", "under 0.5 s"

    program = "echo $PPID $$; for _ in {1..8}; do cat <&0 & done; wait"
    command = [*inside, *WATCH, "bash", "-c", program]
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nothing) as process:
        assert process.stdout
        supervisor, shell = map(int, process.stdout.readline().split())
        time.sleep(SETTLING_SECONDS)
        own = list(_family(supervisor, but=shell))
        before = sum(map(_processor_seconds, own))
        time.sleep(SECONDS)
        load = (sum(map(_processor_seconds, own)) - before) / SECONDS
        memory = sum(map(_proportional_bytes, own)) / 1e6
    yield "The watcher: share of one core", "", f"{load:.2%}", "", "under 1%"
    yield "The watcher: memory", "", f"{memory:.0f} MB", "", "under 40 MB"
    yield from hook_rows(image, folder)


def hook_rows(image: Path, folder: Path) -> Iterator[tuple[str, str, str, str, str]]:
    """What it costs to record each epoch from inside the program."""
    for version, is_legacy in [(3, 0), (2, 1)]:
        command = [sys.executable, "-m", "tfcontainer", "run", "--gpus=0", "--check=off"]
        command += [f"--env=TF_USE_LEGACY_KERAS={is_legacy}", str(image), "--", "python", str(HOOK)]
        printed = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
        parts = (f"importing Keras {version}", f"a `fit` of one-step epochs, Keras {version}")
        for part, share in zip(parts, map(float, printed.split()), strict=True):
            yield f"The watcher: share of {part}", "", f"{share:.2%}", "", "under 1%"


def _family(pid: int, but: int) -> Iterator[int]:
    if pid != but:
        yield pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from _family(int(child), but)


def _processor_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def _proportional_bytes(pid: int) -> int:
    """Pages that several processes share are divided among them."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for row in rows(Path(sys.argv[1]).absolute(), Path(scratch)):
            print(f"| {' | '.join(row)} |", flush=True)
