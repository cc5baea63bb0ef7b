"""Holds the tables of names to the real libraries, in `./inv stacks`."""

import collections
import gzip
import json
from pathlib import Path

import pytest

from tests.names import measure, table
from tests.support.caches import alone
from tfcontainer.diagnosis.names import FOLDER
from tfcontainer.node import tf1_compat
from tfcontainer.resolve import names, stack

pytestmark = pytest.mark.stacks

RELEASES = stack.releases()[::-1]


@pytest.fixture
def measured(store, downloads):
    def measured(release):
        with alone(store / f"names-{release}.json.gz") as file:
            if not file.exists():
                found = measure.of_numpy() if release == "numpy" else measure.of_release(release)
                file.write_bytes(gzip.compress(json.dumps(found).encode(), 1))
        return json.loads(gzip.decompress(file.read_bytes()))

    return measured


def columns_of(measurement):
    for name, descriptions in measurement["tables"].items():
        for label, description in descriptions.items():
            yield name, label, table.column(description, table.library_of(name))


@pytest.mark.parametrize("release", RELEASES)
def test_the_bounds_of_numpy_are_those_that_it_trains_with(release, measured):
    assert names.numpy_bounds(release) == measured(release)["numpy"]


@pytest.mark.parametrize("release", RELEASES)
def test_its_own_keras_saves_with_its_own_numpy(release, measured):
    assert measured(release)["saves"]


@pytest.mark.parametrize("release", [*RELEASES, "numpy"])
def test_what_the_tables_say_of_it_is_true(release, measured):
    untrue = []
    for name, label, column in columns_of(measured(release)):
        committed = names.table(name)
        for parent in committed.parents:
            if parent in column.names or "." not in parent:
                for member, labels in committed.members(parent).items():
                    if (label in labels) != column.has(parent, member):
                        untrue.append(f"{name}.txt on {label}: {parent} {member}")
    assert untrue == []


def test_the_tables_are_whole(measured):
    """Rewrites them too, so that `git diff` shows what was wrong."""
    columns = collections.defaultdict(dict)
    for release in [*RELEASES, "numpy"]:
        for name, label, column in columns_of(measured(release)):
            columns[name][label] = column
    rewritten = []
    for name, text in table.texts(columns).items():
        if (file := FOLDER / f"{name}.txt").read_text() != text:
            file.write_text(text)
            rewritten.append(file.name)
    assert rewritten == []


def test_on_numpy_1_keras_saves_only_within_its_bound(downloads):
    lock = stack.find("2.17-cpu").lock()
    with measure.installed(lock) as environment:
        environment.install("--no-deps", "keras==3.16.0")
        assert not environment.passes("save")


@pytest.mark.parametrize("release", ["1.15", "2.4", "2.10", "2.15"])
def test_a_tensorflow_1_program_gives_the_recorded_numbers(release, downloads):
    """They are 1.15's own. test_real_images.py has the newest release, in a real image."""
    program = Path(__file__).with_name("tf1_program.py")
    start = "" if release == "1.15" else tf1_compat.START_LINE
    run = f"{start}import runpy; runpy.run_path({str(program)!r}, run_name='__main__')"
    with measure.installed(stack.find(f"{release}-cpu").lock()) as environment:
        result = environment.run("-c", run)
    assert result.returncode == 0, result.stderr
    recorded = json.loads(program.with_suffix(".json").read_text())
    expected = {name: pytest.approx(each, abs=1e-6) for name, each in recorded.items()}
    assert json.loads(result.stdout) == expected
