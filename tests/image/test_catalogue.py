"""Choosing a stack."""

import json
import re
import shutil

import pytest

from tests.support.commands import ROOT, answer, refusal
from tfcontainer.host import paths
from tfcontainer.node import catalogue, gpu_models
from tfcontainer.resolve import locks, stack


def listed(capsys, *options):
    return [entry["name"] for entry in json.loads(answer(capsys, "stacks", "--json", *options))]


def test_every_release_is_there_the_newest_first(capsys):
    releases = [*(f"2.{minor}" for minor in range(22, -1, -1)), "1.15"]
    assert listed(capsys) == [name for release in releases for name in (release, f"{release}-cpu")]


@pytest.mark.parametrize("name", stack.names()[2:])
def test_a_cpu_stack_is_its_gpu_stack_less_cuda(name):
    gpu, cpu = stack.find(name), stack.find(f"{name}-cpu")
    whole, cut = gpu.lock(), locks.current(cpu)
    assert (cpu.name, cpu.gpu, cut.pins) == (f"{name}-cpu", None, cpu.pins.digest)
    assert cpu.summary() == {key: gpu.summary()[key] for key in ("tensorflow", "python")}
    for text in (cut.text(), str(cpu.pins.conda + cpu.pins.pypi), str(cpu.lacks)):
        assert not re.search("(?i)cuda|cudnn|nvidia|tensorrt|rdma", text)
    dropped = set(whole.conda + whole.pypi) - set(cut.conda + cut.pypi)
    others = {p.name for p in dropped if not re.match("nvidia-|cud|tensorrt", p.name)}
    assert others == {"rdma-core", "libnl", "libsystemd0"}


@pytest.mark.parametrize("name", stack.names())
def test_every_stack_has_the_tools(name):
    found = stack.find(name)
    lock = found.lock()
    assert set(found.pins.tools) <= set(lock.tools) <= {package.name for package in lock.conda}


def test_the_catalogue_that_check_reads_is_fresh():
    assert catalogue.PATH.read_text() == locks.catalogue_text()


@pytest.mark.parametrize(
    ("options", "newest", "oldest"),
    [
        ("--gpu=V100", "2.22", "1.15"),
        ("--gpu=A100 --driver=470.82", "2.14", "2.4"),
        ("--driver=525", "2.20", "1.15"),
        ("--driver=530", "2.22", "1.15"),
        ("--gpu=rtx_5090", "2.22", "nightly"),
        ("--gpu=B200", "nightly", "nightly"),
        ("--gpu=Blackwell", "nightly", "nightly"),
        ("--driver=418.67", "2.3", "1.15"),
        ("--gpu=3.7", "2.14", "1.15"),
    ],
)
def test_only_those_that_fit_are_listed(capsys, options, newest, oldest):
    names = listed(capsys, *options.split())
    assert (names[0], names[-1], "2.22-cpu" in names) == (newest, oldest, False)


@pytest.mark.parametrize(
    ("gpu", "generation"),
    [
        ("Tesla V100-SXM2-32GB", "Volta"),
        ("NVIDIA A100 80GB PCIe", "Ampere"),
        ("Quadro RTX 6000", "Turing"),
        ("RTX A6000", "Ampere"),
        ("RTX 6000 Ada", "Ada"),
        ("NVIDIA RTX 6000 Ada Generation", "Ada"),
        ("NVIDIA H100 80GB HBM3", "Hopper"),
        ("nvidia_h100_80gb_hbm3_3g.40gb", "Hopper"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", "Ampere"),
        ("Quadro P5000", "Pascal"),
        ("Quadro GV100", "Volta"),
        ("gh200", "Hopper"),
        ("sm_120", "Blackwell"),
        ("pascal", "Pascal"),
        ("MI250", None),
    ],
)
def test_gpus_by_the_names_that_clusters_use(gpu, generation):
    assert gpu_models.generation(gpu) == generation


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--gpu=MI250", 2, "such as 8.0"),
        ("--driver=12.4", 2, "Driver Version"),
        ("--gpu=13.0", 1, "no stack"),
    ],
)
def test_refusals(capsys, option, status, message):
    code, printed = refusal(capsys, "stacks", option)
    assert (code, message in printed) == (status, True)


@pytest.mark.parametrize(
    ("choice", "name"),
    [
        *[("latest", "2.22"), ("2.18.1", "2.18"), ("2.1", "2.1"), ("2.10", "2.10")],
        *[("2.22.0-cpu", "2.22-cpu"), ("2.15.1-CPU", "2.15-cpu"), ("latest-cpu", "2.22-cpu")],
    ],
)
def test_other_names(choice, name):
    assert stack.find(choice).name == name


def test_the_nightly_is_locked_in_the_cache_and_never_chosen_unasked(capsys):
    nightly = stack.find("nightly")
    assert (nightly.comes_locked, nightly.lock_path.is_relative_to(paths.cache())) == (False, True)
    assert "nightly" not in [*stack.all_names(), *listed(capsys, "--gpu=H100")]


def test_a_users_stack_is_locked_on_first_use(downloads, tmp_path):
    shutil.copy(ROOT / "images/stacks/2.22-cpu.toml", tmp_path / "mine.toml")
    lock = locks.current(stack.find(str(tmp_path / "mine.toml")))
    assert (lock.version("tensorflow-cpu"), "rsync" in lock.tools) == ("2.22.0", True)
    assert (tmp_path / "mine.lock").exists()


@pytest.mark.parametrize(
    ("name", "nearest"), [("1.16", "2.0 or 1.15"), ("3.0.1", "2.22"), ("1.4", "1.15")]
)
def test_an_absent_stack_is_answered_with_its_neighbours(capsys, name, nearest):
    _, printed = refusal(capsys, "build", "--stack", name)
    assert f"choose {nearest}. 'tfcontainer stacks'" in printed
