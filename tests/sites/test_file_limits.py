"""Files at their stated limits, and a stack file that states its format."""

import pytest

from tests.support.commands import ROOT
from tfcontainer.host.errors import Error
from tfcontainer.resolve import stack
from tfcontainer.resolve.readers.containers import dockerfile
from tfcontainer.resolve.readers.reading import Reading


def read(tmp_path, steps):
    (file := tmp_path / "Dockerfile").write_text(f"FROM python:3.10\n{steps}")
    dockerfile.read(file, reading := Reading())
    return reading


def test_exactly_500_installs_are_read(tmp_path):
    reading = read(tmp_path, "".join(f"RUN pip install p{n}\n" for n in range(500)))
    assert len(reading.requirements.pypi) == 500


def test_one_more_is_refused_by_that_limit(tmp_path):
    with pytest.raises(Error, match="more than 500 install commands"):
        read(tmp_path, "RUN pip install a\n" * 501)


def test_2000_instructions_are_within_every_limit(tmp_path):
    reading = read(tmp_path, "RUN a && b && c && d && e\n" * 1999 + "RUN pip install six\n")
    assert [line.name for line in reading.requirements.pypi] == ["six"]


def stack_file(tmp_path, number):
    text = (ROOT / "images/stacks/2.22-cpu.toml").read_text()
    (file := tmp_path / "mine.toml").write_text(f"format = {number}\n{text}")
    return file


def test_a_stack_file_of_format_1_is_read_as_one_without(tmp_path):
    assert stack.read(stack_file(tmp_path, 1)).pins == stack.find("2.22-cpu").pins


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(Error, match="has format 2"):
        stack.read(stack_file(tmp_path, 2))
