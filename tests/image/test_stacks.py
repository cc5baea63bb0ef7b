"""Every stack, built and tried by `./inv stacks`. The results go to docs/measured.json.

The build runs `check --cpu`. Beyond that, TensorFlow starts once to compile for each GPU, once for
the rest, and once through its C API.
"""

import json
import shutil
import subprocess

import pytest

from docs import measured
from tests.support.caches import alone
from tests.support.commands import EVERYDAY, ROOT, tfcontainer
from tfcontainer.diagnosis.versions import numbers
from tfcontainer.node import catalogue, fit
from tfcontainer.node.fit import Fit
from tfcontainer.resolve import stack
from tfcontainer.runtime import labels

pytestmark = pytest.mark.stacks

GPU_STACKS = [name for name in stack.names() if stack.find(name).gpu]
# One for each way that CUDA comes: as an extra, with TensorRT, from conda, and to tensorflow-gpu.
CPU_STACKS = ["2.21-cpu", "2.14-cpu", "2.10-cpu", "1.15-cpu"]
# Neighbours share most packages, so each finds them in the cache.
STACKS = [catalogue.NIGHTLY, *sorted([*GPU_STACKS, *CPU_STACKS], key=numbers, reverse=True)]

COMPILE_FOR = (ROOT / "tests/support/compile_for.py").read_text()

# Probes the image once, and diagnoses those facts for a GPU of each capability.
DIAGNOSE = """
import json, sys
from tfcontainer.node import fit
from tfcontainer.node.rules import diagnose
from tfcontainer.node.facts import Request
from tfcontainer.node.gather import gather
from tfcontainer.node.probes import gpu_code, host
facts = gather(Request(quick=True, python=sys.executable), host.probe())
essential = [code for code in facts.gpu_code if code.library in fit.ESSENTIAL]
found = {
    "loaded": [library.name for library in facts.libraries if not library.error],
    "recorded": [code.library for code in gpu_code.on_record([c.path for c in essential])],
    "targets": {code.library: code.targets for code in essential},
    "elementwise": [target for code in essential for target in code.elementwise],
    "findings": {},
    "loadable": [],
}
for capability in fit.CAPABILITIES:
    facts.driver.gpus[0].capability = capability
    found["findings"][capability] = {f.cause: f.severity for f in diagnose(facts)}
    if all(fit.of_library(code, capability) != fit.Fit.CANNOT_WORK for code in essential):
        found["loadable"].append(str(capability))
print(json.dumps(found))
"""
PROGRAM = """
import contextlib, io, json, os, runpy, sys
import numpy as np, tensorflow as tf
from tfcontainer import env, training
found = {"gpus": env.list_available_gpus(), "flags": os.environ.get("XLA_FLAGS")}
if found["gpus"]:
    env.assert_gpu_available()
tf.config.experimental.set_visible_devices([], "GPU")
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    found["graph"] = int(session.run(tf.constant(6) * 7))
found["replicas"] = training.strategy().num_replicas_in_sync
found["tf_keras"] = "tf_keras" in tf.keras.Model.__module__
if os.path.exists("/opt/tf/cuda/lib64/libnvinfer.so.8"):
    from tensorflow.compiler.tf2tensorrt._pywrap_py_utils import get_loaded_tensorrt_version
    found["tensorrt"] = get_loaded_tensorrt_version()[:2]
sys.argv[1:] = ["--version"]
with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
    runpy.run_path("/opt/tf/bin/tensorboard", run_name="__main__")
found["tensorboard"] = printed.getvalue().strip()
print(json.dumps(found))
"""


@pytest.fixture(params=STACKS)
def built(request, big, runtime):
    image = big / "stack.sif"
    try:
        options = [f"--stack={request.param}", "--compression=zstd", f"--output={image}"]
        assert "Verified:" in tfcontainer("build", *options, timeout=1800).stdout
        # While it stays mounted, what one container has read is in memory for the next.
        holder = [runtime, "exec", "--no-privs", "--pwd=/", image, "cat"]
        with subprocess.Popen(holder, stdin=subprocess.PIPE):
            yield stack.find(request.param), image
    finally:
        image.unlink(missing_ok=True)
        if shutil.disk_usage(big).free < 15e9:
            tfcontainer("cache", "--clean")


