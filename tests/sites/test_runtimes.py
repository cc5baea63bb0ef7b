"""What other runtimes, and a host's own libraries and settings, would do to a job."""

import json
import os
import re

import pytest

from tests.support.commands import ROOT, answer, need, run, tfcontainer
from tests.support.images import folder_image
from tests.support.launching import runtimes_arguments

SITE_PACKAGES = "/opt/tf/lib/python3.12/site-packages"
FROM_THE_HOST = "/.singularity.d/libs"


def library(path, source, *options):
    need("gcc", install="gcc libc6-dev")
    path.parent.mkdir(exist_ok=True)
    naming = f"-Wl,-soname,{path.name}"
    run(
        "gcc",
        "-shared",
        "-fPIC",
        "-nostdlib",
        naming,
        "-o",
        path,
        "-xc",
        "-",
        *options,
        input=source,
    )
    return path


@pytest.fixture
def newer_libgl(scratch):
    """Options that give the container a libGL which needs glibc 2.38, as Debian 13's does."""
    (versions := scratch / "versions").write_text("GLIBC_2.38 { newer; };")
    libc = library(scratch / "libc.so.6", "void newer() {}", f"-Wl,--version-script={versions}")
    source = "void newer(); void draw() { newer(); }"
    libgl = library(scratch / "libGL.so.1", source, "-xnone", libc)
    return [f"--bind={libgl}:{FROM_THE_HOST}/libGL.so.1"]


def causes(inside, image, options):
    report = json.loads(inside(image, "check", "--quick", "--json", options=options).stdout)
    return [found["cause"] for found in report["findings"]]


def test_a_hosts_libgl_is_no_fault_where_no_package_needs_it(inside, toy_image, newer_libgl):
    assert causes(inside, toy_image, newer_libgl) == []


@pytest.mark.parametrize(
    ("image_has_libgl", "search_path", "loads"),
    [(False, "disable", False), (True, "disable", True), (True, "enable", False)],
    ids=["the-only-one", "behind-pythons-rpath", "before-a-runpath"],
)
def test_it_is_a_fault_exactly_where_a_package_then_fails_to_load(
    inside, toy_image, scratch, newer_libgl, image_has_libgl, search_path, loads
):
    own = library(scratch / "own/libGL.so.1", "void draw() {}")
    linking = ["-xnone", own, f"-Wl,--{search_path}-new-dtags,-rpath,$ORIGIN"]
    qt = library(scratch / "qt/libQt5Gui.so.5", "void draw(); void f() { draw(); }", *linking)
    options = [*newer_libgl, f"--bind={qt.parent}:{SITE_PACKAGES}/opencv_python.libs"]
    if image_has_libgl:
        options.append(f"--bind={own}:/opt/tf/lib/libGL.so.1")
    load = f"import ctypes; ctypes.CDLL('{SITE_PACKAGES}/opencv_python.libs/{qt.name}'); print(1)"
    loaded = inside(toy_image, "sh", "-c", f'python -c "{load}" 2>/dev/null || :', options=options)
    assert bool(loaded.stdout) == loads
    assert causes(inside, toy_image, options) == ([] if loads else ["nv-glibc-mismatch"])


@pytest.fixture
def as_apptainer_1_5(scratch):
    """Options that add its rule for --nv, at the same point: just after 99-base.sh and --env."""
    rule = (
        f'[ "$LD_LIBRARY_PATH" != {FROM_THE_HOST} ] || LD_LIBRARY_PATH=/opt/tf/lib:{FROM_THE_HOST}'
    )
    (scratch / "rule.sh").write_text(rule)
    return [f"--bind={scratch}/rule.sh:/.singularity.d/env/99-default-path.sh"]


def library_path(inside, image, options):
    return inside(image, "printenv", "LD_LIBRARY_PATH", options=options).stdout.strip()


def test_the_images_libraries_stay_off_the_library_path(inside, toy_image, as_apptainer_1_5):
    """There they would outrank the RUNPATH by which a venv's TensorFlow finds its own."""
    assert library_path(inside, toy_image, as_apptainer_1_5) == FROM_THE_HOST


def test_without_the_images_own_setting_they_would_not(
    inside, toy_image, scratch, as_apptainer_1_5
):
    (scratch / "empty").touch()
    options = [*as_apptainer_1_5, f"--bind={scratch}/empty:/opt/tf/etc/tfcontainer/variables.sh"]
    assert library_path(inside, toy_image, options).startswith("/opt/tf/lib:")


def test_a_users_own_library_path_is_kept(inside, toy_image, as_apptainer_1_5):
    options = [*as_apptainer_1_5, "--env=LD_LIBRARY_PATH=/mine"]
    assert library_path(inside, toy_image, options) == f"/mine:{FROM_THE_HOST}"


def test_no_loop_in_the_images_scripts_sets_a_local_variable():
    """Up to Singularity 3.8.0, the built-in shell leaves such a variable empty."""
    files = [*ROOT.glob("singularity/*.sh"), *ROOT.glob("images/rootfs/opt/tf/etc/*/*.sh")]
    text = "".join(file.read_text() for file in files)
    local = set(re.findall(r"\b\w+", " ".join(re.findall(r"(?m)^ *local (.*)", text))))
    assert local
    assert local.isdisjoint(re.findall(r"(?m)^ *for (\w+) in", text))


def test_singularityce_is_kept_out_of_its_oci_mode(tmp_path, capsys, monkeypatch):
    """That mode passes on none of the job's variables, such as CUDA_VISIBLE_DEVICES."""
    monkeypatch.setenv("SINGULARITY_OCI", "1")
    script = answer(capsys, "script", "--gpus=0", folder_image(tmp_path / "tf"), "--", "true")
    seen = runtimes_arguments(script, 'printf "%s\\0" "$SINGULARITY_NO_OCI" "$SINGULARITY_OCI"')
    assert seen == ["1", ""]


def test_a_gpu_job_has_the_nodes_nccl_conf(gpu_image, driver, scratch):
    if os.getuid():
        pytest.skip("making mounts needs root")
    (scratch / "etc").mkdir()
    (scratch / "etc/nccl.conf").write_text("NCCL_IB_HCA=mlx5_1\n")
    command = ["--check=off", "--watch=off", gpu_image, "--", "cat", "/etc/nccl.conf"]
    script = tfcontainer("script", *command, cwd=scratch).stdout
    mount = f'mount -t overlay -o lowerdir={scratch}/etc:/etc etc /etc && exec "$@"'
    node = ["unshare", "--mount", "sh", "-c", mount, "sh", *driver.node]
    assert run(*node, "bash", input=script).stdout == "NCCL_IB_HCA=mlx5_1\n"


def test_xla_has_a_toolkit_to_fall_back_on(inside, gpu_image):
    """A script may replace XLA_FLAGS. TensorFlow before 2.15 then looks only there."""
    script = "cd /usr/local/cuda && test -f nvvm/libdevice/libdevice.10.bc && bin/ptxas --version"
    assert "Cuda compilation tools" in inside(gpu_image, "sh", "-c", script).stdout


def test_a_bind_at_that_path_does_not_cover_the_images_toolkit(inside, gpu_image, scratch):
    options = [f"--bind={scratch}:/usr/local/cuda"]
    inside(gpu_image, "test", "-x", "/opt/tf/cuda/bin/ptxas", options=options)
