"""Each cause, staged in a real image, through the real probe that finds it and the diagnosis.

The other probes' facts are those of a healthy node, gathered once in the same image.
"""

import json
import shutil

import pytest

from tests.support.commands import ROOT, need, run
from tests.support.fatbins import fatbin
from tests.support.reports import SITE_PACKAGES, causes

DRIVER = ["driver", "nvml"]


def prober(inside, image, driver, folder):
    """Returns a function that probes the named facts again, and gives the report."""
    folder.mkdir()
    shutil.copy(ROOT / "tests/support/reprobe.py", folder)

    def reprobe(*facts, options=(), env=()):
        options = ["--nv", "--bind", f"{folder}:/work", "--pwd", "/work", *options]
        command = ["python", "-I", "/work/reprobe.py", "/work/healthy", *facts]
        return inside(image, *command, action="run", options=options, driver=driver, env=dict(env))

    reprobe()
    return lambda *facts, **keywords: json.loads(reprobe(*facts, **keywords).stdout)


@pytest.fixture(scope="module")
def on_gpu(inside, gpu_image, driver, big):
    return prober(inside, gpu_image, driver, big / "gpu-facts")


@pytest.fixture(scope="module")
def on_cpu(inside, cpu_image, driver, big):
    return prober(inside, cpu_image, driver, big / "cpu-facts")


def workers(*addresses):
    return json.dumps({"cluster": {"worker": addresses}})


@pytest.mark.parametrize(
    ("cause", "env"),
    [
        ("visible-devices-wrong", {"CUDA_VISIBLE_DEVICES": ""}),
        ("visible-devices-wrong", {"CUDA_VISIBLE_DEVICES": "3"}),
        ("no-gpu-requested", {"SIM_GPUS": 0, "SLURM_JOB_ID": 7}),
        ("driver-too-old", {"SIM_CUDA": 11040}),
        ("driver-kernel-mismatch", {"SIM_FAIL": "cuInit:803"}),
        ("stub-libcuda", {"SIM_FAIL": "cuInit:34"}),
        ("fabric-manager-down", {"SIM_FAIL": "cuInit:802"}),
        ("nvidia-uvm-not-loaded", {"SIM_FAIL": "cuInit:999"}),
        ("driver-kernel-mismatch", {"SIM_FAIL": "cuInit:100,nvmlInit_v2:18"}),
        ("gpu-too-old", {"SIM_CAPABILITY": 37}),
        ("gpu-too-new", {"SIM_CAPABILITY": 100}),
        ("gpu-feature-missing", {"SIM_VIRTUAL_MEMORY": 0}),
        ("gpu-exclusive-busy", {"SIM_COMPUTE_MODE": 3, "SIM_FAIL": "cuDevicePrimaryCtxRetain:46"}),
        ("gpu-memory-taken", {"SIM_FAIL": "cuDevicePrimaryCtxRetain:2"}),
        ("gpu-hardware-fault", {"SIM_FAIL": "cuDevicePrimaryCtxRetain:214"}),
        ("nvml-missing", {"SIM_FAIL": "nvmlInit_v2:9"}),
    ],
)
def test_a_fault_of_the_node_is_named_alone(on_gpu, cause, env):
    report = on_gpu(*DRIVER, env=env)
    assert (report["ok"], causes(report)) == (False, [cause])


@pytest.mark.parametrize("env", [{"SIM_CUDA": 11040}, {"SIM_CAPABILITY": 37}])
def test_a_stack_that_fits_is_named(on_gpu, env):
    assert on_gpu(*DRIVER, env=env)["findings"][0]["fix"].endswith("build --stack 2.14")


@pytest.mark.parametrize("capability", [60, 70, 86, 90])
def test_no_false_alarm_on_a_driver_that_shows_an_older_cuda_12(on_gpu, capability):
    report = on_gpu(*DRIVER, env={"SIM_CUDA": 12010, "SIM_CAPABILITY": capability})
    assert report["findings"] == []


def test_a_gpu_newer_than_the_build_is_a_warning(on_gpu):
    report = on_gpu(*DRIVER, env={"SIM_CAPABILITY": 120})
    assert (report["ok"], causes(report)) == (True, ["gpu-too-new"])
    assert report["facts"]["host"]["environment"]["CUDA_CACHE_MAXSIZE"] == str(4 << 30)


