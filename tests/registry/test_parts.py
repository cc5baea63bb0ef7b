"""A pull moves only what the machine lacks, and `inspect` almost nothing."""

import filecmp
import json
import random
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support import packages, sifs
from tests.support.commands import tfcontainer
from tests.support.registries import Reply, altered, cut
from tfcontainer.host import paths
from tfcontainer.image import publish
from tfcontainer.registry import retry
from tfcontainer.runtime import parts

MB = 10**6
NEW_PACKAGE = MB


@pytest.fixture(scope="module")
def lab(registry, toy_stack, runtime, big):
    """Two releases, as lab/model:1 and :2. The second has one more package."""
    folder = big / "lab-releases"
    packages.wheel(folder / "wheels", "tfcold")
    noise = {"tfcnew.py": "", "tfcnew.bin": random.Random(0).randbytes(NEW_PACKAGE)}
    packages.wheel(folder / "wheels", "tfcnew", files=noise)
    for tag, names in ((1, "tfcold"), (2, "tfcold\ntfcnew")):
        (folder / "requirements.txt").write_text(f"--find-links wheels\n{names}\n")
        options = ["-r", "requirements.txt", f"--output={tag}.sif", f"--label=release={tag}"]
        tfcontainer("build", "--stack", toy_stack, *options, cwd=folder)
        registry.put_sif(f"lab/model:{tag}", (folder / f"{tag}.sif").read_bytes())
    yield SimpleNamespace(first=folder / "1.sif", second=folder / "2.sif", cache=paths.cache())
    paths.remove(folder)


@pytest.fixture
def pull(lab, command, front, monkeypatch):
    """Pulls to tf.sif. Other tests start the images, so these do not."""
    monkeypatch.setattr(publish, "verify_new", lambda *arguments, **options: None)

    def pull(*options, tag=2, status=0):
        address = f"oras://{front.host}/lab/model:{tag}"
        printed = command("pull", "--plain-http", address, *options, status=status)
        if status == 0 and tag == 2:
            assert filecmp.cmp("tf.sif", lab.second, shallow=False)
        return printed

    return pull


@pytest.fixture
def first_release(lab, user):
    return shutil.copyfile(lab.first, user.work / "tf.sif")


@pytest.fixture
def inspect(lab, command, front):
    def inspect(*arguments, status=0):
        named = (re.sub("^lab/", f"oras://{front.host}/lab/", str(word)) for word in arguments)
        return command("inspect", "--plain-http", *named, status=status)

    return inspect


def lacking(old, new):
    """The bytes of the new image that are in no part of the old one."""
    digests = {part.sha256 for part in sifs.parts_of(old)}
    return new.stat().st_size - sum(p.size for p in sifs.parts_of(new) if p.sha256 in digests)


def part_of(image, owner):
    return max((p for p in sifs.parts_of(image) if p.owner == owner), key=lambda part: part.size)


