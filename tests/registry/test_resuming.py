"""What has arrived is kept, privately, and is not fetched again."""

import errno
import os
import re
import signal
import stat
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.support import registries
from tests.support.commands import TFCONTAINER, run, until
from tests.support.images import earlier_image
from tests.support.registries import Reply, altered, cut, silence
from tests.support.signals import SIGNALS
from tfcontainer.host import cache, paths
from tfcontainer.registry import client, retry
from tfcontainer.registry.client import BLOCK_BYTES


@pytest.fixture
def size(small_sif):
    return small_sif.stat().st_size


def kept():
    return list(paths.cache().glob("pulls-*/*"))


@pytest.fixture
def abandoned(pull, front):
    """The file that a pull has left, cut at 90% and then given up."""
    front.fail("^store", cut(0.9), *[Reply(503)] * retry.TRIES)
    assert re.search(r"(89|90)% of 4\.\d MB is kept", pull(status=1).err)
    front.mend()
    return kept()[0]


@pytest.fixture
def pull_command(front, published):
    return [*TFCONTAINER, "pull", "--plain-http", f"oras://{front.host}/lab/tf:1"]


@pytest.fixture
def held_pull(front, pull_command, size):
    """Starts a pull in another process, and yields when it waits at 90% for `front.speak`."""

    @contextmanager
    def held_pull():
        front.fail("^store", silence(0.9))
        with subprocess.Popen(pull_command) as process:
            try:
                until(lambda: sum(p.stat().st_size for p in kept()) > 0.9 * size - BLOCK_BYTES)
                yield process
            finally:
                front.speak.set()

    return held_pull


def test_a_pull_cut_at_90_percent_fetches_only_the_rest(pull, front, size):
    """By then its link and its token have both expired."""
    front.fail("^store", lambda exchange: (front.expire_tokens(), cut(0.9)(exchange)))
    pull()
    assert (front.downloaded, len(front.tokens)) == (size, 2)


def test_a_pull_that_gets_further_each_time_never_gives_up(pull, front, waits, size):
    front.fail("^store", *[cut(0.1)] * 2 * retry.TRIES)
    pull()
    assert (front.downloaded, max(waits) < 2) == (size, True)


def test_a_pull_goes_on_after_a_silence(pull, front, monkeypatch):
    monkeypatch.setattr(client, "STALL_SECONDS", 1)
    front.fail("^store", silence(0.9))
    assert "fallen silent" in pull().err
    assert "Range" in front.seen("^store")[-1].headers


def test_the_next_run_goes_on(abandoned, pull, front, size):
    assert "Resuming" in pull().err
    assert front.downloaded == size


@pytest.mark.parametrize("number", SIGNALS)
def test_the_run_after_a_signal_goes_on(held_pull, pull, front, user, size, number):
    earlier_image(user.work / "tf.sif")
    with held_pull() as process:
        process.send_signal(number)
        process.wait()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert (user.work / "tf.sif").read_text() == "earlier"
    assert number == signal.SIGKILL or os.listdir(user.work) == ["tf.sif"]
    pull()
    assert front.downloaded <= size + BLOCK_BYTES
    assert os.listdir(user.work) == ["tf.sif"]


def earlier_start(exchange):
    exchange.headers.replace_header("Range", "bytes=1000-")
    exchange.send(exchange.answer())


def later_start(exchange):
    exchange.headers.replace_header("Range", "bytes=3999000-")
    exchange.send(exchange.answer())


@pytest.mark.parametrize(
    "fault",
    [registries.ignoring_range, earlier_start, later_start, Reply(416)],
    ids=["ignored", "earlier", "later", "refused"],
)
def test_a_server_that_does_not_give_the_range(abandoned, pull, front, fault):
    front.fail("^store", fault)
    assert "does not match its digest" not in pull().err


def test_a_server_that_ignores_ranges_and_always_cuts_is_given_up(pull, front, earlier):
    front.fail("^store", lambda e: (e.headers.__delitem__("Range"), cut(0.5)(e)), forever=True)
    assert re.search("cannot resume.*error: .* broke off", pull(status=1).err, re.DOTALL)


@pytest.mark.parametrize("fault", [registries.EXPIRED_LINK, Reply(200, body=b"Please log in")])
def test_a_wrong_answer_from_the_store_costs_nothing(abandoned, pull, front, size, fault):
    front.fail("^store", fault)
    pull()
    assert front.downloaded - len(fault.body) <= size


@pytest.mark.parametrize("harm", [lambda data: bytes(len(data)), lambda data: data * 2])
def test_kept_data_that_are_damaged_are_fetched_again(abandoned, pull, harm):
    abandoned.write_bytes(harm(abandoned.read_bytes()))
    assert "does not match its digest" in pull().err


