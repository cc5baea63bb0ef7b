"""`pack`, against the plain folder: unsquashfs gives it back, and a mount shows the same."""

import gzip
import os
import socket
import stat
from pathlib import Path

import pytest
from hypothesis import given, settings

from tests.image.test_squashfs import TREES, plant
from tests.support.commands import answer, refusal, run, tfcontainer
from tests.support.packs import DESCRIBE, awkward_folder, describe
from tfcontainer.host import paths
from tfcontainer.image import data_pack
from tfcontainer.runtime import packs


@pytest.fixture
def data(scratch, monkeypatch):
    (scratch / "data/cats").mkdir(parents=True)
    (scratch / "data/cats/1.txt").write_text("one")
    monkeypatch.chdir(scratch)
    old = os.umask(0o022)
    yield Path("data")
    os.umask(old)


def unpacked(runtime, pack):
    back = pack.with_name("back")
    run(runtime.with_name("unsquashfs"), "-no-progress", "-dest", back, pack)
    return back


def test_unsquashfs_gives_back_an_awkward_folder(runtime, scratch, capsys):
    folder = awkward_folder(scratch / "data")
    answer(capsys, "pack", folder)
    assert describe(unpacked(runtime, scratch / "data.sqfs")) == describe(folder)


@settings(max_examples=20)
@given(tree=TREES)
def test_unsquashfs_gives_back_any_tree(runtime, tmp_path, tree):
    with paths.scratch(tmp_path, "example") as folder:
        plant(folder / "data", {"tree": tree})
        data_pack.pack(folder / "data", folder / "a.sqfs")
        assert describe(unpacked(runtime, folder / "a.sqfs")) == describe(folder / "data")


@pytest.mark.parametrize("mount", [{}, {"APPTAINER_USERNS": "1"}], ids=["default", "fuse"])
def test_a_program_finds_every_name_of_a_crowded_folder(toy_image, data, mount):
    """Lookups there go through the index."""
    for number in range(3000):
        (data / f"cats/{number:0{number % 60}}.jpg").write_text(str(number))
    os.link(data / "cats/1.txt", data / "z")
    awkward_folder(data / "awkward")
    plain = describe(data)
    data_pack.pack(data, Path("a.sqfs"))
    paths.remove(data)
    command = ["--check=off", "--data=a.sqfs", toy_image, "--", "python", "-c", DESCRIBE, "data"]
    assert tfcontainer("run", *command, env=mount).stdout == plain


def test_a_hard_link_may_be_far_from_its_neighbours(runtime, data, monkeypatch):
    monkeypatch.setattr(data_pack.squashfs, "_MAX_DIFFERENCE", 1)
    awkward_folder(data / "awkward")
    data_pack.pack(data, Path("a.sqfs"))
    assert describe(unpacked(runtime, Path("a.sqfs"))) == describe(data)


def test_a_socket_is_packed_as_a_socket(runtime, data):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("data/socket")
    data_pack.pack(data, Path("a.sqfs"))
    listing = run(runtime.with_name("unsquashfs"), "-ll", "a.sqfs", "socket").stdout
    assert listing.splitlines()[-1].startswith("srwx")


def test_threads_give_the_same_bytes(data, monkeypatch):
    awkward_folder(data / "awkward")
    for name, seconds in (("threads", -1), ("alone", 1e9)):
        monkeypatch.setattr(data_pack, "_SLOW_CALL_SECONDS", seconds)
        data_pack.pack(data, Path(name))
    assert Path("threads").read_bytes() == Path("alone").read_bytes()


@pytest.mark.parametrize("size", [5000, 3 << 20])
@pytest.mark.parametrize("start", [b"\xff\xd8\xff\xe0", b"\x89PNG\r\n", gzip.compress(b"")[:4]])
def test_what_is_compressed_already_is_stored_as_it_is(data, start, size):
    content = start + b"a" * size
    (data / "no suffix").write_bytes(content)
    data_pack.pack(data, Path("a.sqfs"))
    assert content in Path("a.sqfs").read_bytes()