def damage(image, owner):
    part = part_of(image, owner)
    sifs.overwrite(image, part.offset + part.size // 2, bytes(1000))
    return part


def test_an_unchanged_tag_moves_nothing(pull, front, lab):
    shutil.copyfile(lab.second, "tf.sif")
    assert "Up to date" in pull().out
    assert front.downloaded == 0


def test_the_second_release_moves_only_what_is_new(first_release, pull, front, lab):
    assert lacking(lab.first, lab.second) < NEW_PACKAGE + MB
    report = json.loads(pull("--json").out)
    assert front.downloaded < lacking(lab.first, lab.second) + MB
    assert report["downloaded_bytes"] == front.downloaded
    assert len(front.seen("^store")) <= 6


def test_the_cache_of_a_build_gives_parts(pull, front, lab):
    for segments in lab.cache.glob("**/segments"):
        (ours := paths.cache() / segments.relative_to(lab.cache)).parent.mkdir(exist_ok=True)
        ours.symlink_to(segments)
    pull()
    assert front.downloaded < lab.second.stat().st_size / 10


def test_a_damaged_old_image_gives_only_its_sound_parts(first_release, pull, front, lab):
    part = damage(first_release, "pypi:numpy")
    assert "does not match" not in pull().err
    assert part.size < front.downloaded < part.size + lacking(lab.first, lab.second) + MB


def test_a_pull_mends_a_damaged_copy_of_the_same_release(pull, front, lab, user):
    part = damage(shutil.copyfile(lab.second, user.work / "tf.sif"), "pypi:numpy")
    pull()
    assert front.downloaded < part.size + MB


def test_a_pull_of_parts_that_is_cut_goes_on_in_the_next_run(first_release, pull, front, lab):
    def cut_the_new_package(exchange):
        reply = exchange.answer()
        if len(reply.body) < NEW_PACKAGE:
            return exchange.send(reply)
        front.mend()
        front.fail("^store", Reply(503), forever=True)
        exchange.send(reply, 0.9)
        return exchange.hang_up()

    front.fail("^store", cut_the_new_package, forever=True)
    assert "is kept" in pull(status=1).err
    assert filecmp.cmp(first_release, lab.first, shallow=False)
    front.mend()
    assert "Resuming" in pull().err
    assert front.downloaded < lacking(lab.first, lab.second) + MB


def test_every_request_for_parts_may_be_cut(first_release, pull, front):
    front.fail("^store", *[cut(0.5), None] * retry.TRIES)
    assert "does not match" not in pull().err


def test_a_registry_that_ignores_ranges_gives_the_whole_file(first_release, pull, front):
    front.fail("^store", lambda e: (e.headers.__delitem__("Range"), cut(1)(e)), forever=True)
    pull()
    assert len(front.seen("^store")) == 2  # for the list, and for the file


def test_an_image_with_no_list_comes_whole(first_release, command, front, published, small_sif):
    command("pull", "--plain-http", f"oras://{front.host}/lab/tf:1")
    assert filecmp.cmp(first_release, small_sif, shallow=False)


def with_false_list(lab, folder):
    """The second release, whose list gives the new package the digest of other bytes."""
    false = shutil.copyfile(lab.second, folder / "false.sif")
    new, other = part_of(false, "pypi:tfcnew"), part_of(false, "pypi:pip")
    listed = [p._replace(sha256=other.sha256) if p == new else p for p in sifs.parts_of(false)]
    sifs.set_list(false, parts.encode(listed))
    return false.read_bytes()


def test_a_false_list_in_transit_costs_a_whole_pull(first_release, pull, front, lab, user):
    false = with_false_list(lab, user.home)
    front.fail("^store", altered(lambda reply: replace(reply, body=false[: len(reply.body)])))
    assert "does not match its digest" in pull().err


def test_an_image_with_a_false_list_is_refused(first_release, pull, registry, lab, user):
    registry.put_sif("lab/model:false", with_false_list(lab, user.home))
    assert "is damaged, in: pypi:tfcnew" in pull(tag="false", status=1).err
    assert filecmp.cmp(first_release, lab.first, shallow=False)
    assert not list(paths.cache().glob("pulls-*/*"))


def test_inspect_of_an_address_says_what_the_file_would(inspect, front, lab):
    remote, local = (json.loads(inspect("--json", i).out) for i in ("lab/model:2", lab.second))
    assert remote["labels"] == local["labels"]
    assert remote["packages"] == local["packages"]
    assert front.downloaded < MB / 3


def test_inspect_of_an_address_prints_its_digest_and_packages(inspect):
    assert re.search(r"Digest: sha256:.*\npypi +tfcnew +1\.0", inspect("lab/model:2").out, re.S)


def test_inspect_of_an_address_with_no_ranges(inspect, front):
    front.fail("^store", lambda e: (e.headers.__delitem__("Range"), cut(1)(e)), forever=True)
    assert "tfcnew" in inspect("lab/model:2").out


def test_inspect_of_a_third_partys_sif(inspect, published):
    assert "no list of packages" in inspect("lab/tf:1").out


def test_inspect_of_what_is_no_sif(inspect, registry):
    registry.put_sif("lab/junk:1", b"x" * 5000)
    assert "not a sound SIF" in inspect("lab/junk:1", status=1).err


def test_two_images_are_compared_wherever_they_are(inspect, lab):
    printed = inspect(lab.first, "lab/model:2").out
    assert "~ release: 1 -> 2" in printed
    assert printed.endswith("Packages:\n  + tfcnew 1.0 (pypi)\n")
    (change,) = json.loads(inspect("--json", "lab/model:2", "lab/model:1").out)["packages"]
    assert change["name"] == "tfcnew"
    assert change["after"] is None


def test_an_image_with_no_list_of_packages_is_not_called_the_same(inspect, lab, small_sif):
    assert "packages are not compared" in inspect(lab.first, small_sif).out


def test_tags_come_in_order_from_every_page(inspect, registry, front):
    for tag in ("v10", "v9", "latest"):
        registry.put_sif(f"lab/tagged:{tag}", b"?")

    def one_a_page(exchange):
        exchange.path += "?n=1"
        exchange.send(exchange.answer())

    front.fail("/tags/list$", one_a_page, forever=True)
    assert inspect("--tags", "lab/tagged").out == "latest\nv9\nv10\n"
    assert "has no lab/absent" in inspect("--tags", "lab/absent", status=1).err


def test_verify_names_the_damaged_package(first_release, inspect):
    assert "is intact" in inspect("--verify", first_release).out
    damage(first_release, "pypi:numpy")
    printed = inspect("--verify", "--json", first_release, status=1)
    assert "is damaged, in: pypi:numpy." in printed.err
    assert json.loads(printed.out)["damaged"] == ["pypi:numpy"]


def test_verify_finds_damage_in_the_list_of_packages(first_release, inspect):
    sifs.overwrite(first_release, part_of(first_release, "packages.lock").offset, bytes(10))
    assert "damaged, in: packages.lock." in inspect("--verify", first_release, status=1).err


def test_verify_finds_a_sector_of_the_header_lost(first_release, inspect):
    sifs.overwrite(first_release, 12 * 512, bytes(512))  # it says where the root file system is
    assert "damaged, in: header." in inspect("--verify", first_release, status=1).err


def test_verify_does_not_pass_what_it_cannot_check(inspect, small_sif):
    assert "cannot be checked" in inspect("--verify", small_sif, status=1).err


def test_a_damaged_image_is_not_pushed(first_release, command, front):
    damage(first_release, "pypi:numpy")
    address = f"oras://{front.host}/lab/damaged:1"
    assert "is damaged" in command("push", "--plain-http", first_release, address, status=1).err
    assert front.uploaded == 0
