import os
import random
import re
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.support import registries, servers
from tests.support.commands import run
from tests.support.images import earlier_image
from tfcontainer import cli
from tfcontainer.host import paths
from tfcontainer.registry import retry


@pytest.fixture(scope="session")
def registry(big):
    with registries.token_registry(big / "token-registry") as registry:
        yield registry


@pytest.fixture(scope="session")
def small_sif(big, runtime):
    """4 MB, by another maker."""
    (root := big / "small").mkdir()
    (root / "noise").write_bytes(random.Random(0).randbytes(4 * 10**6))
    run(runtime, "build", big / "small.sif", root, env={"APPTAINER_TMPDIR": big})
    return big / "small.sif"


@pytest.fixture(scope="session")
def published(registry, small_sif):
    """The small SIF is lab/tf:1 and public/tf:1. Returns its manifest's descriptor."""
    registry.put_sif("public/tf:1", small_sif.read_bytes())
    return registry.put_sif("lab/tf:1", small_sif.read_bytes())


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home, a cache and an empty working folder of the test's own, and no login or proxy."""
    for name in ("home", "work", "tfcontainer"):
        (tmp_path / name).mkdir()
    for name in os.environ:
        if re.match("(?i).*_proxy|NETRC|REGISTRY_AUTH_FILE|DOCKER_CONFIG", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "home"))
    monkeypatch.setenv("TFCONTAINER_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path / "work")
    yield SimpleNamespace(home=tmp_path / "home", work=tmp_path / "work")
    paths.remove(tmp_path)


@pytest.fixture
def with_apptainer(user, runtime):
    """Spares the test's own cache the installation."""
    prefix = runtime.parent.parent
    (link := paths.cache() / prefix.name).symlink_to(prefix)
    yield
    link.unlink()


@pytest.fixture
def front(registry, user):
    """The user is logged in to it."""
    with registries.Front(registry) as front:
        servers.logged_in(user.home / ".docker", front.host)
        yield front


@pytest.fixture
def earlier(user):
    """An earlier tf.sif, which must be all that the working folder holds afterwards."""
    earlier_image(user.work / "tf.sif")
    yield user.work
    assert [(p.name, p.read_text()) for p in user.work.iterdir()] == [("tf.sif", "earlier")]


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait between tries. None of them passes."""
    waits = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(sleep=waits.append))
    return waits


@dataclass
class Printed:
    out: str
    err: str


@pytest.fixture
def command(user, waits, capsys):
    """Runs tfcontainer in this process, with no waits, and requires its exit status."""

    def command(*arguments, status=0):
        with (
            mock.patch("signal.signal"),
            mock.patch("sys.unraisablehook"),
            pytest.raises(SystemExit) as exit,
        ):
            cli.main([str(argument) for argument in arguments])
        printed = Printed(*capsys.readouterr())
        assert exit.value.code == status, printed
        return printed

    return command


@pytest.fixture
def pull(command, front, published, small_sif, user):
    """Pulls the small SIF. If that succeeds, it must be whole, and gone from the cache."""

    def pull(*options, name="lab/tf:1", status=0):
        address = f"oras://{front.host}/{name}"
        printed = command("pull", "--plain-http", address, *options, status=status)
        if status == 0:
            assert (user.work / "tf.sif").read_bytes() == small_sif.read_bytes()
            assert not list(paths.cache().glob("pulls-*/*"))
        return printed

    return pull


@pytest.fixture
def push(command, front, small_sif, user, request):
    """Pushes the small SIF to a new repository. If that succeeds, a pull must bring it back."""
    address = f"oras://{front.host}/new/{registries.digest(request.node.nodeid.encode())[-12:]}:1"

    def push(status=0):
        printed = command("push", "--plain-http", small_sif, address, status=status)
        front.mend()
        back = command("pull", "--plain-http", address, status=status)
        if status == 0:
            assert re.search(r"Digest: \S+", printed.out)[0] in back.out
            assert paths.sha256(user.work / "tf.sif") == paths.sha256(small_sif)
        return printed

    return push