def test_text_is_compressed(data):
    (data / "labels.jpg").write_text("cat,1\n" * 500_000)
    data_pack.pack(data, Path("a.sqfs"))
    assert Path("a.sqfs").stat().st_size < 100_000


@pytest.mark.parametrize("typed", ["data", "data/", "./data/cats/..", "link"])
def test_the_pack_is_beside_the_folder(data, typed, capsys):
    Path("link").symlink_to("data")
    answer(capsys, "pack", typed)
    name = "link.sqfs" if typed == "link" else "data.sqfs"
    assert packs.note(Path(name)).folder == str(data.resolve())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "is not a folder"),
        ("data/cats/1.txt", "is not a folder"),
        ("data -o data/a.sqfs", "would be inside"),
        ("data -o link/a.sqfs --force", "would be inside"),
        ("data -o absent/a.sqfs", "not a folder that you can write in"),
        ("data -o other --force", "is not a file"),
        ("data -o mine.sqfs", "tfcontainer did not pack it"),
        ("data -o other.sqfs", "the pack of another folder"),
        ("other", "may be the only copy"),
    ],
)
def test_a_refusal_changes_nothing(data, arguments, message, capsys):
    Path("link").symlink_to("data/cats")
    Path("mine.sqfs").write_text("hsqs")
    Path("other").mkdir()
    for name in "abc":
        Path("other", name).touch()
    answer(capsys, "pack", "other")
    for name in "ab":
        Path("other", name).unlink()
    before = describe(Path())
    assert message in refusal(capsys, "pack", *arguments.split())[1]
    assert describe(Path()) == before


def test_its_own_pack_is_replaced_and_any_file_by_force(data, capsys):
    Path("data.sqfs").write_text("mine")
    answer(capsys, "pack", "data", "--force")
    (data / "new").write_text("a new sample")
    answer(capsys, "pack", "data")
    assert b"a new sample" in Path("data.sqfs").read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("data/cats/1.txt").write_text("two"),
        lambda: Path("data/cats/1.txt").write_text(""),
        lambda: Path("data/cats/1.txt").write_text("longer"),
        lambda: Path("data/cats/1.txt").unlink(),
        lambda: Path("data/cats/2.txt").touch(),
    ],
)
def test_a_change_during_packing_leaves_the_old_pack(data, change, monkeypatch, capsys):
    answer(capsys, "pack", "data")
    old, write = Path("data.sqfs").read_bytes(), data_pack._write
    monkeypatch.setattr(data_pack, "_write", lambda *given: (change(), write(*given)))
    assert "changed while it was being packed" in refusal(capsys, "pack", "data")[1]
    assert Path("data.sqfs").read_bytes() == old
    assert sorted(os.listdir()) == ["data", "data.sqfs"]


@pytest.mark.parametrize(
    ("path", "mode", "expected"),
    [
        ("data/cats", 0o755, 0o644),
        ("data/cats", 0o750, 0o600),
        ("data/cats", 0o744, 0o600),
        ("data/cats/1.txt", 0o640, 0o600),
        ("data/cats/1.txt", 0o604, 0o600),
        ("data", 0o700, 0o600),
    ],
)
def test_others_can_read_a_pack_only_if_they_could_read_it_all(data, path, mode, expected):
    os.chmod(path, mode)
    data_pack.pack(data / "cats", Path("a.sqfs"))
    assert stat.S_IMODE(os.stat("a.sqfs").st_mode) == expected


def test_a_pack_that_was_made_private_stays_so(data):
    data_pack.pack(data, Path("a.sqfs"))
    os.chmod("a.sqfs", 0o600)
    data_pack.pack(data, Path("a.sqfs"))
    assert stat.S_IMODE(os.stat("a.sqfs").st_mode) == 0o600


def test_links_that_lead_out_are_counted(data, capsys):
    for name, target in {"in": "../cats", "out": "../../pool", "far": "/absent"}.items():
        (data / "cats" / name).symlink_to(target)
    assert data_pack.pack(data, Path("a.sqfs")).links_out == 2
