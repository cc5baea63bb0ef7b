"""What `check` says of arguments that belong inside an image."""

import pytest

from tests.support.commands import refusal
from tests.support.images import folder_image


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--quick tf.sif", "tfcontainer run tf.sif -- check"),
        ("folder", "tfcontainer run folder -- check"),
        ("--nv", "unrecognized arguments: --nv"),
        ("--python venv", "tfcontainer run IMAGE -- check --python venv"),
        ("--python venv/bin/python", "leads to /absent/bin/python"),
        ("--python folder", "nor a folder with bin/python"),
    ],
)
def test_the_way_into_the_image_is_shown(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    folder_image(tmp_path / "folder")
    (tmp_path / "venv/bin").mkdir(parents=True)
    (tmp_path / "venv/bin/python").symlink_to("/absent/bin/python")
    status, printed = refusal(capsys, "check", *arguments.split())
    assert (status, message in printed) == (2, True), printed