def test_a_modules_cudnn_with_no_code_for_the_gpu(on_gpu, scratch):
    need("gcc", install="gcc libc6-dev")
    (scratch / "kernels").write_bytes(fatbin("sm_80", "sm_90a", "compute_120"))
    source = 'asm(".section .nv_fatbin, \\"a\\"; .incbin \\"kernels\\"; .text");'
    run("gcc", "-shared", "-xc", "-", "-o", "libcudnn_ops.so.9", input=source, cwd=scratch)
    options = ["--bind", scratch, "--env", f"LD_LIBRARY_PATH={scratch}"]
    found = on_gpu("libraries", options=options)["findings"]
    assert "cuDNN 9.10.2 has code for 8.0, 9.0, 12.0." in found[0]["summary"]
    assert f"Take {scratch} out of LD_LIBRARY_PATH" in found[0]["fix"]


def test_a_compat_library_that_hides_the_driver(on_gpu, driver, scratch):
    (scratch / "compat").mkdir()
    shutil.copy(driver.libcuda, scratch / "compat")
    options = ["--bind", scratch, "--env", f"LD_LIBRARY_PATH={scratch}/compat"]
    report = on_gpu(*DRIVER, options=options, env={"SIM_FAIL": "cuInit:804"})
    assert causes(report) == ["compat-libcuda-unusable"]


def test_a_modules_older_cudnn_that_hides_the_images(on_gpu, scratch):
    need("gcc", install="gcc libc6-dev")
    source = "unsigned long cudnnGetVersion(void) { return 90100; }"
    run("gcc", "-shared", "-xc", "-", "-o", scratch / "libcudnn.so.9", input=source)
    report = on_gpu("libraries", options=["--bind", scratch, "--env", f"LD_LIBRARY_PATH={scratch}"])
    assert causes(report) == ["cudnn-version-mismatch"]
    assert f"Take {scratch} out of LD_LIBRARY_PATH" in report["findings"][0]["fix"]


def test_a_missing_libdevice(on_gpu, scratch):
    options = ["--bind", f"{scratch}:{SITE_PACKAGES}/nvidia/cuda_nvcc/nvvm/libdevice"]
    assert causes(on_gpu("toolkit", options=options)) == ["libdevice-not-found"]


def test_a_tensorflow_that_env_puts_first_is_named_and_judged(on_gpu, scratch):
    (scratch / "tensorflow").mkdir()
    (scratch / "tensorflow/__init__.py").touch()
    report = on_gpu("build", options=["--bind", scratch, "--env", f"PYTHONPATH={scratch}"])
    assert causes(report) == ["cpu-only-build", "pythonpath-leak"]


@pytest.mark.parametrize(
    ("cause", "env"),
    [
        ("tmpdir-not-bound", {"TMPDIR": "/scratch/tmp"}),
        ("path-not-bound", {"SLURM_SUBMIT_DIR": "/scratch/project"}),
        ("ld-preload-leak", {"APPTAINERENV_LD_PRELOAD": "/apps/xalt/libxalt_init.so"}),
        ("nccl-wrong-interface", {"NCCL_SOCKET_IFNAME": "ib9"}),
        ("grpc-proxy", {"TF_CONFIG": workers("a:1", "b:1"), "http_proxy": "http://u:hunter2@p"}),
        ("grpc-port-in-use", {"TF_CONFIG": workers("a:1", "a:1")}),
    ],
)
def test_what_may_trip_a_program_later_is_a_warning(on_cpu, cause, env):
    report = on_cpu("surroundings", env=env)
    assert (report["ok"], causes(report)) == (True, [cause])
    assert "hunter2" not in json.dumps(report)


def test_keras_2_asked_for_but_missing(on_cpu, scratch):
    options, env = ["--bind", f"{scratch}:{SITE_PACKAGES}/tf_keras"], {"TF_USE_LEGACY_KERAS": 1}
    assert causes(on_cpu("build", options=options, env=env)) == ["tf-keras-missing"]


def test_a_read_only_working_folder(on_cpu):
    assert causes(on_cpu("surroundings", options=["--pwd", "/opt/tf"])) == ["image-read-only"]


def test_a_hosts_numpy_in_the_user_site(on_cpu, scratch):
    packages = scratch / ".local/lib/python3.12/site-packages"
    for name in ("numpy", "numpy-1.19.5.dist-info"):
        (packages / name).mkdir(parents=True)
    (packages / "numpy/__init__.py").touch()
    options = ["--home", scratch, "--env", "PYTHONNOUSERSITE=0"]
    report = on_cpu("build", options=options)
    assert causes(report) == ["user-site-leak", "numpy-abi-mismatch"]
