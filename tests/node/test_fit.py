"""The three verdicts on a build and a GPU. The targets are those read from the official wheels."""

import pytest

from tests.node.test_diagnosis import quadro
from tfcontainer.node import fit
from tfcontainer.node.facts import Gpu, GpuCode, Library
from tfcontainer.node.fit import Fit
from tfcontainer.node.rules import diagnose

BINARIES = ["sm_60", "sm_70", "sm_80", "sm_89"]
FROM_TURING = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "compute_120", "sm_120"]


def node(version, capability, *libraries, **changes):
    ptx = "compute_90a" if "2.17" <= version < "2.21" else "compute_90"
    targets = [*BINARIES, "compute_90", "sm_90"]
    tensorflow = GpuCode("TensorFlow", "/env/tensorflow", targets, True, [*BINARIES, ptx])
    usual = {
        "facts__gpu_code": [tensorflow, *libraries],
        "gpu__capability": capability,
        "driver__cuda": "12.9",
        "facts__toolkit": None,
    }
    return quadro(version, **usual | changes)


def told(facts):
    return [f"{found.severity} {found.cause}" for found in diagnose(facts)]


@pytest.mark.parametrize(
    ("target", "has_code", "compiles"),
    [
        ("sm_80", [80, 86, 89], []),
        ("sm_90a", [90], []),
        ("sm_100", [100, 103], []),
        ("compute_90", [], [90, 100, 103, 120, 121]),
        ("compute_90a", [], [90]),
        ("compute_100f", [], [100, 103]),
    ],
)
def test_which_gpus_a_target_serves(target, has_code, compiles):
    fits = {each: fit.of_targets([target], each) for each in fit.CAPABILITIES}
    assert [each for each in fits if fits[each] is Fit.HAS_CODE] == has_code
    assert [each for each in fits if fits[each] is Fit.COMPILES] == compiles


@pytest.mark.parametrize("version", ["2.17.1", "2.20.0", "2.22.0", "2.23.0.dev20261202"])
@pytest.mark.parametrize("capability", [60, 75, 86, 90])
def test_no_word_of_a_gpu_that_it_has_code_for(version, capability):
    assert told(node(version, capability)) == []


@pytest.mark.parametrize(
    ("version", "capability", "stack"),
    [
        *[("2.17.1", 100, "nightly"), ("2.18.1", 121, "nightly"), ("2.20.0", 120, "2.22")],
        *[("2.22.0", 100, "nightly"), ("2.22.0", 103, "nightly"), ("2.22.0", 121, "nightly")],
    ],
)
def test_what_cannot_work_is_an_error_that_names_a_stack_that_can(version, capability, stack):
    (found,) = diagnose(node(version, capability))
    assert (found.severity, found.cause) == ("error", "gpu-too-new")
    assert found.fix.endswith(f"tfcontainer build --stack {stack}")


@pytest.mark.parametrize(
    ("version", "capability"),
    [("2.22.0", 120), *(("2.23.0.dev20261202", each) for each in (100, 103, 120, 121))],
)
def test_what_compiles_at_first_use_is_a_warning(version, capability):
    (found,) = diagnose(node(version, capability, surroundings__compile_cache="/scratch/me/.nv"))
    assert (found.severity, found.cause) == ("warning", "gpu-too-new")
    assert "in /scratch/me/.nv, so only the first job waits" in str(found)
    assert "--stack" not in found.fix


@pytest.mark.parametrize(
    "changes",
    [
        {"surroundings__compile_cache_is_writable": False},
        {"host__environment": {"CUDA_CACHE_DISABLE": "1"}},
    ],
)
def test_with_no_cache_every_job_pays(changes):
    assert "Every job will compile them again" in str(*diagnose(node("2.22.0", 120, **changes)))


def test_a_build_from_source_with_binaries_for_blackwell_passes():
    own = GpuCode("TensorFlow", "/env/tensorflow", ["sm_90", "sm_100"], True)
    assert told(node("2.22.0", 100, facts__gpu_code=[own])) == []


def with_cuda_10(capability, version="1.15.5"):
    old = GpuCode("TensorFlow", "/env/tensorflow", ["sm_35", "compute_70", "sm_70"], True)
    return node(version, capability, facts__gpu_code=[old], build__cuda="10.0")


