"""Builds both images, measures them, and prints the table of docs/performance.md."""

import itertools
import os
import shutil
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import measure, watcher
from benchmarks.measure import Command, Cost
from tests.support import debian
from tests.support.driver import SimulatedDriver
from tfcontainer import apptainer, paths

HERE = Path(__file__).parent
TFCONTAINER = [sys.executable, "-m", "tfcontainer"]
BUILD = [*TFCONTAINER, "build"]
FIRST_TENSOR = ["python", "-c", "import tensorflow as tf; tf.constant(1.0) + 1"]
LIST_GPUS = [
    "python",
    "-c",
    "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
]
ROUNDS = 5

Row = tuple[str, str, str, str, str]


def main() -> None:
    parent = Path(sys.argv[1] if sys.argv[1:] else os.getenv("TMPDIR", "/var/tmp"))
    with paths.scratch(parent, "tfcontainer-bench") as folder:
        os.environ.update(NO_GCE_CHECK="true", APPTAINER_TMPDIR=str(folder), APPTAINER_NO_PRIVS="1")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed tfcontainer has bytecode
        rows = _measure(folder)
        first = next(rows)  # after the builds, which print their own progress
        print("| Measure | Usual recipe | tfcontainer | Ratio | Target |\n|---|---|---|---|---|")
        for row in itertools.chain([first], rows):
            print(f"| {' | '.join(row)} |", flush=True)


def _measure(folder: Path) -> Iterator[Row]:
    ours = {}
    (folder / "requirements.txt").write_text("tqdm\n")
    for compression in ("zstd", "gzip"):
        paths.remove(folder / "cache")
        os.environ["TFCONTAINER_CACHE"] = str(folder / "cache")
        options = [f"--compression={compression}", f"--output={compression}.sif"]
        ours[compression] = measure.build([*BUILD, *options], folder)
    unchanged = measure.build([*BUILD, "--output=gzip.sif"], folder)
    added = measure.build([*BUILD, "--requirements=requirements.txt"], folder)
    for spent in ("uv", "stacks"):
        paths.remove(paths.cache() / spent)
    (folder / "tf.sif").unlink()
    runtime = apptainer.provision()
    peer = _build_peer(runtime, folder)

    yield _faster("Build from an empty cache, gzip", peer.seconds, ours["gzip"].seconds, 3.5)
    yield _faster("The same, zstd", peer.seconds, ours["zstd"].seconds, 6)
    yield _faster("Adding one small package", peer.seconds, added.seconds, 30)
    yield _faster("Building again, nothing changed", peer.seconds, unchanged.seconds, 100)
    sizes = {name: (folder / f"{name}.sif").stat().st_size / 1e9 for name in ("peer", *ours)}
    for name, target in (("gzip", "0.90"), ("zstd", "0.85")):
        yield _share(f"SIF size, {name}", sizes["peer"], sizes[name], "GB", f"at most {target}")
    yield _share("Peak memory of a build", peer.memory, ours["gzip"].memory, "GB", "under 2 GB")
    yield _share("Peak disk use of a build", peer.disk, ours["gzip"].disk, "GB", "")
    for name, cost in ours.items():
        yield _share(f"Processor time of a build, {name}", peer.processor, cost.processor, "s", "")
    yield from _measure_runs(runtime, folder)
    yield from _measure_answers(folder)
    yield from watcher.rows(folder / "gzip.sif", folder)


def _build_peer(runtime: Path, folder: Path) -> Cost:
    root = debian.bootstrap(folder / "debian", "python3-venv")
    shutil.copyfile(ssl.get_default_verify_paths().cafile, root / "etc/host-authorities.pem")
    return measure.build([runtime, "build", "peer.sif", HERE / "peer.def"], folder)


def _measure_runs(runtime: Path, folder: Path) -> Iterator[Row]:
    def inside(image: str, *options: str) -> list[str | Path]:
        return [runtime, "exec", "--bind", HERE, *options, folder / f"{image}.sif"]

    for mount, options in (("kernel", []), ("FUSE", ["--userns"])):
        starts = {
            name: [*inside(name, *options), *FIRST_TENSOR] for name in ("peer", "gzip", "zstd")
        }
        took = measure.medians(starts, measure.seconds, ROUNDS)
        for name, target in (("gzip", "0.95"), ("zstd", "0.75")):
            title = f"Start to first tensor, {mount} mount, {name}"
            yield _share(title, took["peer"], took[name], "s", f"at most {target}")

    node = SimulatedDriver(folder / "driver").node
    checks: dict[str, Command] = {
        "peer": [*node, *inside("peer", "--nv"), *LIST_GPUS],
        "ours": [*node, *inside("gzip", "--nv"), "check", "--quick"],
    }
    took = measure.medians(checks, measure.seconds, ROUNDS)
    yield _faster("`check --quick`, against listing GPUs", took["peer"], took["ours"], 5)

    measure.output([sys.executable, "-m", "venv", folder / "venv"])
    measure.output([folder / "venv/bin/pip", "install", "--no-cache-dir", "tensorflow==2.22.0"])
    trainings: dict[str, Command] = {
        "bare": [folder / "venv/bin/python", HERE / "train.py"],
        "ours": [*inside("gzip"), "python", HERE / "train.py"],
    }
    rates = measure.medians(trainings, lambda command: float(measure.output(command)), ROUNDS)
    title = "Training steps, against a bare venv"
    yield _share(title, rates["bare"], rates["ours"], "a second", "at least 0.98")


def _measure_answers(folder: Path) -> Iterator[Row]:
    answers: dict[str, Command] = {
        "--help": [*TFCONTAINER, "--help"],
        "script": [*TFCONTAINER, "script", folder / "gzip.sif", "--", "true"],
    }
    for name, took in measure.medians(answers, measure.seconds, ROUNDS).items():
        yield f"`tfcontainer {name}`", "", f"{took:.2f} s", "", ""


def _faster(title: str, peer: float, ours: float, target: float) -> Row:
    return title, f"{peer:.1f} s", f"{ours:.1f} s", f"{peer / ours:.1f} times faster", f"{target}"


def _share(title: str, peer: float, ours: float, unit: str, target: str) -> Row:
    return title, f"{peer:.2f} {unit}", f"{ours:.2f} {unit}", f"{ours / peer:.2f}", target


if __name__ == "__main__":
    main()
