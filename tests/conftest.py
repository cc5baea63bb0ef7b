import collections
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import machine, signals, toy
from tests.support.caches import alone
from tests.support.commands import run, tfcontainer
from tests.support.debian import bootstrap
from tests.support.driver import SimulatedDriver
from tfcontainer.host import paths
from tfcontainer.packages import conda, tools
from tfcontainer.runtime import apptainer

pytest_plugins = [f"tests.support.{name}" for name in ("reports", "slurm", "users", "sites")]

SHARED = "TFCONTAINER_TESTS"
# The first two files start the real builds. The others are long, and need neither image.
FIRST_FILES = ["test_check_in_image", "test_contents", "test_signals", "test_docker"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--keep", metavar="FOLDER", help="keep images there, and reuse those it has")


def pytest_configure(config):
    signals.stop_ignoring()
    # One folder for gigabytes, which the workers share. /tmp is often small.
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="tfcontainer-tests-", dir=os.getenv("TMPDIR", "/var/tmp"))
        os.chmod(folder, 0o755)
        os.environ[SHARED] = folder
        config.add_cleanup(lambda: paths.remove(Path(folder)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "downloads" in item.fixturenames:
            item.add_marker("image")
    fixtures = collections.defaultdict(set)
    for item in items:
        fixtures[item.path].update(item.fixturenames)
    turns = {file: (_turn(file, names), file) for file, names in fixtures.items()}
    items.sort(key=lambda item: (turns[item.path], "gpu_image" in item.fixturenames))


def _turn(file, fixtures):
    """Orders the files so that the cores are busy while the GPU image is built, and Slurm waits."""
    if file.stem in FIRST_FILES:
        return 0, FIRST_FILES.index(file.stem)
    uses_slurm = any("cluster" in name for name in fixtures)
    if not uses_slurm and "downloads" not in fixtures:
        return 3, 0  # quick files fill the end
    return (2 if "gpu_image" in fixtures else 1), (0 if uses_slurm else 1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def big():
    """This worker's part of the shared folder."""
    folder = Path(tempfile.mkdtemp(prefix="", dir=os.environ[SHARED]))
    folder.chmod(0o755)
    return folder


@pytest.fixture
def scratch(big):
    """Like tmp_path, but roomy, open to other users, and removed at once."""
    with tempfile.TemporaryDirectory(dir=big) as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def store(request):
    keep = request.config.getoption("--keep")
    return Path(keep or os.environ[SHARED]).resolve()


@pytest.fixture(scope="session", autouse=True)
def environment(store):
    """An empty cache, and nothing of the site's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin:/sbin")
        machine.hide_site(patch, os.environ[SHARED])
        patch.setenv("TFCONTAINER_CACHE", str(store / "cache"))
        patch.setenv("XDG_STATE_HOME", str(Path(os.environ[SHARED], "state")))
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("DOCKER_HOST", f"unix://{store}/no-engine")  # never the machine's own
        patch.setenv("TFCONTAINER_SITE", "generic")
        # Apptainer binds these by itself, so tests of the launcher's own binds could not fail.
        patch.setenv("APPTAINER_NO_MOUNT", "tmp,cwd")
        yield


@pytest.fixture(scope="session")
def downloads(environment):
    """Marks a test as one that installs packages."""


@pytest.fixture(scope="session")
def runtime(downloads, store):
    """Set to share one mount among an image's containers, which halves each start."""
    with alone(store / "apptainer"):
        program = apptainer.provision()
        settings = program.parent.parent / "etc/apptainer/apptainer.conf"
        run("sed", "-i", "s/^shared loop devices = no/shared loop devices = yes/", settings)
    return program


def _build(file, stack, runtime):
    """Yields the image, and keeps it mounted so that what one test has read stays in memory."""
    with alone(file):
        if not file.exists():
            command = ["build", "--stack", stack, "--output", file]
            file.with_suffix(".txt").write_text(tfcontainer(*command, timeout=1800).stdout)
        image = _usable(file, runtime)
    holder = [runtime, "exec", "--no-privs", "--pwd=/", image, "cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE):
        yield image


def _usable(image, runtime):
    """The SIF; or a folder made of it, for a user who has no device to mount any SIF with."""
    if any(os.access(device, os.W_OK) for device in ("/dev/fuse", "/dev/loop-control")):
        summary = image.with_suffix(".txt").read_text()
        assert "Verified:" in summary, f"{image} does not mount:\n{summary}"
        return image
    folder = image.with_suffix(".sandbox")
    if not folder.exists():
        run(runtime, "build", "--sandbox", folder, image, env={"APPTAINER_TMPDIR": image.parent})
    return folder


@pytest.fixture(scope="session")
def gpu_image(store, runtime):
    yield from _build(store / "2.22.sif", "2.22", runtime)


@pytest.fixture(scope="session")
def cpu_image(store, runtime):
    yield from _build(store / "2.22-cpu.sif", "2.22-cpu", runtime)


@pytest.fixture(scope="session")
def toy_stack(store, downloads):
    """A value for --stack that builds in seconds."""
    with alone(store / "toy") as folder:
        if not (folder / "toy.lock").exists():
            toy.write_stack(folder)
    return folder / "toy.toml"


@pytest.fixture(scope="session")
def toy_image(toy_stack, runtime):
    """A CPU image with no real TensorFlow. It is built anew in each run, even with --keep."""
    yield from _build(Path(os.environ[SHARED], "toy.sif"), toy_stack, runtime)


@pytest.fixture(scope="session")
def debian(store, downloads):
    """The root tree of a small Debian, with its own Python."""
    with alone(store / "debian") as root:
        return bootstrap(root)


@pytest.fixture(scope="session")
def small_debian(store, debian):
    """A base that is quick to move about: of the larger files, only those that tests run."""
    script = """
        rm -r usr/share/* usr/lib/python3* var/lib/dpkg/info/*.*
        find . -type f -size +30k |
            grep -Ev '/(ld-|lib(c|m|md|pcre2-8|selinux).so|dash|dpkg|getconf|python3|status)' |
            xargs --delimiter='\\n' rm"""
    with alone(store / "small-debian") as root:
        if not root.exists():
            run("cp", "--archive", "--link", debian, root)
            run("sh", "-ec", script, cwd=root)
    return root


@pytest.fixture(scope="session")
def singularity(downloads, store):
    """SingularityCE, the other runtime that clusters have."""
    with alone(store / "singularityce") as prefix:
        if not prefix.exists():
            packages = conda.resolve(["singularityce ==3.9.5"])
            tools.install(packages, prefix, prefix=prefix)
    return prefix / "bin/singularity"


@pytest.fixture(scope="session")
def driver(big):
    return SimulatedDriver(big / "driver")


@pytest.fixture(scope="session")
def inside(runtime):
    """Runs `apptainer ACTION OPTIONS IMAGE COMMAND`, on a node with a driver if one is given."""

    def inside(image, *command, action="exec", options=(), driver=None, **keywords):
        node = driver.node if driver else []
        keywords.setdefault("cwd", "/tmp")
        keywords["env"] = {"APPTAINER_NO_MOUNT": "cwd", **keywords.get("env", {})}
        return run(*node, runtime, action, "--no-privs", *options, image, *command, **keywords)

    return inside
