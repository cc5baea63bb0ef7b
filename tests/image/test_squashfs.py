"""The squashfs writer, against the reference reader. The other tests mount what it writes."""

import os
import random
from contextlib import ExitStack
from tempfile import TemporaryFile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tfcontainer.host import paths
from tfcontainer.image.formats import apptainer_image, apptainer_settings, table
from tfcontainer.image.formats.segment import SegmentWriter
from tfcontainer.runtime import apptainer
from tfcontainer.runtime.labels import PACKAGES

LABELS = {"tfcontainer.arch": "x86_64"}
NAMES = st.text("aB_.-ż \n\udcff", min_size=1, max_size=6).filter(lambda name: name.strip("."))
SIZES = st.sampled_from([0, 1, 5000, 2**17 - 1, 2**17, 2**17 + 1, 2**18, 2**20, 5 * 2**18 + 7])
LEAVES = st.tuples(SIZES, st.booleans()) | NAMES
TREES = st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner, max_size=5), max_leaves=15)
CROWDED = {f"{number:0200}": (number % 3, False) for number in range(1000)}


def plant(path, tree):
    if isinstance(tree, dict):
        path.mkdir()
        for name, child in tree.items():
            plant(path / name, child)
    elif isinstance(tree, str):
        path.symlink_to(tree)
    else:
        size, is_noise = tree
        path.write_bytes(
            random.Random(os.fsencode(path.name)).randbytes(size) if is_noise else b"a" * size
        )
        path.chmod(0o700 if is_noise else 0o600)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
@settings(max_examples=25)
@given(first=TREES, second=TREES, loose=TREES)
@example(first=CROWDED, second={}, loose={})
def test_segments_and_loose_files_unpack_as_they_were(
    runtime, tmp_path, compression, first, second, loose
):
    with paths.scratch(tmp_path, "example") as folder, ExitStack() as cleanup:
        root = folder / "root"
        plant(root, {"first": first, "second": second, "loose": loose, "dropped": first})
        files, segments = table.scan(root), []
        for names in (("dropped", "first"), ("second",)):
            writer = SegmentWriter(cleanup.enter_context(TemporaryFile()), compression)
            for path, entry in files.items():
                if entry.is_file and path.startswith(names):
                    with (root / path).open("rb") as stream:
                        writer.add_file(path, stream, executable=entry.kind == "program")
            segments.append(writer.finish())
            assert all(e.read() == (root / p).read_bytes() for p, e in writer.files.items())
            files |= writer.files
        files = {path: entry for path, entry in files.items() if not path.startswith("dropped")}
        files |= apptainer_settings.files(LABELS) | {PACKAGES: table.Entry.of(b"lock")}
        apptainer_image.write_sif(folder / "a.sif", files, LABELS, compression, folder, segments)
        apptainer.unpack(folder / "a.sif", folder / "back")
        assert table.digest(table.scan(folder / "back")) == table.digest(files)


def test_the_digest_follows_contents_and_modes_but_not_times(tmp_path):
    def digest():
        return table.digest(table.scan(tmp_path))

    (tmp_path / "a").write_text("1")
    seen = [digest()]
    os.utime(tmp_path / "a", (1, 1))
    assert digest() == seen[0]
    (tmp_path / "a").write_text("2")
    seen.append(digest())
    (tmp_path / "a").chmod(0o755)
    seen.append(digest())
    (tmp_path / "a").rename(tmp_path / "b")
    assert len({*seen, digest()}) == 4
