"""What it is like to live in the image."""

import json
import signal
import subprocess

import pytest
from packaging.utils import canonicalize_name

from tests.support import packages
from tests.support.commands import run, tfcontainer

FLAG = "--xla_gpu_cuda_data_dir="
both_actions = pytest.mark.parametrize("action", ["run", "exec"])


def test_everyday_tools_work(inside, cpu_image):
    script = """set -euo pipefail
        for tool in bash awk bzip2 curl diff find git grep gzip hostname less nano pip pip3 \
            ps python python3 sed tar xargs xz ldd; do "$tool" --version >/dev/null 2>&1 </dev/null
        done
        /usr/bin/env python3 -c 'import bz2, lzma, sqlite3, ssl, zlib'
        /bin/sh -c 'which unzip' && id -un && getent hosts localhost && pip check
    """
    assert "No broken requirements" in inside(cpu_image, "bash", "-c", script).stdout


def test_console_scripts_work(inside, cpu_image):
    assert "2.22" in inside(cpu_image, "tensorboard", "--version").stdout
    assert "usage:" in inside(cpu_image, "tf_upgrade_v2", "--help").stdout


def test_nothing_names_the_folder_it_was_built_in(inside, cpu_image, store):
    places = ["/opt/tf", "/etc/ld.so.cache", "/.singularity.d"]
    found = inside(cpu_image, "grep", "-rlF", str(store), *places, status=1)
    assert found.stdout + found.stderr == ""


def test_text_is_utf8_whatever_the_hosts_locale(inside, cpu_image):
    env = {"LANG": "de_DE.ISO-8859-1", "LC_ALL": "en_GB.UTF-8"}
    result = inside(cpu_image, "bash", "-c", 'x=żółw; echo "${#x}"; locale charmap', env=env)
    assert (result.stdout, result.stderr) == ("4\nUTF-8\n", "")


def test_certificates_are_found_even_if_the_hosts_are_not(inside, cpu_image):
    program = "import ssl; print(len(ssl.create_default_context().get_ca_certs()))"
    env = {"SSL_CERT_FILE": "/apps/site-bundle.pem"}
    assert int(inside(cpu_image, "python", "-c", program, env=env).stdout) > 50


def test_importing_tensorflow_compiles_nothing(inside, cpu_image):
    log = inside(cpu_image, "python", "-v", "-c", "import tensorflow").stderr.splitlines()
    loaded = [line for line in log if line.startswith("# code object from")]
    assert len(loaded) > 1000
    assert [line for line in loaded if not line.endswith(".pyc'")] == []


@both_actions
def test_the_hosts_python_settings_do_not_leak_in(inside, cpu_image, scratch, action):
    packages = scratch / ".local/lib/python3.12/site-packages"
    packages.mkdir(parents=True)
    (packages / "numpy.py").write_text("raise SystemExit('leaked')")
    command = ["python", "-c", "import numpy; print(numpy.__file__)"]
    options, env = ["--home", scratch], {"PYTHONHOME": "/apps/python"}
    result = inside(cpu_image, *command, action=action, options=options, env=env)
    assert result.stdout.startswith("/opt/tf/")


def test_cuda_home_is_a_toolkit(inside, gpu_image):
    script = """set -e; cd "$CUDA_HOME"; test -z "$(find . -xtype l)"
        ls -L nvvm/libdevice/libdevice.10.bc lib64/libcudart.so lib64/libcudnn.so.9 include/cuda.h
        bin/ptxas --version"""
    assert "release 12.9" in inside(gpu_image, "bash", "-c", script).stdout


@both_actions
@pytest.mark.parametrize("through", ["host", "--env"])
@pytest.mark.parametrize(
    ("given", "home", "flags"),
    [
        ({}, "/opt/tf/cuda", f"{FLAG}/opt/tf/cuda"),
        ({"XLA_FLAGS": "--a=1 --b=*"}, "/opt/tf/cuda", f"--a=1 --b=* {FLAG}/opt/tf/cuda"),
        ({"CUDA_HOME": "/apps/cuda"}, "/opt/tf/cuda", f"{FLAG}/opt/tf/cuda"),
        ({"XLA_FLAGS": f"{FLAG}/apps/cuda --a=1"}, "/opt/tf/cuda", f"--a=1 {FLAG}/opt/tf/cuda"),
        ({"XLA_FLAGS": f"{FLAG}'/apps/a b' --a=1"}, "/opt/tf/cuda", f"--a=1 {FLAG}/opt/tf/cuda"),
        ({"CUDA_HOME": "/mnt"}, "/mnt", f"{FLAG}/mnt"),
        ({"XLA_FLAGS": f"{FLAG}/mnt --a=1"}, "/opt/tf/cuda", f"{FLAG}/mnt --a=1"),
    ],
)
def test_xla_flags(inside, gpu_image, scratch, action, through, given, home, flags):
    (scratch / "nvvm/libdevice").mkdir(parents=True)
    prefix = "" if through == "host" else "APPTAINERENV_"  # which is what --env sets
    env = {prefix + name: value for name, value in given.items()}
    command, options = ["printenv", "CUDA_HOME", "XLA_FLAGS"], ["--bind", f"{scratch}:/mnt"]
    result = inside(gpu_image, *command, action=action, options=options, env=env)
    assert result.stdout.splitlines() == [home, flags]


