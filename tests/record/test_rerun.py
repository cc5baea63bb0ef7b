"""What rerun makes of a record. No Slurm is needed."""

import os

from tests.record.test_changes import folder, submitted  # noqa: F401
from tfcontainer.history import launches
from tfcontainer.history.show import ShownJob
from tfcontainer.launch import rerun


def test_a_variable_that_rerun_is_told_to_pass_has_todays_value(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "XLA_FLAGS": "then", "PYTHONHASHSEED": "1"})
    job = ShownJob("1", None, None, launches.read(submitted().folder.path))
    os.environ.update(XLA_FLAGS="now", PYTHONHASHSEED="2")
    rerun.prepare(job, {"env": ["XLA_FLAGS"]}, failed=False, live=False, shell=False)
    assert os.environ["XLA_FLAGS"] == "now"
    assert os.environ["PYTHONHASHSEED"] == "1"
