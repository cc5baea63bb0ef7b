"""Builds both images, measures them, and prints the figures of docs/performance.md with targets."""

import itertools
import os
import shutil
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import (
    measure,
    packs,
    reading,
    record,
    requeue_callback,
    sharing,
    sweep_report,
    watcher,
)
from benchmarks.measure import Command, Cost
from tests.support import debian
from tests.support.driver import SimulatedDriver
from tfcontainer.host import paths
from tfcontainer.runtime import apptainer

HERE = Path(__file__).parent
TFCONTAINER = [sys.executable, "-m", "tfcontainer"]
BUILD = [*TFCONTAINER, "build"]
FIRST_TENSOR = ["python", "-c", "import tensorflow as tf; tf.constant(1.0) + 1"]
LIST_GPUS = [
    "python",
    "-c",
    "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
]
IMAGES = ("peer", "gzip", "zstd")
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
    os.environ["TFCONTAINER_CACHE"] = str(folder / "cache")
    os.environ.pop("TFCONTAINER_SHARED_CACHE", None)
    yield from _measure_builds(folder)
    yield from _measure_runs(apptainer.provision(), folder)
    yield from _measure_answers(folder)
    yield from watcher.rows(folder / "gzip.sif", folder)
    yield from requeue_callback.rows(folder / "gzip.sif", _within(folder, "fit"))
    for name in ("peer", "zstd"):  # a registry and a colleague need their room
        paths.remove(folder / f"{name}.sif")
    yield from sharing.rows(folder / "gzip.sif", folder / "added.sif", _within(folder, "lab"))
    yield from reading.rows(_within(folder, "project"))
    yield from packs.rows(_within(folder, "data"))
    yield from sweep_report.rows(_within(folder, "sweep"))
    yield from record.rows(_within(folder, "jobs"), _within(folder, "slurm"))


def _within(folder: Path, name: str) -> Path:
    (folder / name).mkdir()
    return folder / name


def _measure_builds(folder: Path) -> Iterator[Row]:
    """Leaves peer.sif, gzip.sif, zstd.sif, and added.sif, which has one more package."""

    def build(*options: str) -> Cost:
        paths.remove(folder / "tf.sif")
        return measure.build([*BUILD, *options], folder)

    def build_from_empty_cache(*options: str) -> Cost:
        paths.remove(paths.cache())
        return build(*options)

    (folder / "requirements.txt").write_text("tqdm\n")
    uncached = build_from_empty_cache("--no-keep-cache")
    zstd = build_from_empty_cache("--compression=zstd", "--output=zstd.sif")
    gzip = build_from_empty_cache("--output=gzip.sif")
    unchanged = build("--output=gzip.sif")
    added = build("--requirements=requirements.txt", "--output=added.sif")
    second = build("--stack=2.21")
    paths.remove(folder / "tf.sif")
    peer = _build_peer(apptainer.provision(), folder)

    yield _faster("Build from an empty cache, gzip", peer.seconds, gzip.seconds, 5.5)
    yield _faster("The same, zstd", peer.seconds, zstd.seconds, 6)
    yield _faster("Stack 2.21, after 2.22", peer.seconds, second.seconds, 12)
    yield _faster("Adding one small package", peer.seconds, added.seconds, 15)
    yield _faster("Building again, nothing changed", peer.seconds, unchanged.seconds, 100)
    size = {name: (folder / f"{name}.sif").stat().st_size / 1e9 for name in IMAGES}
    yield _share("SIF size, gzip", size["peer"], size["gzip"], "GB", "at most 0.93")
    yield _share("SIF size, zstd", size["peer"], size["zstd"], "GB", "at most 0.87")
    yield _share("Peak disk use, image included", peer.disk, gzip.disk, "GB", "at most 9 GB")
    yield _share("The same, `--no-keep-cache`", peer.disk, uncached.disk, "GB", "at most 6 GB")
    yield "Files, at the peak", f"{peer.files:,}", f"{gzip.files:,}", "", "at most 25,000"
    yield "Files in the cache afterwards", "", f"{gzip.files_left:,}", "", "at most 12,000"
    memory = max(cost.memory for cost in (uncached, zstd, gzip, added, second))
    yield _share("Peak memory of any build", peer.memory, memory, "GB", "at most 1 GB")
    yield _share("Processor time of a build, gzip", peer.processor, gzip.processor, "s", "")
    yield _share("Processor time of a build, zstd", peer.processor, zstd.processor, "s", "")


def _build_peer(runtime: Path, folder: Path) -> Cost:
    root = debian.bootstrap(folder / "debian", "python3-venv")
    shutil.copyfile(ssl.get_default_verify_paths().cafile, root / "etc/host-authorities.pem")
    return measure.build([runtime, "build", "peer.sif", HERE / "peer.def"], folder)


def _measure_runs(runtime: Path, folder: Path) -> Iterator[Row]:
    def inside(image: str, *options: str) -> list[str | Path]:
        return [runtime, "exec", "--bind", HERE, *options, folder / f"{image}.sif"]

    for mount, options in (("kernel", []), ("FUSE", ["--userns"])):
        starts = {name: [*inside(name, *options), *FIRST_TENSOR] for name in IMAGES}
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
