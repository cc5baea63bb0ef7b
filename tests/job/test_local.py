"""What is said where a SIF cannot be mounted. The runtime is a stand-in."""

from unittest import mock

import pytest

from tfcontainer.host.errors import Error
from tfcontainer.launch import local
from tfcontainer.launch.job import Container, Job
from tfcontainer.launch.sites import Site

NO_FUSE = "squashfuse_ll exited: fuse: failed to open /dev/fuse: Permission denied"


@pytest.fixture
def run_with(work, monkeypatch):
    monkeypatch.setattr(local, "_FUSE", work / "no-fuse")
    monkeypatch.setattr("signal.signal", mock.Mock())
    monkeypatch.setattr("os.execvp", mock.Mock())
    (work / "tf.sif").touch()

    def run_with(body):
        (work / "runtime").write_text(f'#!/bin/sh\n[ "$1" = exec ] || exit 0\n{body}\n')
        (work / "runtime").chmod(0o755)
        local.run(Job(Container(work / "tf.sif", Site(runtime="./runtime")), ("a",), work))

    return run_with


def test_run_names_the_cause_and_the_way_out(run_with, work):
    with pytest.raises(Error, match="sif-not-mountable") as raised:
        run_with(f"echo 'FATAL: {NO_FUSE}' >&2; exit 255")
    assert raised.value.fix.endswith(f" build --sandbox {work}/tf.sandbox {work}/tf.sif")
    local.os.execvp.assert_not_called()


def test_a_runtime_that_needs_no_fuse_is_let_through(run_with):
    run_with(f"echo 'INFO: {NO_FUSE}' >&2")
    local.os.execvp.assert_called_once()
