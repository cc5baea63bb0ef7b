"""Docker images, on a real engine, and through a real registry."""

import json
import os
import re

import docker
import pytest

from tests.support import packages, servers, variables
from tests.support.commands import need, run, tfcontainer
from tests.support.variables import EXPECTED, PRINT
from tfcontainer.image.formats import docker as docker_format
from tfcontainer.runtime import labels

TAG = "tfcontainer:toy"


@pytest.fixture(scope="module")
def engine(big, downloads):
    need("docker", install="docker.io")
    with servers.docker_engine(big / "docker") as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", address)
        client = docker.from_env()
        yield client
        client.close()


@pytest.fixture(scope="module")
def build(toy_stack):
    return ["build", f"--stack={toy_stack}"]


@pytest.fixture(scope="module")
def image(engine, build):
    assert "computes correctly" in tfcontainer(*build, "--format=docker").stdout
    return engine.images.get(TAG)


@pytest.fixture(scope="module")
def host(big):
    with servers.registry(big / "docker-registry") as host:
        yield host


@pytest.fixture(scope="module")
def login(big, host):
    return servers.logged_in(big / "docker-login", host)


@pytest.fixture(scope="module")
def pushed(image, host, login):
    printed = tfcontainer("push", TAG, f"docker://{host}/lab/tf:1", env=login).stdout
    return re.search(r"Digest: (sha256:\w{64})", printed)[1]


@pytest.fixture(scope="module")
def base(engine, host, login, small_debian):
    """The address of a small Debian, with both its tag and its digest."""
    run("sh", "-c", 'tar -C "$0" -c . | docker import - debian', small_debian)
    address = f"docker://{host}/debian:12"
    digest = tfcontainer("push", "debian", address, env=login).stdout.split("Digest: ")[1].strip()
    return f"{address}@{digest}"


def docker_run(*arguments, **options):
    return run("docker", "run", "--rm", "--network=none", *arguments, **options)


def test_it_has_the_sifs_files_and_environment(image, toy_image, inside):
    sif = labels.read(toy_image)
    assert image.labels == {k: v for k, v in sif.labels.items() if "label-schema" not in k}
    listing = ["bash", "-c", "cd /opt/tf; find . -type f -printf '%p %s %m %T@\\n' | sort"]
    assert docker_run(TAG, *listing).stdout == inside(toy_image, *listing).stdout
    ours = json.loads(docker_run(TAG, *PRINT).stdout)
    theirs = json.loads(inside(toy_image, *PRINT, options=["--cleanenv"]).stdout)
    theirs["PROMPT_COMMAND"] = theirs["PROMPT_COMMAND"].split(";")[0]  # Apptainer adds its prompt
    names = ours.keys() - {"HOME", "HOSTNAME", "PWD", "SHLVL", "_"}
    assert {name: ours[name] for name in names} == {name: theirs[name] for name in names}


def test_it_is_not_root_and_runs_as_anyone(image):
    assert docker_run(TAG, "id", "-u").stdout == "65534\n"
    report = json.loads(docker_run("--user=12345:12345", TAG, "check", "--cpu", "--json").stdout)
    assert (report["findings"], report["facts"]["host"]["container"]) == ([], "docker")


def test_advice_is_in_dockers_terms(image):
    assert "docker run --gpus all" in docker_run(TAG, "check", "--gpus=1", status=1).stdout


def test_the_watcher_runs_as_the_first_process(image):
    crash = "import os; os.kill(os.getpid(), 11)"
    result = docker_run(TAG, "tfcontainer-watch", "--", "python", "-c", crash, status=139)
    assert "[program-crashed]" in result.stderr


@pytest.fixture(scope="module")
def built(build, image, toy_stack, big):
    """The build of `mine`, which has a wheel, a conda package and variables."""
    folder = big / "docker-project"
    variables.write_project(folder, toy_stack)
    (folder / "requirements.txt").write_text(str(packages.wheel(folder, "wheeled")))
    files = ["-rrequirements.txt", "--environment=env.yml"]
    return tfcontainer(*build, "--format=docker", "--tag=mine", *files, cwd=folder)


def test_the_variables_are_set(built):
    assert json.loads(docker_run("mine", *PRINT).stdout).items() >= EXPECTED.items()


def test_fixed_variables_are_set_without_the_entrypoint(built):
    printed = docker_run("--entrypoint=printenv", "mine", "FILES_TEXT").stdout
    assert printed == EXPECTED["FILES_TEXT"] + "\n"


def test_the_env_option_wins(built):
    options = ["--env=FROM_THE_FILE=mine", "--env=ACTIVATED=mine"]
    printed = docker_run(*options, "mine", "printenv", "FROM_THE_FILE", "ACTIVATED").stdout
    assert printed == "mine\nmine\n"


def test_a_pulled_image_keeps_the_variables(built, host, login, inside, scratch):
    address = f"docker://{host}/lab/mine:1"
    tfcontainer("push", "mine", address, env=login)
    tfcontainer("pull", "--plain-http", address, "--output=mine.sif", env=login, cwd=scratch)
    assert json.loads(inside(scratch / "mine.sif", *PRINT).stdout).items() >= EXPECTED.items()


def test_a_tag_of_an_image_that_is_not_ours_is_kept(engine, build, base):
    before = engine.images.get("debian").id
    refused = tfcontainer(*build, "--format=docker", "--tag=debian", status=None)
    assert "add --force" in refused.stderr
    assert engine.images.get("debian").id == before


def test_packages_are_a_layer_of_their_own(engine, built):
    assert re.findall("Building the (.*) layer", built.stderr) == ["packages", "tfcontainer"]
    before, after = (engine.images.get(tag).attrs["RootFS"]["Layers"] for tag in (TAG, "mine"))
    assert (len(after), after[:2]) == (len(before) + 1, before[:2])
    printed = docker_run("mine", "bash", "-ec", "wheeled; cat /opt/tf/share/labtool").stdout
    assert printed.split() == ["wheeled", "labtool"]


