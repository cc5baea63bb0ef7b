"""A shared cluster's faults. Each leaves the earlier image, and nothing to clean by hand."""

import errno
import itertools
import os
import random
import select
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.commands import ROOT, TFCONTAINER, refusal, run, tfcontainer
from tests.support.signals import SIGNALS, interrupt
from tfcontainer import apptainer, labels, paths, sif
from tfcontainer.errors import Error
from tfcontainer.image import contents, stack
from tfcontainer.image.layers import Layer
from tfcontainer.image.recipe import Recipe
from tfcontainer.image.stage import packages
from tfcontainer.image.stage.layout import Tree
from tfcontainer.image.store import StoredStack
from tfcontainer.packages import pypi
from tfcontainer.packages.lock import Lock, digest

BUILD = [*TFCONTAINER, "build", "--stack=2.22-cpu"]
OFFLINE = ["unshare", "--net", *["--map-root-user"] * bool(os.getuid())]
LOCK = stack.find("2.22-cpu").lock()
SMALL = Lock(
    "", *(tuple(p for p in ps if p.name in ("which", "absl-py")) for ps in (LOCK.conda, LOCK.pypi))
)


@pytest.fixture
def earlier(scratch):
    """A folder with an earlier image, which must be as it was."""
    (scratch / "tf.sif").write_text("earlier")
    yield scratch
    assert (scratch / "tf.sif").read_text() == "earlier"


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_apptainer_is_installed(downloads, earlier, tmp_path, monkeypatch, number):
    monkeypatch.setenv("TFCONTAINER_CACHE", str(tmp_path))
    interrupt(BUILD, "Installing Apptainer", number, earlier)
    assert run(apptainer.provision(), "--version").stdout.startswith("apptainer version")
    paths.remove(tmp_path)