def test_data_that_always_arrive_damaged(pull, front, earlier):
    flip = altered(lambda reply: replace(reply, body=reply.body[:-1] + b"?"))
    front.fail("^store", flip, forever=True)
    assert "arrived damaged" in pull(status=1).err
    assert cache.usage()[cache.Part.PULLS].size == 0


def test_a_manifest_is_held_to_its_digest(pull, front, published, earlier):
    change = altered(lambda reply: replace(reply, body=reply.body.replace(b": ", b":\t")))
    front.fail("/manifests/", None, change)
    assert "another manifest" in pull(name=f"lab/tf@{published['digest']}", status=1).err


@pytest.mark.parametrize("full", ["cache", "output"])
def test_a_full_disk_is_named(pull_command, front, user, full):
    folder = paths.cache() if full == "cache" else user.work
    small = 'mount -t tmpfs -o size=2m none "$0" && exec "$@"'
    command = [*pull_command, "--output", user.work / "tf.sif"]
    said = run("unshare", "-Urm", "sh", "-c", small, folder, *command, status=1).stderr
    assert f"error: the disk or quota of {folder} is full" in said
    assert len(front.seen("^store")) == 1


def test_what_is_kept_is_private_and_the_image_is_not(pull, front, user, request):
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    file = request.getfixturevalue("abandoned")
    assert [stat.filemode(p.stat().st_mode) for p in (file.parent, file)] == [
        "drwx------",
        "-rw-------",
    ]
    pull()
    assert stat.filemode((user.work / "tf.sif").stat().st_mode) == "-rwxr-xr-x"


def test_what_is_kept_is_shown_and_cleaned(abandoned, command):
    abandoned.write_bytes(bytes(10**7))
    assert re.search(r"unfinished pulls +1 file +0\.01 GB", command("cache").out)
    assert re.search(r"unfinished pulls +0 files +0\.00 GB", command("cache", "--clean").out)
    assert kept() == []


def test_a_pull_deletes_what_was_given_up_long_ago(command, front, published):
    old, recent, users = (cache.pulls() / name for name in ("a" * 64, "b" * 64, "notes.txt"))
    for file in (old, recent, users):
        file.touch()
    for file in (old, users):
        os.utime(file, (0, 0))
    command("pull", "--plain-http", f"oras://{front.host}/lab/tf:1")
    assert sorted(kept()) == [recent, users]


def test_two_pulls_at_once_share_the_download(held_pull, pull_command, front, user, small_sif):
    with (
        held_pull() as first,
        subprocess.Popen(
            [*pull_command, "-o", "2.sif"], stderr=subprocess.PIPE, text=True
        ) as second,
    ):
        assert any("Waiting for another pull" in line for line in second.stderr)
        front.speak.set()
        second.stderr.read()
    assert (first.returncode, second.returncode, len(front.seen("^store"))) == (0, 0, 1)
    for name in ("tf.sif", "2.sif"):
        assert (user.work / name).read_bytes() == small_sif.read_bytes()
    assert kept() == []


def test_two_pulls_at_once_where_there_are_no_locks(held_pull, pull, user, small_sif, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    with held_pull() as first:
        monkeypatch.setattr("fcntl.flock", flock)
        pull()
        (user.work / "tf.sif").unlink()
    assert first.returncode == 0
    assert (user.work / "tf.sif").read_bytes() == small_sif.read_bytes()


def test_cleaning_leaves_a_running_pull_alone(held_pull, command, user, small_sif):
    (apptainer := paths.cache_folder(f"apptainer-{'a' * 12}") / "bin").mkdir()
    apptainer.with_name(cache.LISTING).write_text("bin")
    with held_pull() as process:
        using = [*kept(), *paths.private_folder("tmp").glob(".pull.*"), apptainer]
        with paths.temporary("killed") as rubbish:
            pass
        rubbish.mkdir()
        (rubbish / ".in-use").touch()
        assert "which a build or a pull may be using" in command("cache", "--clean", "--all").err
        assert [path.exists() for path in using] == [True] * 3
        assert not rubbish.exists()
    assert process.returncode == 0
    assert (user.work / "tf.sif").read_bytes() == small_sif.read_bytes()


def test_cleaning_gives_another_hosts_pull_a_day(command):
    """Its lock may not show on this host."""
    old, recent = (paths.private_folder("tmp") / f".pull.{n * 8}.login2.partial" for n in "ab")
    for folder in (old, recent):
        folder.mkdir()
        (folder / ".in-use").touch()
    os.utime(old, (0, 0))
    assert str(recent) in command("cache", "--clean").err
    assert list(old.parent.iterdir()) == [recent]
