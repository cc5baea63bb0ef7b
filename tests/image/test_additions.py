"""Users' own packages, in real images."""

import hashlib
import json
import re
import shutil
from types import SimpleNamespace

import pytest

from tests.support import packages, servers
from tests.support.commands import ROOT, need, refusal, run, tfcontainer
from tfcontainer.host import paths

EXAMPLES = ROOT / "singularity/examples"
USE_THE_EXAMPLES = """
python -c 'import pandas; from sklearn.linear_model import LinearRegression as L
print(L().fit(pandas.DataFrame([1, 2]), [2, 4]).coef_[0].round(6))'
jq -n '6 * 7'
pip check
"""


def versions(image):
    listed = json.loads(tfcontainer("inspect", "--json", image).stdout)["packages"]
    return {package["name"]: package["version"] for package in listed}


def test_the_examples_work_and_their_lock_is_reused(cpu_image, inside, scratch):
    files = ["-r", EXAMPLES / "requirements.txt", "--environment", EXAMPLES / "environment.yml"]
    command = ["build", "--stack=2.22-cpu", *files]
    built = tfcontainer(*command, cwd=scratch)
    assert "Moved from" not in built.stderr
    assert re.search("your packages import: .*pandas", built.stdout)
    assert "locked in tf.lock" in built.stdout
    printed = inside(scratch / "tf.sif", "bash", "-ec", USE_THE_EXAMPLES).stdout
    assert printed.splitlines() == ["2.0", "42", "No broken requirements found."]
    assert "://" not in (scratch / "tf.lock").read_text()

    again = tfcontainer(*command, cwd=scratch)
    assert ("Resolving" in again.stderr, "Up to date" in again.stdout) == (False, True)


def test_packages_from_everywhere_and_no_secret_kept(toy_stack, toy_image, inside, scratch):
    need("git", install="git")
    packages.project(scratch / "my project", "local")
    packages.wheel(scratch / "wheels", "tfclinked", needs=["tensorflow-gpu>=2"])
    packages.index(scratch / "served/simple", "tfcindexed")
    packages.channel(scratch / "served/lab", "labtool")
    direct = packages.wheel(scratch / "served", "direct")
    sha256 = hashlib.sha256(direct.read_bytes()).hexdigest()
    shutil.make_archive(
        scratch / "packed-1.0", "gztar", packages.project(scratch / "s/p", "packed").parent, "p"
    )
    git = ["git", "-C", packages.project(scratch / "repository", "cloned")]
    for command in ("init", "add .", "-c user.name=t -c user.email=t@localhost commit -m t"):
        run(*git, *command.split())

    with servers.mirror(scratch / "served", requests=[]) as host:
        url = f"http://{servers.USER}:{servers.PASSWORD}@{host}"
        (scratch / "requirements.txt").write_text(f"""
            --extra-index-url {url}/simple
            --find-links wheels
            tensorflow-gpu
            tfcindexed
            tfclinked
            direct @ {url}/{direct.name} --hash=sha256:{sha256}
            -e ./my project
            packed-1.0.tar.gz
            git+file://{scratch}/repository
            termcolor==1.1.0  # only as source, and older than the stack's
        """)
        (scratch / "env.yml").write_text(f"""
            channels: ["{toy_stack.with_name("channel").as_uri()}"]  # for the toy's Python
            dependencies: ["{url}/lab::labtool", cowpy, six]
        """)
        files = ["-rrequirements.txt", "--environment=env.yml"]
        built = tfcontainer("build", f"--stack={toy_stack}", *files, cwd=scratch)

    image, names = (
        scratch / "tf.sif",
        ["tfcindexed", "tfclinked", "direct", "local", "packed", "cloned"],
    )
    script = "".join(f"env {name}; " for name in names)
    script += "cat /opt/tf/share/labtool; python -c 'import cowpy'"
    assert inside(image, "bash", "-ec", script).stdout.split() == [*names, "labtool"]
    assert versions(image).items() >= {(name, "1.0") for name in names}
    listed = inside(image, "bash", "-c", "ls -d /opt/tf/lib/python3.12/site-packages/termcolor*")
    assert [path.rpartition("/")[2] for path in listed.stdout.split()] == [
        "termcolor-1.1.0.dist-info",
        "termcolor.py",
    ]
    assert re.findall(r"(\S+) \S+ -> ", built.stderr) == ["termcolor"]
    said = built.stdout + built.stderr + (scratch / "tf.lock").read_text()
    assert servers.PASSWORD not in said + tfcontainer("inspect", image).stdout
    places = "/.singularity.d /opt/tf/etc /opt/tf/lib/python3.12/site-packages/*-info"
    inside(image, "bash", "-c", f"grep -r {servers.PASSWORD} {places}", status=1)