@pytest.mark.parametrize(
    ("each", "more"),
    [(1, []), pytest.param(len(SIGNALS), ["Compiling", "Linking"], marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_signals_at_the_stages_and_then_two_builds_at_once(cpu_image, scratch, each, more):
    # A stack file of the user's own has nothing packed yet. This one has little to compile.
    shutil.copy(ROOT / "images/stacks/2.22-cpu.lock", scratch / "mine.lock")
    pins = (ROOT / "images/stacks/2.22-cpu.toml").read_text()
    (scratch / "mine.toml").write_text(f'omit = ["*/site-packages/*.py", "*.h"]\n{pins}')
    (scratch / "more.txt").write_text("tqdm")
    image = scratch / "tf.sif"
    image.write_text("earlier")
    numbers = itertools.cycle(SIGNALS)
    for options, stages in (
        (["-rmore.txt"], ["Resolving"]),
        (["--stack=mine.toml"], ["Installing TensorFlow", *more, "Packing"]),
        ([], ["Adding", "Copying", "Writing", "Verifying"]),
    ):
        for stage in stages:
            for number in itertools.islice(numbers, each):
                interrupt([*BUILD, *options], stage, number, scratch)
    assert image.read_text() == "earlier"

    with subprocess.Popen(BUILD, stdout=subprocess.PIPE, text=True, cwd=scratch) as other:
        said = [run(*BUILD, cwd=scratch).stdout, other.stdout.read()]
    assert sorted(text.split()[0] for text in said) == ["Built", "Up"]
    assert {path.name for path in scratch.glob("*tf*")} == {"tf.sif"}
    assert not list(paths.cache().glob("*/.gzip.*.partial"))


@pytest.mark.parametrize(
    "place",
    [
        "os.register_at_fork(after_in_parent=signal_now)",
        "weakref.finalize(set(), signal_now)",
    ],
    ids=["fork", "finalizer"],
)
def test_a_signal_is_not_lost_where_python_drops_exceptions(place):
    program = f"""if True:
        import os, signal, weakref
        from tfcontainer import cli, process
        def signal_now(): signal.raise_signal(signal.SIGTERM)
        with cli.reporting_errors():
            {place}
            process.run(["sleep", "20"])
    """
    assert run(sys.executable, "-c", program, status=143).stderr == "error: interrupted.\n"


def test_a_child_does_not_outlive_a_killed_build():
    program = "from tfcontainer import process; process.run(['sleep', '600'], on_start=print)"
    with subprocess.Popen([sys.executable, "-uc", program], stdout=subprocess.PIPE) as parent:
        child = os.pidfd_open(int(parent.stdout.readline()))
        parent.kill()
    with open(child) as ending:
        assert select.select([ending], [], [], 60)[0]


def in_small_disk(folder, size):
    """Goes before a command, to run it with a small file system over `folder`."""
    unshare = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid())]
    return [*unshare, "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', folder]


def test_a_full_disk_under_the_output_is_foreseen_and_named(cpu_image, scratch):
    script = (
        'echo earlier >"$0/tf.sif"; "$@" -o "$0/tf.sif"; echo $? $(ls -A "$0") $(cat "$0/tf.sif")'
    )
    result = run(*in_small_disk(scratch, "50m"), "sh", "-c", script, scratch, *BUILD)
    assert result.stdout == "1 tf.sif earlier\n"
    assert f"may need 0.6 GB in {scratch}" in result.stderr
    assert "No space left" in result.stderr


def test_a_limit_on_the_size_of_files(cpu_image, earlier):
    printed = run("prlimit", "--fsize=200000000", *BUILD, cwd=earlier, status=1).stderr
    assert "File too large" in printed
    assert "on scratch" in printed


def test_a_quota_that_shows_only_when_the_data_are_flushed(cpu_image, earlier, capsys, monkeypatch):
    """As on NFS. The kernels that run these tests have no quotas, so the answer is staged."""

    def over_quota(file):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "fdatasync", over_quota)
    status, printed = refusal(capsys, "build", "--stack=2.22-cpu", "-o", earlier / "tf.sif")
    assert (status, "quota exceeded" in printed, "on scratch" in printed) == (1, True, True)


def test_a_full_cache(downloads, earlier, tmp_path):
    env = {"TFCONTAINER_CACHE": tmp_path}
    result = run(*in_small_disk(tmp_path, "20m"), *BUILD, env=env, cwd=earlier, status=1)
    assert "space" in result.stderr


def test_a_warm_cache_needs_no_network_home_or_tmp(cpu_image, scratch):
    output = scratch / "a b/żółw $(x).sif"
    env = {"HOME": "/nonexistent", "TMPDIR": "/tmp"}
    run(
        *OFFLINE,
        *in_small_disk("/tmp", "64k"),
        *BUILD,
        "-o",
        output,
        env=env,
        cwd=scratch,
        umask=0o007,
    )
    assert output.stat().st_mode & 0o777 == 0o755


def test_a_cold_cache_needs_the_network(downloads, earlier, tmp_path):
    result = run(*OFFLINE, *BUILD, env={"TFCONTAINER_CACHE": tmp_path}, cwd=earlier, status=1)
    assert "check the network" in result.stderr


def test_a_home_that_cannot_hold_the_cache(earlier):
    env = {"HOME": "/proc/absent", "XDG_CACHE_HOME": "", "TFCONTAINER_CACHE": ""}
    assert "set TFCONTAINER_CACHE" in run(*BUILD, env=env, cwd=earlier, status=1).stderr


def test_no_user_namespaces(runtime, earlier):
    # In a user namespace of its own, with a user who is not root and may make no further one.
    forbid = 'echo 1 >/proc/sys/user/max_user_namespaces && exec unshare --map-user=1000 "$@"'
    command = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh", *BUILD]
    assert "[userns-disabled]" in run(*command, cwd=earlier, status=1).stderr


@pytest.mark.parametrize(
    "harm", [lambda data: data[::-1], lambda data: data[:99]], ids=["changed", "cut"]
)
def test_a_damaged_packed_stack_is_not_used(tmp_path, monkeypatch, capsys, harm):
    monkeypatch.setenv("TFCONTAINER_CACHE", str(tmp_path))
    root = tmp_path / "root"
    root.mkdir()
    (root / "file").write_bytes(random.Random(0).randbytes(10**5))
    recipe, layer = Recipe(stack.find("2.22-cpu"), SMALL), Layer(root, contents.scan(root))

    def pack(name):
        with (tmp_path / name).open("w+b") as out:
            StoredStack(recipe, lambda: layer).write_data(out, "gzip")
        return (tmp_path / name).read_bytes(), capsys.readouterr().err

    whole, _ = pack("first")
    next(paths.cache().glob("stacks/*/gzip.data")).write_bytes(harm(whole))
    for name, message in (("second", "damaged; packing it again"), ("third", "Copying")):
        data, said = pack(name)
        assert (data == whole, message in said) == (True, True)
    assert "Packing" not in said


@pytest.mark.slow
def test_a_damaged_packed_stack_is_packed_again_across_file_systems(cpu_image, scratch):
    # A twin of the stack, so that other tests never meet the damage.
    for suffix in ("toml", "lock"):
        shutil.copy(ROOT / f"images/stacks/2.22-cpu.{suffix}", scratch / f"twin.{suffix}")
    twin, stacks = scratch / "twin.toml", paths.cache() / "stacks"
    kept = stacks / f"twin-{digest(str(twin))[:8]}-x86_64"
    shutil.copytree(stacks / "2.22-cpu-x86_64", kept)
    with (kept / "gzip.data").open("r+b") as data:
        data.seek(10**8)
        data.write(b"damage")
    (scratch / "other").mkdir()
    build = [*BUILD, f"--stack={twin}", "-oother/tf.sif"]
    first = run(*in_small_disk(scratch / "other", "1g"), *build, cwd=scratch)
    assert "damaged; packing it again" in first.stderr
    assert "Packing" not in run(*build, cwd=scratch).stderr
    held = [labels.read(image).own for image in (scratch / "other/tf.sif", cpu_image)]
    assert held[0]["content-digest"] == held[1]["content-digest"]
    paths.remove(kept)


def install(lock, root):
    tree = Tree(root, "{}.{}.0".format(*sys.version_info))
    installed = packages.install(lock, tree, pypi.Target(Path(sys.executable)), title="Installing")
    return installed.scan(tree)


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_text("")], ids=["gone", "cut"]
)
@pytest.mark.parametrize("pattern", ["conda/which-*/bin/which", "uv/**/absl/app.py"])
def test_a_damaged_download_is_fetched_again(downloads, scratch, monkeypatch, pattern, harm):
    monkeypatch.setenv("TFCONTAINER_CACHE", str(scratch / "cache"))
    whole = install(SMALL, scratch / "first")
    harm(next(paths.cache().glob(pattern)))
    assert install(SMALL, scratch / "second") == whole


