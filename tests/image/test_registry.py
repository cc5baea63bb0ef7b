"""SIFs through a real registry."""

import filecmp
import re
import signal
import threading

import pytest

from tests.support import servers
from tests.support.commands import TFCONTAINER, refusal, run, tfcontainer, until
from tests.support.signals import SIGNALS, interrupt, start
from tfcontainer import paths
from tfcontainer.registry import manifest, transfer
from tfcontainer.registry.reference import Reference

DIGEST = "sha256:" + "a" * 64


@pytest.fixture(scope="module")
def host(big):
    with servers.registry(big / "registry") as host:
        yield host


@pytest.fixture(scope="module")
def pushed(host, cpu_image, big):
    """The image's digest."""
    command = ["push", "--plain-http", cpu_image.with_suffix(".sif"), f"oras://{host}/lab/tf:1"]
    printed = tfcontainer(*command, env=servers.logged_in(big / "login", host)).stdout
    return re.search(r"Digest: (sha256:\w{64})", printed)[1]


@pytest.fixture
def earlier(scratch):
    (scratch / "tf.sif").write_text("earlier")
    yield scratch
    assert [(path.name, path.read_text()) for path in scratch.iterdir()] == [("tf.sif", "earlier")]


def test_it_comes_back_by_digest_with_apptainers_login(host, pushed, runtime, cpu_image, scratch):
    env = {"HOME": scratch, "APPTAINER_CONFIGDIR": scratch / "settings"}
    login = ["registry", "login", "-u", servers.USER, "--password-stdin", f"oras://{host}"]
    run(runtime, *login, input=servers.PASSWORD, env=env)
    command = ["pull", "--plain-http", f"oras://{host}/lab/tf@{pushed}"]
    printed = tfcontainer(*command, cwd=scratch, env=env).stdout
    assert f"Digest: {pushed}" in printed
    assert "computes correctly" in printed
    assert filecmp.cmp(scratch / "tf.sif", cpu_image.with_suffix(".sif"), shallow=False)


def test_it_comes_back_as_a_folder_that_runs(host, pushed, scratch, tmp_path):
    command = ["pull", "--plain-http", "--format=sandbox", f"oras://{host}/lab/tf:1"]
    printed = tfcontainer(*command, cwd=scratch, env=servers.logged_in(tmp_path, host)).stdout
    assert re.search("computes correctly.* run tf.sandbox -- check", printed, re.DOTALL)
    assert [(path.name, path.is_dir()) for path in scratch.iterdir()] == [("tf.sandbox", True)]
    assert "OK:" in tfcontainer("run", "tf.sandbox", "--", "true", cwd=scratch).stderr


@pytest.mark.parametrize(
    ("command", "password", "message"),
    [
        ("pull --plain-http oras://{}/lab/tf:1", "wrong", "refuses the login of ada"),
        ("push --plain-http IMAGE oras://{}/lab/tf:2", "wrong", "refuses the login of ada"),
        ("pull --plain-http oras://{}/lab/tf:1", "", "needs a login"),
        ("pull --plain-http oras://{}/lab/tf:9", servers.PASSWORD, "has no lab/tf:9"),
        ("pull oras://{}/lab/tf:1", servers.PASSWORD, "add --plain-http"),
        ("pull --plain-http oras://127.0.0.1:9/lab/tf", "", "cannot reach 127.0.0.1:9"),
    ],
)
def test_a_refusal_is_named(host, pushed, cpu_image, earlier, tmp_path, command, password, message):
    words = command.format(host).replace("IMAGE", str(cpu_image.with_suffix(".sif"))).split()
    env = servers.logged_in(tmp_path, host, password=password)
    assert re.search(message, tfcontainer(*words, cwd=earlier, env=env, status=1).stderr)


@pytest.mark.parametrize("action", ["pull", "push"])
def test_a_registry_that_stops_midway(host, pushed, cpu_image, earlier, tmp_path, action):
    with servers.relay(host, limit=10**7) as relay:
        source = [cpu_image.with_suffix(".sif"), f"oras://{relay}/lab/other"]
        words = source if action == "push" else [f"oras://{relay}/lab/tf:1"]
        env = servers.logged_in(tmp_path, relay)
        result = tfcontainer(action, "--plain-http", *words, cwd=earlier, env=env, status=1)
    assert "broke off" in result.stderr


@pytest.fixture
def reached():
    return threading.Event()


@pytest.fixture
def silent(host, pushed, reached, tmp_path, monkeypatch):
    """The arguments of a pull from a registry that falls silent midway."""
    over = threading.Event()
    with servers.relay(host, limit=10**7, then=lambda: (reached.set(), over.wait())) as relay:
        monkeypatch.setenv(
            "DOCKER_CONFIG", str(servers.logged_in(tmp_path, relay)["DOCKER_CONFIG"])
        )
        yield ["pull", "--plain-http", f"oras://{relay}/lab/tf:1"]
        over.set()


def test_a_registry_that_falls_silent(silent, earlier, capsys, monkeypatch):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 2)
    status, printed = refusal(capsys, *silent, "--output", earlier / "tf.sif")
    assert (status, "nothing moves for 2 s" in printed) == (1, True)


@pytest.mark.parametrize("number", SIGNALS)
def test_an_interrupted_pull(silent, reached, earlier, number):
    with start([*TFCONTAINER, *silent], cwd=earlier) as process:
        until(reached.is_set)
        process.send_signal(number)
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    with paths.scratch(earlier, "the next run"):
        pass


def test_a_pull_that_is_interrupted_while_it_verifies(host, pushed, earlier, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(servers.logged_in(tmp_path, host)["DOCKER_CONFIG"]))
    command = [*TFCONTAINER, "pull", "--plain-http", f"oras://{host}/lab/tf:1"]
    for number in reversed(SIGNALS):  # the next run removes what SIGKILL leaves
        interrupt(command, "Verifying", number, earlier)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("docker://debian", ("docker.io", "library/debian", "latest")),
        ("docker://lab/tf:2.22", ("docker.io", "lab/tf", "2.22")),
        ("oras://localhost:5000/tf", ("localhost:5000", "tf", "latest")),
        (f"oras://a.example/b/c:1@{DIGEST}", ("a.example", "b/c", DIGEST)),
    ],
)
def test_addresses(text, parts):
    found = Reference.parse(text)
    assert (found.host, found.repository, found.version) == parts


@pytest.mark.parametrize("text", ["tf:1", "oras://a.example/TF", "oras://u:a/hunter2@a.example/tf"])
def test_a_wrong_address(capsys, text):
    status, printed = refusal(capsys, "pull", text)
    assert (status, "oras://HOST/NAME:TAG" in printed, "hunter2" in printed) == (2, True, False)


def test_the_login_command_is_one_that_this_shell_can_run(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    reference = Reference.parse("oras://127.0.0.1:9/tf")
    fix = manifest.denied(reference).fix
    assert re.search(f"APPTAINER_DOCKER_PASSWORD.* {runtime} registry login ", fix)
    (tmp_path / "singularity").touch(0o755)
    assert ": singularity registry login " in manifest.denied(reference).fix
