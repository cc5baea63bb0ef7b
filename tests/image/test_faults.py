"""A shared cluster's faults. Each leaves the earlier image, and nothing to clean by hand."""

import errno
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import caches, sifs
from tests.support.commands import ROOT, TFCONTAINER, refusal, run, tfcontainer
from tfcontainer.runtime import sif

UNSHARE = ["unshare", "--map-root-user"] if os.getuid() else ["unshare"]
OFFLINE = [*UNSHARE, "--net"]


@pytest.fixture
def build(toy_stack, toy_image):
    """The command that builds the toy, which the usual cache has packed already."""
    return [*TFCONTAINER, "build", f"--stack={toy_stack}"]


@pytest.fixture
def earlier(scratch, toy_image):
    """A folder with an earlier image, which must be as it was."""
    before = Path(shutil.copy(toy_image.with_suffix(".sif"), scratch / "tf.sif")).stat()
    yield scratch
    assert (scratch / "tf.sif").stat().st_ctime_ns == before.st_ctime_ns


def in_small_disk(folder, size):
    """Goes before a command, to run it with a small file system over `folder`."""
    mount = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    return [*UNSHARE, "--mount", "sh", "-c", mount, folder]


def with_small_tmp(spare, *needed):
    """Goes before a command, to run it with a tiny /tmp that still has any `needed` folders."""
    script = ['mount -t tmpfs -o size=64k none "$0"']
    for folder in (path for path in needed if path.is_relative_to("/tmp")):
        place = '"$0"/' + shlex.quote(str(folder.relative_to("/tmp")))
        script += [f"mkdir -p {place}", f"mount --bind {shlex.quote(str(folder))} {place}"]
    script += ['mount --no-mtab --rbind "$0" /tmp', 'exec "$@"']
    return [*UNSHARE, "--mount", "sh", "-ec", "\n".join(script), spare]


def test_a_full_disk_under_the_output_is_foreseen_and_named(build, scratch):
    script = (
        'echo earlier >"$0/tf.sif"; "$@" -o "$0/tf.sif"; echo $? $(ls -A "$0") $(cat "$0/tf.sif")'
    )
    result = run(*in_small_disk(scratch, "10m"), "sh", "-c", script, scratch, *build, "--force")
    assert result.stdout == "1 tf.sif earlier\n"
    assert f"may need 0.6 GB in {scratch}" in result.stderr
    assert "No space left" in result.stderr


def test_a_limit_on_the_size_of_files(build, toy_image, earlier):
    limit = toy_image.with_suffix(".sif").stat().st_size * 9 // 10
    printed = run("prlimit", f"--fsize={limit}", *build, cwd=earlier, status=1).stderr
    assert "File too large" in printed
    assert "on scratch" in printed


def test_a_quota_that_shows_only_when_the_data_are_flushed(
    toy_stack, toy_image, earlier, capsys, monkeypatch
):
    """As on NFS. The kernels that run these tests have no quotas, so the answer is staged."""

    def over_quota(file):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "fdatasync", over_quota)
    status, printed = refusal(capsys, "build", f"--stack={toy_stack}", "-o", earlier / "tf.sif")
    assert (status, "quota exceeded" in printed, "on scratch" in printed) == (1, True, True)


def test_a_full_cache(build, earlier, tmp_path):
    env, full = caches.with_apptainer(tmp_path), tmp_path / f"tfcontainer/private-{os.getuid()}"
    full.mkdir()
    result = run(*in_small_disk(full, "60m"), *build, env=env, cwd=earlier, status=1)
    failure, _, fix = result.stderr.partition("Fix: ")
    assert "No space left on device" in failure
    assert ("TFCONTAINER_CACHE" in fix, "network" in fix) == (True, False)


def test_a_warm_cache_needs_no_network_home_or_tmp(build, store, scratch, tmp_path):
    output = scratch / "a b/żółw $(x).sif"
    small_tmp = with_small_tmp(tmp_path, ROOT, Path(sys.prefix), store, scratch)
    env = {"HOME": "/nonexistent", "TMPDIR": "/tmp"}
    run(*OFFLINE, *small_tmp, *build, "-o", output, env=env, cwd=scratch, umask=0o007)
    assert output.stat().st_mode & 0o777 == 0o750


def test_a_cold_cache_needs_the_network(build, earlier, tmp_path):
    result = run(*OFFLINE, *build, env={"TFCONTAINER_CACHE": tmp_path}, cwd=earlier, status=1)
    failure, _, fix = result.stderr.partition("Fix: ")
    assert "cannot fetch" in failure
    assert ("check the network" in fix, "space" in fix) == (True, False)


def test_a_home_that_cannot_hold_the_cache(earlier):
    env = {"HOME": "/proc/absent", "XDG_CACHE_HOME": "", "TFCONTAINER_CACHE": ""}
    assert "set TFCONTAINER_CACHE" in tfcontainer("build", env=env, cwd=earlier, status=1).stderr


@pytest.fixture
def stub(toy_image, tmp_path):
    """A SIF with its root file system cut down to the superblock."""
    with toy_image.with_suffix(".sif").open("rb") as whole:
        root = sif.Sif(whole).root
        whole.seek(0)
        head = bytearray(whole.read(root.offset + 96))

    def stub(arch="x86_64", compression=1, cut=0):
        head[root.offset + 20] = compression
        with (tmp_path / "stub.sif").open("w+b") as file:
            file.write(head)
            file.truncate(root.offset + root.size)
        sifs.set_arch(tmp_path / "stub.sif", arch)
        os.truncate(tmp_path / "stub.sif", root.end - cut)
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
