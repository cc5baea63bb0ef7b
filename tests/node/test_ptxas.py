"""Which ptxas XLA will take, and what `check` and `explain` say of it."""

import pytest

from tests.node.test_diagnosis import quadro
from tests.node.test_explain import EPOCHS, PASSED, explain
from tests.node.test_fit import told
from tests.support.toolkits import toolkit
from tfcontainer.node.facts import Build
from tfcontainer.node.probes.toolkit import probe
from tfcontainer.node.rules import diagnose

XLA_WARNING = (
    "E0000 00:00:1758870517.195873 3168446 ptx_compiler_helpers.cc:88] *** WARNING *** Invoking "
    "ptxas with version 12.1.105, which corresponds to a CUDA version <=12.6.2. CUDA versions "
    "12.x.y up to and including 12.6.2 miscompile certain edge cases around clamping."
)


def with_ptxas(version, capability, tensorflow="2.18.1", **changes):
    return quadro(tensorflow, toolkit__ptxas_version=version, gpu__capability=capability, **changes)


@pytest.mark.parametrize(
    ("version", "capability", "expected"),
    [
        ("12.0.76", 90, ["error ptxas-buggy"]),
        ("12.6.77", 90, ["error ptxas-buggy"]),
        ("12.6.85", 90, []),
        ("12.6.77", 75, []),
        ("12.3.103", 75, ["error ptxas-buggy"]),
        ("11.7.99", 75, ["error ptxas-too-old"]),
    ],
)
def test_only_an_unsound_ptxas_stops_a_job(version, capability, expected):
    assert told(with_ptxas(version, capability)) == expected


def test_a_program_of_the_c_api_is_stopped_from_wrong_results_too():
    assert told(with_ptxas("12.5.82", 90, request__library="/lib.so")) == ["error ptxas-buggy"]


@pytest.mark.parametrize(
    ("tensorflow", "version", "expected"),
    [
        ("2.12.1", "10.1.243", ["error ptxas-buggy"]),
        ("2.12.1", "11.0.221", ["error ptxas-buggy"]),
        ("2.12.1", "11.1.105", []),
        ("2.10.1", "11.0.221", ["warning ptxas-buggy"]),  # its Keras does without XLA
    ],
)
def test_a_ptxas_before_11_1_miscompiles(tensorflow, version, expected):
    assert told(with_ptxas(version, 75, tensorflow, build__cuda="11.2")) == expected


def test_the_fix_names_no_toolkit_that_miscompiles_too():
    nearby = {"/apps/cuda-12.2": "12.2.140", "/apps/cuda-12.8": "12.8.93"}
    (found,) = diagnose(with_ptxas("12.5.82", 90, toolkit__nearby=nearby))
    assert found.fix.endswith("--xla_gpu_cuda_data_dir=/apps/cuda-12.8")


def test_the_fix_changes_path_where_xla_looks_there_first():
    nearby = {"/apps/cuda-12.8": "12.8.93"}
    (found,) = diagnose(with_ptxas("12.2.140", 90, "2.15.1", toolkit__nearby=nearby))
    assert found.fix.startswith('export PATH=/apps/cuda-12.8/bin:"$PATH" XLA_FLAGS=')


@pytest.mark.parametrize(
    ("tensorflow", "in_data_dir", "taken"),
    [
        ("2.15.1", "12.8.93", "12.2.140"),
        ("2.16.2", "12.8.93", "12.8.93"),
        ("2.16.2", "11.7.99", "11.7.99"),
        ("2.17.1", "11.7.99", "12.2.140"),
        ("2.17.1", "12.3.103", "12.2.140"),
        ("2.16.2", "unreadable", "12.2.140"),
    ],
)
def test_the_ptxas_is_sought_as_that_release_seeks_it(
    tmp_path, monkeypatch, tensorflow, in_data_dir, taken
):
    data_dir = toolkit(tmp_path / "data", in_data_dir)
    monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_cuda_data_dir={data_dir}")
    monkeypatch.setenv("PATH", str(toolkit(tmp_path / "module", "12.2.140") / "bin"))
    *_, found = probe(Build(version=tensorflow))
    assert found.ptxas_version == taken


def test_xlas_own_word_of_miscompiling_counts_even_after_a_passed_check():
    assert [found.cause for found in explain(PASSED, XLA_WARNING, *EPOCHS)] == ["ptxas-buggy"]


def test_a_driver_older_than_ptxas_is_no_finding():
    line = (
        "W nvptx_compiler.cc:930] The NVIDIA driver's CUDA version is 12.2 which is older than the "
        "ptxas CUDA version (12.6.85). Because the driver is older than the ptxas version, XLA is "
        "disabling parallel compilation, which may slow down compilation."
    )
    assert explain(line, *EPOCHS) == []
