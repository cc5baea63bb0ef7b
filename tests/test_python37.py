"""What ships in images, under the real Python 3.7 that TensorFlow 1.15 needs."""

import json
import shutil

import pytest
import uv

from tests.support import toy
from tests.support.commands import ROOT, run
from tests.support.reports import CASES, causes
from tfcontainer.image import tfcheck
from tfcontainer.packages import tools
from tfcontainer.resolve import stack

PACKAGES = ("python", "libffi", "libgcc", "libstdcxx", "libzlib", "bzip2", "liblzma", "openssl")


@pytest.fixture(scope="module")
def python(big, downloads):
    """Runs the Python of the stack 1.15, with its NumPy, the toy TensorFlow and this checkout."""
    lock, prefix = toy.part_of(stack.find("1.15").lock(), *PACKAGES, "numpy"), big / "python3.7"
    program, packages = prefix / "bin/python", prefix / "lib/python3.7/site-packages"
    tools.install(lock.conda, prefix, prefix=prefix)
    wheels = [f"{package.name}=={package.version}" for package in lock.pypi]
    options = ["--no-deps", "--no-cache", "--system-certs", f"--python={program}"]
    run(uv.find_uv_bin(), "pip", "install", *options, *wheels)
    for folder in ("tensorflow", "tensorflow-2.22.0.dist-info"):
        (packages / folder).mkdir()
    shutil.copy(toy.TENSORFLOW, packages / "tensorflow/__init__.py")
    (packages / "checkout.pth").write_text(str(ROOT))
    assert run(program, "--version").stdout.startswith("Python 3.7.")
    return lambda *arguments, **options: run(program, "-IB", *arguments, **options).stdout


def test_every_module_is_imported(python):
    shipped = [*ROOT.glob("tfcontainer/node/**/*.py"), *ROOT.glob("tfcontainer/diagnosis/*.py")]
    files = [file.relative_to(ROOT) for file in shipped]
    names = [".".join(file.with_suffix("").parts) for file in files if file.stem != "__main__"]
    names += ["tfcontainer.env", "tfcontainer.training"]
    program = "import importlib, sys; print(*(importlib.import_module(name).__name__ "
    program += "for name in sys.argv[1:]))"
    assert python("-c", program, *names).split() == names


def test_check_computes_on_the_cpu(python):
    report = json.loads(python("-m", "tfcontainer.node", "--cpu", "--json"))
    assert report["facts"]["build"]["python"].startswith("3.7.")
    assert [case["name"] for case in report["facts"]["run"]["computations"]] == CASES


def test_check_asks_the_driver_and_names_causes(python, driver):
    env = {"LD_LIBRARY_PATH": driver.libcuda.parent, "SIM_FAIL": "cuDevicePrimaryCtxRetain:214"}
    report = json.loads(python("-m", "tfcontainer.node", "--json", env=env, status=1))
    assert causes(report) == ["cpu-only-build", "gpu-hardware-fault"]
    assert "[gpu-hardware-fault]" in python("-m", "tfcontainer.node", env=env, status=1)


def test_the_watcher_samples_and_explains(python, driver, tmp_path):
    watch = """if True:
        import os, sys
        os.dup2(1, 2)
        sys.argv[1:] = ["--", sys.executable, "-c", "import time; time.sleep(1); import pandas"]
        import tfcontainer.node.watch.__main__
    """
    env = {"LD_LIBRARY_PATH": driver.nvml.parent, "SIM_USE": tmp_path}
    printed = python("-c", watch, env=env, status=1)
    assert "[package-missing]" in printed
    assert "watcher stopped" not in printed


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("slurmstepd: error: *** JOB 1 ON a CANCELLED DUE TO TIME LIMIT ***", "slurm-time-limit"),
        (
            'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n'
            "    import pandas\nModuleNotFoundError: No module named 'pandas'",
            "package-missing",
        ),
    ],
)
def test_the_log_scanner_names_a_cause(python, log, cause):
    program = """if True:
        import sys
        from tfcontainer.diagnosis.judge import Evidence, judge
        from tfcontainer.diagnosis.logs.scan import scan
        log = scan([sys.stdin.buffer.read()])
        print(*(finding.cause for finding in judge(Evidence([log])).findings))
    """
    assert python("-c", program, input=f"Epoch 1/3\n{log}\n").split() == [cause]


def test_tfcheck_probes_from_inside_its_archive(python, tmp_path):
    archive = tmp_path / "a b/tfcheck.pyz"
    tfcheck.write(archive)
    # -S leaves out site-packages, and so this checkout. The probes' Python still has TensorFlow.
    own = python("-c", "import sys; print(sys.executable, end='')")
    report = json.loads(python("-S", archive, "check", "--cpu", "--json", "--python", own))
    assert [case["name"] for case in report["facts"]["run"]["computations"]] == CASES
    printed = python("-S", archive, "check", "--quick", "--python", own, status=1)
    assert "Fix: pip uninstall this TensorFlow, and pip install 'tensorflow[and-cuda]'" in printed
    printed = python("-S", archive, "explain", "-", input="OOM when allocating tensor", status=1)
    assert "[gpu-out-of-memory]" in printed
