"""The cache: on a cluster's file systems, shared between users, and cleaned."""

import os
import shutil
import signal
from unittest import mock

import pytest

from tests.image.test_faults import OFFLINE
from tests.support import caches, packages, signals
from tests.support.commands import TFCONTAINER, answer, need, run, tfcontainer
from tfcontainer.host import cache, paths
from tfcontainer.packages import conda
from tfcontainer.runtime import apptainer, labels

PRIVATE = f"private-{os.getuid()}"
# As Lustre without `-o flock`, for the files under $LUSTRE; and no hard links anywhere.
NO_LOCKS_OR_LINKS = """
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
long syscall(long, ...);
int flock(int file, int operation) {
    char link[32], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", file);
    syscall(SYS_readlink, link, path, sizeof path - 1);
    if (strstr(path, getenv("LUSTRE")) != path) return syscall(SYS_flock, file, operation);
    errno = ENOSYS;
    return -1;
}
int link(void) { errno = EPERM; return -1; }
int linkat(void) { errno = EPERM; return -1; }
"""


def content_digest(image):
    return labels.read(image).own["content-digest"]


@pytest.fixture(scope="module")
def site(big, toy_stack):
    """A cache that support staff have filled: under a strict umask, and with no locks or links."""
    need("gcc", install="gcc libc6-dev")
    library = big / "lustre.so"
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", library, input=NO_LOCKS_OR_LINKS)
    env = {"TFCONTAINER_CACHE": big / "site", "LD_PRELOAD": library, "LUSTRE": big}
    said = tfcontainer("cache", f"--fill={toy_stack}", env=env, umask=0o077).stdout
    assert f"export TFCONTAINER_SHARED_CACHE={big}/site" in said
    yield big / "site"
    paths.remove(big / "site")


def test_a_filled_cache_is_open_to_all_but_for_its_private_part(site):
    search = "find . -name 'apptainer-*' -prune -o ! -perm -o=r -print"
    closed = run("sh", "-c", search, cwd=site / "tfcontainer")
    assert {path.split("/")[1] for path in closed.stdout.split()} == {PRIVATE}
    assert not list(site.glob(f"tfcontainer/{PRIVATE}/segments/*"))


def test_a_user_packs_only_their_own_packages_and_keeps_them_private(site, toy_stack, big, scratch):
    before = sorted(site.rglob("*"))
    (scratch / "mine.txt").write_text(str(packages.wheel(scratch, "secret")))
    env = {"TFCONTAINER_CACHE": scratch / "cache", "TFCONTAINER_SHARED_CACHE": f"/absent:{site}"}
    env |= {"LD_PRELOAD": big / "lustre.so", "LUSTRE": big}
    built = tfcontainer("build", f"--stack={toy_stack}", "-rmine.txt", env=env, cwd=scratch)

    assert "Downloading and packing 1 package(s)" in built.stderr
    assert sorted(site.rglob("*")) == before
    mine = scratch / "cache/tfcontainer"
    assert sorted(path.name[:10] for path in mine.iterdir()) == ["apptainer-", PRIVATE[:10]]
    assert (mine / PRIVATE).stat().st_mode & 0o777 == 0o700
    assert len(list(mine.glob(f"{PRIVATE}/segments/secret-*"))) == 2


def test_the_stacks_own_packages_are_kept_where_others_can_use_them(cpu_image):
    public = {path.name.rpartition("-")[0] for path in paths.cache().glob("segments/*")}
    assert public >= {"tensorflow-cpu", "tensorflow-cpu-bytecode", "python"}