@pytest.mark.parametrize("source", ["conda", "pypi"])
def test_a_download_with_the_wrong_hash_is_refused(downloads, scratch, monkeypatch, source):
    monkeypatch.setenv("TFCONTAINER_CACHE", str(scratch / "cache"))
    wrong = Lock("", **{source: [replace(getattr(SMALL, source)[0], sha256="0" * 64)]})
    with pytest.raises(Error, match=r"(?i)hash|checksum"):
        install(wrong, scratch / "tree")


@pytest.fixture
def stub(cpu_image, tmp_path):
    """A SIF with its root file system cut down to the superblock."""
    with cpu_image.with_suffix(".sif").open("rb") as whole:
        root = sif.Sif(whole).root
        whole.seek(0)
        head = bytearray(whole.read(root.offset + 96))

    def stub(arch="x86_64", compression=1, cut=0):
        head[root.offset + 20] = compression
        with (tmp_path / "stub.sif").open("w+b") as file:
            file.write(head)
            file.truncate(root.offset + root.size)
            sif.Sif(file).move_root(root.offset, arch)
            file.truncate(root.offset + root.size - cut)
        return tmp_path / "stub.sif"

    return stub


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"cut": 1}, "sif-truncated"),
        ({"arch": "aarch64"}, "image-wrong-arch"),
        ({"compression": 6}, "squashfs-compression"),
    ],
)
def test_an_image_that_cannot_start_is_not_queued(
    stub, singularity, capsys, monkeypatch, fault, cause
):
    monkeypatch.setenv("PATH", str(singularity.parent))
    status, printed = refusal(capsys, "submit", stub(**fault), "--", "true")
    assert (status, f"[{cause}]" in printed) == (1, True), printed


def test_nodes_may_differ_from_the_login_node(stub, runtime, tmp_path):
    (tmp_path / "site.toml").write_text(f'arch = "aarch64"\nruntime = "{runtime}"')
    command = ["script", "--site=site.toml", stub("aarch64", compression=6), "--", "true"]
    assert tfcontainer(*command, cwd=tmp_path).stderr == ""
