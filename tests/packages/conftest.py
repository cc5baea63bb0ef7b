import os
import re
from dataclasses import dataclass

import pytest

from tests.support import indexes, servers
from tests.support.commands import _in_process
from tfcontainer.packages.lock import Lock


@dataclass
class Locked:
    lock: Lock
    said: str

    def __getitem__(self, name):
        return self.lock.version(name)

    def wheels(self):
        return {package.name: package.version for package in self.lock.pypi}


@pytest.fixture
def project(downloads, tmp_path, monkeypatch, capsys):
    """Runs `build --lock-only` in an empty folder, with none of this machine's own indexes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)

    def build(text, options):
        name = "environment.yml" if text.startswith("dependencies") else "requirements.txt"
        (tmp_path / name).write_text(text)
        status, printed = _in_process(capsys, ["build", "--lock-only", f"-r{name}", *options])
        return status, printed.err + printed.out

    class Project:
        def lock(self, text, *options, path="tf.lock"):
            status, said = build(text, options)
            assert status == 0, said
            return Locked(Lock.read(tmp_path / path), said)

        def refusal(self, text, *options):
            status, said = build(text, options)
            assert (status, list(tmp_path.glob("tf.*"))) == (1, []), said
            return said

    return Project()


@pytest.fixture(scope="session")
def _served_indexes(tmp_path_factory):
    with indexes.serving(tmp_path_factory.mktemp("indexes")) as served:
        yield served


@pytest.fixture
def served(_served_indexes, tmp_path, monkeypatch):
    """Two indexes, of which the public one is this site's PyPI; and an empty working folder."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name in [name for name in os.environ if re.match("PIP_|UV_.*(INDEX|LINKS|CONFIG)", name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", _served_indexes.public)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("TFCONTAINER_CACHE", str(tmp_path / "cache"))
    for tool in ("UV_INDEX", "POETRY_HTTP_BASIC"):
        monkeypatch.setenv(f"{tool}_LAB_USERNAME", servers.USER)
        monkeypatch.setenv(f"{tool}_LAB_PASSWORD", servers.PASSWORD)
    monkeypatch.setenv("LAB_LOGIN", indexes.LOGIN)
    return _served_indexes