@pytest.fixture
def refused(scratch, monkeypatch, capsys):
    """Gives the message of a build with one requirement, which must fail and leave nothing."""

    def refused(line, *options, **env):
        monkeypatch.chdir(scratch)
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        (scratch / "requirements.txt").write_text(line)
        status, printed = refusal(capsys, "build", "-rrequirements.txt", *options)
        assert (status, list(scratch.glob("*tf.*"))) == (1, []), printed
        return " ".join(printed.split())  # uv wraps its lines

    return refused


@pytest.fixture(scope="module")
def builds(big, toy_stack, toy_image):
    """Builds with a package that lacks a GPU; then with broken ones too; then with --force."""
    folder = big / "imports"

    def build(sources, *options, status=0):
        for name, text in sources.items():
            packages.wheel(folder, name, files={f"{name}.py": text})
        (folder / "r.txt").write_text("\n".join(f"./{w.name}" for w in folder.glob("*.whl")))
        command = ["build", f"--stack={toy_stack}", "-rr.txt", *options]
        said = tfcontainer(*command, cwd=folder, status=status)
        files = [paths.sha256(folder / name) for name in ("tf.sif", "tf.lock")]
        return SimpleNamespace(stdout=said.stdout, stderr=said.stderr, files=files)

    sound = {"sound": "import tensorflow", "gpu": "import ctypes; ctypes.CDLL('libcuda.so.99')"}
    broken = {
        "mismatched": "from tensorflow import removed_long_ago",
        "graphical": "import ctypes; ctypes.CDLL('libGL.so.1')",
    }
    return SimpleNamespace(
        first=build(sound), failed=build(broken, status=1), forced=build({}, "--force", "--json")
    )


def test_a_package_that_only_lacks_a_gpu_is_a_warning(builds):
    assert re.search("warning: gpu does not import: .*\n.*needs a GPU", builds.first.stderr)
    assert "your packages import: sound\n" in builds.first.stdout


def test_a_package_that_does_not_import_fails_the_build_with_its_cause(builds):
    said = builds.failed.stderr
    assert re.search("mismatched does not import: ImportError.*removed_long", said)
    assert re.search("graphical does not import: .*\n.*package that has libGL,", said)


def test_the_earlier_image_and_lock_outlive_a_failed_import(builds):
    assert builds.failed.files == builds.first.files


def test_force_makes_a_failed_import_a_warning(builds):
    assert "warning: mismatched does not import" in builds.forced.stderr
    assert {"name": "mismatched", "version": "1.0"} in json.loads(builds.forced.stdout)["packages"]


def test_a_package_that_replaces_a_library_of_pythons_fails_the_build(
    toy_stack, toy_image, refused, scratch
):
    files = {"clumsy-1.0.data/data/lib/libbz2.so.1.0": "not the library"}
    wheel = packages.wheel(scratch, "clumsy", files=files)
    printed = refused(f"./{wheel.name}", f"--stack={toy_stack}")
    assert "pypi:clumsy and conda:python both have /opt/tf/lib/libbz2.so.1.0." in printed
    assert "Python's own modules do not import: _bz2:" in printed


def test_a_package_may_not_replace_a_file_of_tensorflows(toy_stack, toy_image, refused, scratch):
    wheel = packages.wheel(scratch, "usurper", files={"tensorflow/__init__.py": "pass"})
    printed = refused(f"./{wheel.name}", f"--stack={toy_stack}")
    assert re.search("usurper would replace /opt/tf/.*tensorflow/__init__.py", printed), printed


def test_another_tools_lock_is_not_overwritten(refused, scratch):
    (scratch / "poetry.lock").write_text("theirs")
    printed = refused("tqdm", "-opoetry.sif", TFCONTAINER_CACHE=scratch / "cache")
    assert "is not a lock of tfcontainer's" in printed
    assert (scratch / "poetry.lock").read_text() == "theirs"
