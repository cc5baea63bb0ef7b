import pytest

from tests.support.images import folder_image


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A working folder with stand-ins for images."""
    folder_image(tmp_path / "gpu", stack="2.22", tensorflow="2.22.0", cuda="12.9")
    folder_image(tmp_path / "cpu", stack="2.22-cpu", tensorflow="2.22.0")
    folder_image(tmp_path / "foreign")
    monkeypatch.chdir(tmp_path)
    return tmp_path
