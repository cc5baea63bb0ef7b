"""Each command that waits for Slurm rides out an outage, and spares the controller."""

import io
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest

from tfcontainer.history import print_logs
from tfcontainer.slurm import follow, queries
from tfcontainer.slurm.client import JobId
from tfcontainer.slurm.log_names import Logs
from tfcontainer.slurm.records import Record
from tfcontainer.slurm.submission import Submission
from tfcontainer.slurm.survey_jobs import SurveyJobs

JOB = JobId("7")
SUBMISSION = Submission(JOB, Logs(Path("/w"), "a", "ada"), [])
DOWN = None


@pytest.fixture
def controller(monkeypatch, tmp_path):
    """Answers with each of `states` in turn, and notes the simulated time of each query."""
    controller = SimpleNamespace(states=[], asked_at=[], now=0, log=tmp_path / "log")
    controller.log.write_text("output\n")

    def in_queue(job):
        controller.asked_at.append(controller.now)
        if (state := controller.states.pop(0)) is DOWN:
            raise queries.NoAnswer("Slurm does not answer.", fix="")
        return [Record(job=job, state=state, logs=(controller.log,))]

    def sleep(seconds):
        controller.now += seconds

    monkeypatch.setattr(queries, "in_queue", in_queue)
    monkeypatch.setattr("time.sleep", sleep)
    return controller


def submit_and_wait():
    follow.wait(SUBMISSION, print)


def follow_logs():
    print_logs.follow(JOB, [Record(job=JOB, state="RUNNING")], io.BytesIO(), print)


def wait_for_notebook():
    follow.until(JOB, lambda: False, print)


def survey():
    nodes = [SimpleNamespace(out_of_service="", is_idle=True)]
    list(SurveyJobs({}).run(nodes, lambda _: SUBMISSION, cluster=None, at_once=1, patience=60))


@pytest.mark.parametrize("wait", [submit_and_wait, follow_logs, wait_for_notebook, survey])
def test_an_outage_is_told_once_and_outlasted(controller, capsys, wait):
    controller.states = ["RUNNING", *[DOWN] * 50, "RUNNING", "COMPLETED"]
    wait()
    said = "".join(capsys.readouterr())
    assert controller.states == []
    assert said.count("Slurm does not answer. Still waiting for job 7.") == 1
    assert said.count("Slurm answers again.") == 1


def test_queries_slow_down_to_two_a_minute(controller):
    controller.states = ["RUNNING"] * 40
    list(islice(follow.poll(JOB, print), 40))
    assert controller.asked_at[:2] == [0, 0.5]
    assert controller.asked_at[-1] - controller.asked_at[-2] == 30


def test_a_notebook_is_seen_to_be_ready_between_queries(controller):
    controller.states = ["RUNNING"] * 100
    assert follow.until(JOB, lambda: controller.now >= 600, print)
    assert controller.now == 600


def test_a_plain_submit_does_not_wait_for_an_outage_to_end(controller):
    controller.states = [DOWN]
    follow.require_can_start(JOB, print)
    assert controller.now == 0