@pytest.mark.parametrize("capability", fit.CAPABILITIES[fit.CAPABILITIES.index(80) :])
def test_cuda_10_is_an_error_from_the_a100_on(capability):
    assert told(with_cuda_10(capability)) == ["error gpu-too-new"]


@pytest.mark.parametrize("capability", [70, 75])
def test_cuda_10_passes_on_the_gpus_of_its_time(capability):
    assert told(with_cuda_10(capability)) == []


@pytest.mark.parametrize(
    ("capability", "stack"), [(80, "2.4"), (89, "2.4"), (90, "2.16"), (100, "nightly")]
)
def test_cuda_10_is_pointed_to_the_oldest_stack_that_fits(capability, stack):
    (found,) = diagnose(with_cuda_10(capability))
    assert found.fix.endswith(f"tfcontainer build --stack {stack}")


def test_cuda_10_is_offered_an_older_gpu_first():
    (found,) = diagnose(with_cuda_10(80, "2.3.4"))
    assert found.fix.startswith("Ask for a GPU from before the A100, such as a V100")


def test_a_cudnn_with_no_code_for_the_gpu_gets_one_that_has():
    cudnn = GpuCode("cuDNN", "/env/lib/nvidia/cudnn/lib/libcudnn_ops.so.9", FROM_TURING, True)
    (found,) = diagnose(node("2.21.0", 70, cudnn, cudnn__version="9.29.0"))
    assert (found.severity, found.cause) == ("error", "gpu-too-old")
    assert "cuDNN 9.29.0 has code for 7.5, 8.0" in found.summary
    assert "'nvidia-cudnn-cu12>=9.3,<9.11'" in found.fix
    assert "--stack" not in found.fix  # it is a line to paste


@pytest.mark.parametrize(
    ("library", "is_complete", "gpus", "expected"),
    [
        ("cuBLAS", True, 1, ["error gpu-too-old"]),
        ("cuBLAS", False, 1, []),
        ("cuSOLVER", True, 1, ["warning gpu-too-old"]),
        ("NCCL", True, 1, []),
        ("NCCL", True, 8, ["warning gpu-too-old"]),
    ],
)
def test_only_a_library_that_training_needs_stops_a_job(library, is_complete, gpus, expected):
    code = GpuCode(library, "/lib", FROM_TURING, is_complete)
    cards = [Gpu(index, "V100", 70) for index in range(gpus)]
    facts = node("2.21.0", 70, code, driver__gpus=cards, surroundings__shm_free_mib=9999)
    assert told(facts) == expected


@pytest.mark.parametrize(
    ("version", "changes", "cause", "stack"),
    [
        ("2.21.0", {"driver__cuda": "12.0"}, "driver-too-old", "2.20"),
        ("2.22.0", {"driver__cuda": "12.0"}, "driver-too-old", "2.20"),
        ("2.22.0", {"gpu__has_virtual_memory": False}, "gpu-feature-missing", "2.21"),
    ],
)
def test_what_the_newest_releases_die_without(version, changes, cause, stack):
    (found,) = diagnose(node(version, 80, **changes))
    assert (found.severity, found.cause) == ("error", cause)
    assert found.fix.endswith(f"--stack {stack}")
    assert told(node(f"{stack}.0", 80, **changes)) == []


def test_the_nightly_needs_no_new_driver_and_has_a_flag_for_virtual_gpus():
    version, virtual = "2.23.0.dev20261202", {"gpu__has_virtual_memory": False}
    assert told(node(version, 80, driver__cuda="12.0")) == []
    (found,) = diagnose(node(version, 80, **virtual))
    assert found.fix == 'export XLA_FLAGS="$XLA_FLAGS --xla_gpu_experimental_vmm_disabled"'
    flags = {"XLA_FLAGS": "--xla_gpu_experimental_vmm_disabled"}
    assert told(node(version, 80, host__environment=flags, **virtual)) == []


@pytest.mark.parametrize("cuda", ["10.1", "12.5"])
def test_a_build_that_names_no_cudnn(cuda):
    names = ("libcublas.so.12", "libcudnn.so.9")
    absent = [Library(name, error="not found", missing=name) for name in names]
    facts = node("2.18.1", 70, build__cuda=cuda, build__cudnn=None, facts__libraries=absent)
    assert told(facts) == ["error cuda-library-missing"]