def test_pull_gives_a_sif_that_keeps_arguments(host, login, pushed, image, inside, scratch):
    command = ["pull", "--plain-http", f"docker://{host}/lab/tf:1"]
    printed = tfcontainer(*command, cwd=scratch, env=login).stdout
    assert f"Digest: {pushed}" in printed
    assert "computes correctly" in printed
    assert labels.read(scratch / "tf.sif").packages
    echoed = inside(scratch / "tf.sif", "echo", "$(id)", "'\"", action="run").stdout
    assert echoed == "$(id) '\"\n"


def test_apptainers_own_conversion_works(host, login, pushed, runtime, inside, scratch):
    env = {"APPTAINER_TMPDIR": scratch, "APPTAINER_DISABLE_CACHE": "true"}
    source = [
        "--no-https",
        f"--authfile={login['DOCKER_CONFIG']}/config.json",
        scratch / "plain",
        f"docker://{host}/lab/tf@{pushed}",
    ]
    run(runtime, "build", "--sandbox", *source, env=env)
    assert "OK:" in inside(scratch / "plain", "check", "--quick", action="run").stdout
    # With a toolkit, as in a GPU image, the host's flags are merged under `exec`.
    (scratch / "plain/opt/tf/cuda/nvvm/libdevice").mkdir(parents=True)
    env = {"XLA_FLAGS": "--a=1", "PYTHONHOME": "/apps/python"}
    found = json.loads(inside(scratch / "plain", *PRINT, env=env).stdout)
    assert found["XLA_FLAGS"] == "--a=1 --xla_gpu_cuda_data_dir=/opt/tf/cuda"
    assert (found["PYTHONNOUSERSITE"], found["HOME"]) == ("1", os.path.expanduser("~"))


def test_failures_are_named(host, login, base, scratch, tmp_path):
    def failure(*words, env=login):
        return tfcontainer(*words, cwd=scratch, env=env, status=1).stderr

    (scratch / "tf.sif").write_text("earlier")
    wrong = servers.logged_in(tmp_path / "wrong", host, password="wrong")
    assert "refuses the login" in failure("push", "debian", f"docker://{host}/lab/tf:2", env=wrong)
    assert "has no image absent" in failure("push", "absent", f"docker://{host}/lab/tf:2")
    assert "has no" in failure("pull", "--force", "--plain-http", f"docker://{host}/lab/tf:9")
    assert [(path.name, path.read_text()) for path in scratch.iterdir()] == [("tf.sif", "earlier")]


def test_an_image_that_others_built_is_pulled(base, login, inside, scratch):
    tfcontainer("pull", "--plain-http", "--format=sandbox", base, cwd=scratch, env=login)
    assert "dpkg" in inside(scratch / "tf.sandbox", "dpkg", "--version").stdout


@pytest.mark.parametrize("form", ["--format=sandbox", "--compression=zstd"])
def test_a_base_from_a_registry(build, base, login, inside, scratch, form):
    command = [*build, form, "--output=tf", "--plain-http", f"--base={base}"]
    assert "computes correctly" in tfcontainer(*command, cwd=scratch, env=login).stdout
    script = ". /etc/os-release; echo $ID; dpkg -s libc6 >/dev/null; command -v python3"
    assert inside(scratch / "tf", "sh", "-ec", script).stdout == "debian\n/opt/tf/bin/python3\n"
    assert labels.read(scratch / "tf").own["base"] == base


def test_without_an_engine_the_sif_is_suggested():
    env = {"DOCKER_HOST": "unix:///nonexistent"}
    printed = tfcontainer("build", "--format=docker", env=env, status=1).stderr
    assert "A SIF needs no engine" in printed


@pytest.mark.stacks
def test_the_gpu_image_lists_the_simulated_gpu(engine, driver):
    tfcontainer("build", "--format=docker", timeout=1800)
    # What NVIDIA's container toolkit would bring in.
    mounts = [f"-v{path}:/usr/lib64/{path.name}:ro" for path in (driver.libcuda, driver.nvml)]
    program = "from tfcontainer import env; print(env.list_available_gpus())"
    assert docker_run(*mounts, "tfcontainer:2.22", "python", "-c", program).stdout == "['GPU:0']\n"
    assert "OK: 1 GPU" in docker_run(*mounts, "tfcontainer:2.22", "check", "--quick").stdout
    flags = docker_run("--entrypoint=printenv", "tfcontainer:2.22", "XLA_FLAGS").stdout
    assert flags == "--xla_gpu_cuda_data_dir=/opt/tf/cuda\n"


def test_a_gpu_images_xla_flags_keep_the_data_folder():
    environment = docker_format._environment({"XLA_FLAGS": "--a=1"}, gpu=True)
    assert environment["XLA_FLAGS"] == "--a=1 --xla_gpu_cuda_data_dir=/opt/tf/cuda"


def test_a_docker_image_has_a_copy_of_an_editable_package(engine, build, scratch):
    (scratch / "lib").mkdir()
    (scratch / "lib/pyproject.toml").write_text("[project]\nname = 'mine'\nversion = '1.0'")
    (scratch / "lib/mine.py").write_text("print(__file__)")
    (scratch / "r.txt").write_text("-e ./lib")
    tfcontainer(*build, "--format=docker", "--tag=editable", "-rr.txt", cwd=scratch)
    command = ["docker", "run", "--rm", "--network=none", "editable", "python", "-m", "mine"]
    assert run(*command).stdout.startswith("/opt/tf/")
