import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.commands import _in_process


@dataclass
class Locked:
    said: str
    stack: str
    versions: dict
    warnings: str

    def __getitem__(self, name):
        return self.versions.get(name)


class Builder:
    """Runs `build --lock-only` in the working folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def lock(self, *options):
        status, printed = _in_process(self._capsys, ["build", "--lock-only", "--json", *options])
        assert status == 0, printed.err
        result = json.loads(printed.out)
        versions = {package["name"]: package["version"] for package in result["packages"]}
        versions["tensorflow"] = result["tensorflow"]
        return Locked(printed.err, result["stack"], versions, "\n".join(result["warnings"]))

    def refusal(self, *options):
        status, printed = _in_process(self._capsys, ["build", "--lock-only", *options])
        assert status != 0, printed.err
        return printed.err


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into an empty working folder."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def write(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


@pytest.fixture
def build(downloads, write, monkeypatch, capsys):
    """A builder with none of this machine's own indexes."""
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    return Builder(capsys)
