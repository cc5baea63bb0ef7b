"""A job's line in `jobs`, from Slurm's record and the watcher's samples."""

import pytest

from tests.watch.runs import CLOSED, SILENT, made_up, stored
from tfcontainer.history import evidence, listing
from tfcontainer.node.watch.settings import FOLDER
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.records import Record


def record(folder, state, index=None, **fields):
    job = JobId("7" if index is None else f"7_{index}")
    names = Logs(folder, "train", "me", is_array=index is not None)
    return Record(job=job, index=index, state=state, has_gpus=True, log_names=names, **fields)


def summary(elements):
    return listing.summarise(evidence.of_job(elements, quick=True))


@pytest.mark.parametrize(
    ("state", "run", "cells"),
    [
        ("COMPLETED", made_up((600, 90, 70)), ["10 min", "80% busy", "ok"]),
        ("COMPLETED", made_up((600, CLOSED)), ["10 min", "0% busy", "gpu-never-used"]),
        ("COMPLETED", made_up((600, 90, CLOSED)), ["10 min", "45% busy", "gpus-unused"]),
        ("COMPLETED", made_up((600, SILENT)), ["10 min", "?", "ok"]),
        ("RUNNING", made_up((60, 90), running=True), ["60 s", "90% busy", "-"]),
        ("TIMEOUT", made_up((600, 90), running=True), ["10 min", "90% busy", "slurm-time-limit"]),
        ("UNKNOWN", made_up((600, 90)), ["10 min", "90% busy", "ok"]),
        ("UNKNOWN", made_up((600, 90), running=True), ["10 min", "90% busy", "unknown"]),
    ],
)
def test_time_gpu_use_and_verdict(tmp_path, state, run, cells):
    stored(run, tmp_path / FOLDER / "7-1.jsonl")
    assert listing.cells(summary([record(tmp_path, state)]))[-3:] == cells


def test_a_failure_late_in_a_long_array_is_found(tmp_path):
    elements = [record(tmp_path, "COMPLETED", index, seconds=5) for index in range(50)]
    elements.append(record(tmp_path, "OUT_OF_MEMORY", 50, seconds=9))
    line = summary(elements)
    assert listing.cells(line)[3:] == [
        "50 COMPLETED, 1 OUT_OF_MEMORY",
        "9 s",
        "?",
        "slurm-oom-kill",
    ]
    assert listing.as_json(line)["state"] == "OUT_OF_MEMORY"


def test_a_log_that_is_too_large_to_read_gives_no_all_clear(tmp_path):
    with (tmp_path / "log").open("wb") as log:
        log.truncate(10**9)
    assert summary([record(tmp_path, "COMPLETED", logs=(tmp_path / "log",))]).verdict == "unknown"
