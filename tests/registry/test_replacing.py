"""What `pull` replaces, and for whom it leaves the image readable."""

import os

import pytest

from tfcontainer.runtime import labels


def test_a_third_partys_image_that_was_pulled_is_replaced_wherever_it_is(
    pull, registry, small_sif, user
):
    registry.put_sif("lab/tf:longer", longer := small_sif.read_bytes() + b"more")
    pull()
    (user.work / "tf.sif").rename(user.work / "moved.sif")
    pull()
    pull("--output=moved.sif", name="lab/tf:longer")
    assert (user.work / "moved.sif").read_bytes() == longer


def test_one_that_has_changed_since_takes_force(pull, user):
    pull()
    with (user.work / "tf.sif").open("ab") as file:
        file.write(b"my overlay")
    assert "add --force" in pull(status=2).err
    assert (user.work / "tf.sif").read_bytes().endswith(b"my overlay")
    pull("--force")


def test_a_pulled_folder_is_replaced_until_the_user_adds_to_it(
    command, front, published, user, with_apptainer
):
    pull = ["pull", "--plain-http", "--format=sandbox", f"oras://{front.host}/lab/tf:1"]
    command(*pull)
    command(*pull)
    (user.work / "tf.sandbox/results.csv").write_text("mine")
    assert "add --force" in command(*pull, status=2).err
    assert labels.is_image(user.work / "tf.sandbox")
    assert (user.work / "tf.sandbox/results.csv").read_text() == "mine"


@pytest.mark.parametrize(("umask", "mode"), [(0o077, 0o700), (0o027, 0o750), (0o022, 0o755)])
def test_the_umask_holds(pull, user, umask, mode):
    before = os.umask(umask)
    try:
        pull()
    finally:
        os.umask(before)
    assert (user.work / "tf.sif").stat().st_mode & 0o777 == mode