def test_stack(built, inside, driver, store):
    chosen, image = built
    version = labels.read(image).own["tensorflow"]
    results = {"tensorflow": version, "size": image.stat().st_size, "passed": False}
    try:
        if chosen.gpu:
            probed = inside(image, "python", "-c", DIAGNOSE, options=["--nv"], driver=driver)
            probed = json.loads(probed.stdout)
            results |= measure_fit(probed, chosen, image, inside, driver)
        try_programs(chosen, image, inside, driver)
        if chosen.gpu:
            assert any("cupti" in name for name in probed["loaded"])
            assert probed["recorded"] == list(fit.ESSENTIAL)
            assert all(probed["targets"].values())
            assert disagreements(chosen, results, probed["findings"]) == []
        results["passed"] = True
    finally:
        with alone(store / "measured"):
            measured.record(chosen.name, results)


def measure_fit(probed, chosen, image, inside, driver):
    """What `check` says of each GPU, and what TensorFlow's compilers do where its code can load."""
    names = [name for name in probed["loaded"] if name.startswith(("libcudart.", "libcudnn."))]
    preload = ":".join(str(driver.stand_in(name)) for name in names)
    options = ["--nv", "--bind", driver.folder, "--env", f"LD_PRELOAD={preload}"]
    options += ["--env", f"SIM_CUDNN={labels.read(image).own['cudnn']}"]
    training = [each.replace(".", "") for each in chosen.gpu.compiles_for[:1]]  # it is slow
    command = ["python", "-c", COMPILE_FOR, *probed["loadable"], "--training", *training]
    trials = json.loads(inside(image, *command, options=options, driver=driver, timeout=900).stdout)
    # What fails on every GPU is beyond the simulation, and says nothing of any.
    simulated = {name: None for tried in trials.values() for name in tried if not tried[name]}
    faults = {
        gpu: {name: tried[name] for name in simulated if tried.get(name)}
        for gpu, tried in trials.items()
    }
    return {
        "targets": probed["targets"] | {"element-wise": probed["elementwise"]},
        "fit": {gpu: verdict(found).name for gpu, found in probed["findings"].items()},
        "simulated": list(simulated),
        "faults": {gpu: found for gpu, found in faults.items() if found},
    }


def verdict(findings):
    if "error" in findings.values():
        return Fit.CANNOT_WORK
    return Fit.COMPILES if "gpu-too-new" in findings else Fit.HAS_CODE


def disagreements(chosen, results, findings):
    """Where the stack's file, or node/fit.py's table of aborts, differs from what was measured."""
    wrong = []
    for gpu, name in results["fit"].items():
        claimed, faults = catalogue.fit_of(chosen.summary(), int(gpu)), results["faults"].get(gpu)
        if claimed is not Fit.CANNOT_WORK and (Fit[name] is not claimed or faults):
            wrong.append(f"{chosen.path.name} offers {gpu}, but: {findings[gpu]}, {faults}")
        if Fit[name] is Fit.HAS_CODE and claimed is not Fit.HAS_CODE:
            wrong.append(f"{chosen.path.name} omits {gpu}, though it has code for it")
        if claimed is Fit.HAS_CODE and findings[gpu]:
            wrong.append(f"check has a false alarm on {gpu}: {findings[gpu]}")
        aborts = any(fault.startswith("LLVM ERROR") for fault in (faults or {}).values())
        if aborts != fit.compiler_aborts(results["tensorflow"], int(gpu)):
            wrong.append(f"node/fit.py is wrong on whether the compiler aborts on {gpu}: {faults}")
    return wrong


def try_programs(chosen, image, inside, driver):
    release = numbers(labels.read(image).own["tensorflow"])
    node = {"options": ["--nv"], "driver": driver}
    env = {"TF_USE_LEGACY_KERAS": 1} if release >= (2, 16) else {}
    expected = {
        "gpus": ["GPU:0"] if chosen.gpu else [],
        "flags": "--xla_gpu_cuda_data_dir=/opt/tf/cuda" if chosen.gpu else None,
        "graph": 42,
        "replicas": 1,
        "tf_keras": release >= (2, 16),
        "tensorboard": chosen.lock().version("tensorboard"),
    }
    if chosen.name == "2.14":
        expected["tensorrt"] = [8, 5]
    assert json.loads(inside(image, "python", "-c", PROGRAM, env=env, **node).stdout) == expected

    inside(image, "check", "--cpu", "--library", "/opt/tf/lib/libtensorflow.so")
    inside(image, "bash", "-c", f"{EVERYDAY.read_text()}\npip check")
    has_headers = inside(image, "test", "-e", "/opt/tf/include/tensorflow/c/c_api.h", status=None)
    assert bool(has_headers.returncode) == any("headers" in lack for lack in chosen.lacks)
