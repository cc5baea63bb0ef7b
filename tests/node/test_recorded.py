"""Facts gathered on a real GPU by recorded/record.py: an H200, with driver 580.178.04.

The image there was 2.22 without TensorFlow's code and the large CUDA libraries.
"""

import dataclasses
import json
import sys
import types
import typing
from pathlib import Path

import pytest

from tests.support.commands import run
from tfcontainer.node.facts import Facts
from tfcontainer.node.rules import diagnose

SCENES = json.loads((Path(__file__).parent / "recorded/h200.json").read_text())
MASKS = [name for name in SCENES if name.startswith("mask")]
EXPECTED = {
    "healthy": [],
    "contained": [],
    "without --nv": ["error nv-flag-missing"],
    "two GPUs wanted": ["error too-few-gpus"],
    "job without GPUs": ["error no-gpu-requested"],
    **{name: ["error visible-devices-wrong"] for name in MASKS},
    **{f"mask {mask!r}": [] for mask in ("0", "0,1", " 0", "0 1")},
    "lib64/stubs first": ["error stub-libcuda"],
    "compat first": ["error compat-libcuda-unusable"],
    "little memory left": ["warning gpu-memory-taken"],
    "no memory left": ["error gpu-memory-taken"],
}


def changed(healthy, changes):
    if not (isinstance(healthy, dict) and isinstance(changes, dict)):
        return changes
    return healthy | {name: changed(healthy.get(name), value) for name, value in changes.items()}


def revived(kind, value):
    if isinstance(kind, types.UnionType):
        kind = typing.get_args(kind)[0]
    if isinstance(value, list):
        return [revived(*typing.get_args(kind), item) for item in value]
    if value is not None and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{name: revived(hints[name], item) for name, item in value.items()})
    return value


def facts_of(scene):
    return revived(Facts, changed(SCENES["healthy"], SCENES[scene]))


@pytest.mark.parametrize("scene", SCENES)
def test_a_real_fault_gets_its_cause_and_no_other(scene):
    facts = dataclasses.replace(facts_of(scene), libraries=None)
    assert [f"{f.severity} {f.cause}" for f in diagnose(facts)] == EXPECTED[scene]


def test_the_libraries_that_were_left_out_are_named():
    first = diagnose(facts_of("healthy"))[0]
    assert first.cause == "cuda-library-missing"
    assert first.summary.startswith("Without libcublas.so.12, libcufft.so.11, libcusolver.so.11")


@pytest.mark.parametrize("scene", MASKS)
def test_the_simulated_driver_answers_as_the_real_one(driver, scene):
    real = facts_of(scene)
    probe = "from tfcontainer.node.probes.driver import probe; *_, d = probe(); "
    mask = real.host.environment["CUDA_VISIBLE_DEVICES"]
    env = {"CUDA_VISIBLE_DEVICES": mask, "LD_LIBRARY_PATH": driver.libcuda.parent}
    said = run(sys.executable, "-c", probe + "print(d.error, len(d.gpus))", env=env).stdout
    assert said == f"{real.driver.error} {len(real.driver.gpus)}\n"