@both_actions
def test_the_hosts_flags_stay_text(inside, gpu_image, action):
    flags = '--a=$(echo no) --b=`echo no`\n--c="d" --e=\\f'
    result = inside(gpu_image, "printenv", "XLA_FLAGS", action=action, env={"XLA_FLAGS": flags})
    assert result.stdout == f"{' '.join(flags.split())} {FLAG}/opt/tf/cuda\n"


@both_actions
def test_arguments_input_and_status_are_intact(inside, cpu_image, action):
    arguments = ["", "a b", "$(id)", "`id`", "'", '"', "*", "\\", "a\nb", "żółw", "--help", "check"]
    program = "import json, sys; print(json.dumps([input(), *sys.argv[1:]])); sys.exit(42)"
    command = ["python", "-c", program, *arguments]
    result = inside(cpu_image, *command, action=action, input="piped\n", status=42)
    assert json.loads(result.stdout) == ["piped", *arguments]


@pytest.mark.parametrize("name", ["TERM", "INT", "USR1"])
def test_signals_reach_the_command(runtime, cpu_image, name):
    script = f"trap 'exit 33' {name}; echo ready; for _ in {{1..300}}; do sleep 0.1; done"
    command = [runtime, "run", "--no-privs", cpu_image, "bash", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.Signals[f"SIG{name}"])
        assert process.wait() == 33


def test_help_and_mistakes(inside, cpu_image):
    assert "run --nv IMAGE check" in inside(cpu_image, "--help", action="run").stdout
    assert "before the image" in inside(cpu_image, "--nv", "check", action="run", status=2).stderr
    assert "not found" in inside(cpu_image, "chek", action="run", status=127).stderr
    assert "whole number" in inside(cpu_image, "check", "--gpus=-1", status=2).stderr


def test_a_virtual_environment_on_top_uses_the_images_tensorflow(inside, cpu_image, scratch):
    wheel = packages.wheel(scratch, "mine", needs=["tensorflow"])
    script = f"""python -m venv --system-site-packages venv
        venv/bin/pip install --quiet --no-index {wheel}
        venv/bin/mine; check --quick --cpu --python venv"""
    options = ["--bind", scratch, "--pwd", scratch]
    printed = inside(cpu_image, "bash", "-ec", script, options=options).stdout
    assert printed.startswith("mine\n")
    assert "/opt/tf/lib/python3.12/site-packages/tensorflow" in printed


def test_the_bill_of_materials_lists_what_is_installed(inside, cpu_image):
    sbom = json.loads(tfcontainer("inspect", "--sbom", cpu_image).stdout)
    wheels = [c for c in sbom["components"] if c["purl"].startswith("pkg:pypi/")]
    installed = json.loads(inside(cpu_image, "pip", "list", "--format=json").stdout)
    versions = {canonicalize_name(row["name"]): row["version"] for row in installed}
    assert versions.pop("tensorflow") == "2.22.0"  # a second name for tensorflow-cpu
    assert {c["name"]: c["version"] for c in wheels} == versions
    assert all(len(c["hashes"][0]["content"]) == 64 for c in sbom["components"])
    assert wheels[0]["hashes"][0]["content"] in tfcontainer("inspect", cpu_image).stdout


def test_inspect_shows_the_labels_that_apptainer_does(runtime, gpu_image):
    ours = json.loads(tfcontainer("inspect", "--json", gpu_image).stdout)["labels"]
    theirs = json.loads(run(runtime, "inspect", "--json", gpu_image).stdout)
    assert ours == theirs["data"]["attributes"]["labels"]
    assert ours["tfcontainer.cudnn"] == "9.10.2.21"
    assert "TensorFlow 2.22.0, Python 3.12" in tfcontainer("inspect", gpu_image).stdout
