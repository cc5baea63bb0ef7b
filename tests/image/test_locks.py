import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import tfcontainer
from tfcontainer.host.errors import Error
from tfcontainer.packages.lock import Lock, Package, Pins
from tfcontainer.resolve import locks, stack
from tfcontainer.resolve.locks import resolve

WORDS = st.from_regex(r"[a-z0-9_][a-zA-Z0-9_.+!/-]{0,12}", fullmatch=True)
PACKAGES = st.lists(
    st.builds(Package, WORDS, WORDS, WORDS, st.binary(min_size=32, max_size=32).map(bytes.hex)),
    max_size=4,
).map(tuple)
PINS = Pins(("python 3.12.*", "bash"), ("six",))
LOCK = Lock(PINS.digest, (), (Package("six", "1.17.0", "py3-none-any", "a" * 64),))


@pytest.mark.parametrize("path", locks.pins_by_lock(), ids=lambda path: path.name)
def test_committed_locks_are_fresh_and_hold_no_address(path):
    assert Lock.read(path, locks.pins_by_lock()[path]).text() == path.read_text()
    assert "://" not in path.read_text()


def test_the_default_stack_keeps_the_cudnn_that_runs_on_v100_and_p100():
    listed = {entry["name"]: entry for entry in json.loads(tfcontainer("stacks", "--json").stdout)}
    assert listed[stack.DEFAULT]["cudnn"] == "9.10.2.21"
    assert "cuda" not in listed["2.22-cpu"]


@given(conda=PACKAGES, pypi=PACKAGES)
def test_a_lock_reads_back_as_written(tmp_path, conda, pypi):
    lock = Lock(PINS.digest, conda, pypi)
    (tmp_path / "a.lock").write_text(lock.text())
    assert Lock.read(tmp_path / "a.lock", Pins(PINS.conda[::-1], PINS.pypi)) == lock


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (PINS.digest, Pins(PINS.conda, ("seven",)).digest, "stale"),
        ("format = 1", "format = 2", "upgrade tfcontainer"),
        ('"six"', '"--index-url=elsewhere"', "damaged"),
        ('"1.17.0"', "1", "damaged"),
        ("aaaa", "", "damaged"),
        ("pypi = [", "pypi = ", "not valid TOML"),
    ],
)
def test_a_bad_lock_is_refused(tmp_path, old, new, message):
    (tmp_path / "a.lock").write_text(LOCK.text().replace(old, new))
    with pytest.raises(Error, match=message):
        Lock.read(tmp_path / "a.lock", PINS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conda = []\npipy = []", "write 'pypi'"),
        ("conda = []", "lacks the key 'pypi'"),
        ("conda = [3.12]\npypi = []", "list of strings"),
        ("conda = []\npypi = []\n[gpu]\ngenerations = []", "lacks the key 'oldest-driver'"),
    ],
)
def test_a_bad_stack_file_is_refused(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(Error, match=message):
        stack.read(tmp_path / "mine.toml")


def test_resolving_gives_the_committed_files(downloads):
    committed = stack.find("2.22-cpu").lock()
    python, numpy = committed.version("python"), committed.version("numpy")
    lock = resolve(Pins((f"python =={python}",), (f"numpy=={numpy}",)))
    assert lock.version("python") == python
    assert lock.pypi == tuple(package for package in committed.pypi if package.name == "numpy")


@pytest.mark.parametrize(
    "pins",
    [
        Pins(("python 3.12.*",), ("numpy<1.20", "numpy>2")),
        Pins(("python 3.12.*", "numpy <1.20")),
    ],
    ids=["pypi", "conda"],
)
def test_pins_that_conflict_are_named_and_the_network_is_not_blamed(downloads, pins):
    with pytest.raises(Error, match=r"(?s)numpy.*Fix: correct, loosen or drop"):
        resolve(pins)
