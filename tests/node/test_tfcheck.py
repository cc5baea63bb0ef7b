"""tfcheck.pyz, under a Python that cannot import tfcontainer. test_python37.py runs it too."""

import gzip
import json
import os
import re
import sys

import pytest
import zstandard

from tests.support.commands import ROOT, run
from tfcontainer.history.explain import explain
from tfcontainer.image import tfcheck

BARE_PYTHON = os.path.realpath(sys.executable)
CORPUS = ROOT / "tests/node/corpus"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handed over")
    run(sys.executable, "-m", "invoke", "tfcheck", f"--output={folder}/tfcheck.pyz", cwd=ROOT)
    return folder / "tfcheck.pyz"


@pytest.fixture
def tool(archive, tmp_path):
    return lambda *words, **options: run(
        BARE_PYTHON, "-IS", archive, *words, cwd=tmp_path, **options
    )


def test_the_archive_is_reproducible(archive, tmp_path):
    tfcheck.write(tmp_path / "again.pyz")
    assert (tmp_path / "again.pyz").read_bytes() == archive.read_bytes()


def test_check_asks_the_driver_in_a_child_process(tool, driver):
    env = {"LD_LIBRARY_PATH": driver.libcuda.parent}
    report = json.loads(tool("check", "--json", "--python", BARE_PYTHON, env=env, status=1).stdout)
    assert [gpu["name"] for gpu in report["facts"]["driver"]["gpus"]] == ["Simulated GPU"]
    assert report["facts"]["failures"] == []


def test_an_image_is_checked_through_the_runtime(tool):
    assert "apptainer exec --nv tf.sif python3" in tool("check", "tf.sif", status=2).stderr


def test_explain_finds_what_tfcontainer_finds(tool, tmp_path):
    log = CORPUS / "keras-2-optimizer.log"
    (tmp_path / "slurm-7.out").write_bytes(gzip.compress(log.read_bytes()))
    report = json.loads(tool("explain", "--json", "7", status=1).stdout)
    expected = explain(str(log))
    assert [found["cause"] for found in report["findings"]] == [f.cause for f in expected.findings]
    assert report["facts"]["outcome"] == "failed"
    assert "The run finished." in tool("explain", CORPUS / "trains.log").stdout


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("log.zst", "with zstd")])
def test_a_log_that_cannot_be_read(tool, tmp_path, name, cause):
    (tmp_path / "log.zst").write_bytes(zstandard.compress(b"Killed\n"))
    assert re.fullmatch(f"error: .*{cause}.*\n  Fix: .*\n", tool("explain", name, status=1).stderr)


def test_explain_names_the_archive_and_quotes_the_log_as_it_is(tool, archive):
    log = "$ tfcontainer check: Could not load dynamic library 'libcudnn.so.8'\nEpoch 1/2\n"
    log += "1/1 [======] - 1s 1s/step\n"
    first = json.loads(tool("explain", "--json", "-", input=log, status=1).stdout)["findings"][0]
    assert "$ tfcontainer check: Could not" in first["evidence"][0]
    assert f"python3 '{archive}' check --python PYTHON" in first["fix"]


def test_check_needs_no_tfcontainer_for_its_fix(tool, driver):
    env = {"LD_LIBRARY_PATH": driver.libcuda.parent, "SLURM_JOB_ID": "7"}
    env["SLURM_SUBMIT_HOST"] = os.uname().nodename
    report = json.loads(tool("check", "--json", "--python", BARE_PYTHON, env=env, status=1).stdout)
    fixes = {found["cause"]: found["fix"] for found in report["findings"]}
    assert fixes["not-on-allocated-node"].endswith("which starts it on the job's node.")