def test_a_purged_and_damaged_cache_is_mended(site, toy_stack, toy_image, scratch):
    own = shutil.copytree(
        site / "tfcontainer",
        scratch / "cache/tfcontainer",
        symlinks=True,
        ignore=shutil.ignore_patterns("apptainer-*"),
    )
    caches.with_apptainer(scratch / "cache")
    next(own.glob("segments/six-bytecode-*")).unlink()
    with next(own.glob("segments/termcolor-????????????????????????????????.*")).open(
        "r+b"
    ) as file:
        file.write(b"damage")
    built = tfcontainer(
        "build", f"--stack={toy_stack}", env={"TFCONTAINER_CACHE": own.parent}, cwd=scratch
    )
    assert "is damaged, and is not used" in built.stderr
    assert "Downloading and packing 2 package(s)" in built.stderr
    assert content_digest(scratch / "tf.sif") == content_digest(toy_image)


@pytest.mark.parametrize("purge", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_purged_apptainer_is_mended_in_place_with_no_network(site, monkeypatch, purge):
    monkeypatch.setenv("TFCONTAINER_CACHE", str(site))
    helper = apptainer.pinned_path().with_name("squashfuse")
    purge(helper)
    mend = "from tfcontainer.runtime import apptainer; apptainer.provision()"
    run(*OFFLINE, TFCONTAINER[0], "-c", mend)
    assert helper.stat().st_size > 0


def test_a_whole_apptainer_is_left_alone(runtime):
    before = runtime.stat().st_ino
    assert apptainer.provision().stat().st_ino == before


def test_no_keep_cache_keeps_no_package(toy_stack, toy_image, scratch):
    env = caches.with_apptainer(scratch / "cache")
    tfcontainer("build", f"--stack={toy_stack}", "--no-keep-cache", env=env, cwd=scratch)
    assert list(scratch.glob("cache/tfcontainer/**/segments/*")) == []
    assert content_digest(scratch / "tf.sif") == content_digest(toy_image)


@pytest.fixture
def small_cache(tmp_path, monkeypatch):
    """A cache with 10 MB in each of three parts."""
    monkeypatch.setenv("TFCONTAINER_CACHE", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    folder, installed = tmp_path / "tfcontainer", f"apptainer-{'a' * 12}"
    for name in (f"downloads/{'a' * 64}", f"segments/six-{'a' * 32}.gzip", f"{installed}/file"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(bytes(10**7))
    (folder / installed / cache.LISTING).write_text("file")
    return folder


def test_the_cache_is_shown_and_cleaned(small_cache, capsys):
    for options, left in (
        ([], "5 files 0.03"),
        (["--clean"], "3 files 0.01"),
        (["--clean", "--all"], "0 files 0.00"),
    ):
        assert " ".join(answer(capsys, "cache", *options).split()).endswith(f"in all {left} GB")


def test_cleaning_knows_every_file_that_builds_have_left(toy_image):
    """Those of py-rattler too, whose names its next release may change."""
    conda.resolve(["jq"])
    private = paths.private_cache()
    folders = [private / "repodata", private / "stamps", apptainer.pinned_path().parents[1]]
    folders += [paths.cache() / "segments", paths.cache() / "downloads"]
    present = {p for f in folders for p in f.rglob("*") if p.is_file() and p.name[0] != "."}
    known = {path for part in cache.Part for path in cache._entries(part)}
    assert {path for path in present - known if path.exists()} == set()


def test_a_part_that_is_a_link_is_cleaned_and_nothing_else_changes(small_cache, capsys):
    elsewhere = (small_cache / "segments").rename(small_cache.parent / "elsewhere")
    (elsewhere / "mine").touch()
    (small_cache / "segments").symlink_to(elsewhere)
    answer(capsys, "cache", "--clean")
    assert list(elsewhere.iterdir()) == [elsewhere / "mine"]


@pytest.mark.parametrize("call", ["mkdir", "unlink"])
def test_a_signal_as_a_scratch_folder_is_made_or_removed_leaves_nothing(call, tmp_path):
    real = getattr(os, call)

    def then_interrupt(*arguments, **options):
        real(*arguments, **options)
        signal.raise_signal(signal.SIGINT)

    with (
        signals.raising(),
        mock.patch.object(os, call, then_interrupt),
        paths.scratch(tmp_path, "a"),
    ):
        pass
    assert list(tmp_path.iterdir()) == []
