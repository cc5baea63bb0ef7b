"""Each epoch's metrics, and loss-nan. test_as_plain.py has the real Keras."""

import json
import math
from pathlib import Path

import pytest

from tests.support.commands import answer, tfcontainer
from tests.support.fits import write_keras
from tests.watch.runs import made_up, stored
from tests.watch.test_watcher import causes, logged, place, python, recorded
from tfcontainer.diagnosis import loss, recording
from tfcontainer.diagnosis.metrics import Epoch
from tfcontainer.diagnosis.usage import of_job, of_run
from tfcontainer.node.watch.notes import Notes

__all__ = ["place"]  # a fixture

STRICT = ["--strict", "--idle-limit=0.005"]
PRELUDE = """
import itertools, time
from keras import *
def told():
    return "[loss-nan]" in open("log").read()
def slowly(losses):
    for loss in losses:
        yield loss; time.sleep(0.1)
def until_told():
    while not told(): time.sleep(0.05)
    yield from ()
"""


@pytest.fixture(autouse=True)
def keras(place):
    write_keras(Path.cwd())


def trained(program, *options):
    return logged(python(PRELUDE + program), "--gpus=0", *options)


def test_it_is_told_while_the_program_runs_and_is_an_error_at_the_end():
    status, log = trained("fit(itertools.chain([2.0, 1.0, nan], until_told(), [nan]))")
    during, _, after = log.partition("ended without error")
    assert status == 0
    assert "warning: The loss became NaN in epoch 3. [loss-nan]" in during
    assert "error: The loss became NaN in epoch 3, and did not recover. [loss-nan]" in after
    assert causes(tfcontainer("explain", "log", status=1).stdout) == [("error", "loss-nan")]


def test_a_strict_watch_stops_a_fit_whose_loss_stays_so():
    status, log = trained(
        "fit(slowly(itertools.chain([inf, 1.0], itertools.repeat(nan))))", *STRICT
    )
    assert status == 1
    assert "error: The loss became NaN in epoch 3, and stayed so for" in log
    assert causes(tfcontainer("explain", "log", status=1).stdout) == [("error", "loss-nan")]


SOUND = {
    "a metric that is NaN by design": ("fit(slowly([1.0] * 6), auc=nan, val_loss=nan)", []),
    "a loss that recovers": ("fit(itertools.chain([nan], until_told(), slowly([1.0] * 6)))", []),
    "a first trial": ("fit([nan] * 2); fit(slowly([1.0] * 6))", [("warning", "loss-nan")]),
    "a last trial, and then other work": (
        "fit([1.0]); fit([nan] * 2); time.sleep(0.6)",
        [("warning", "loss-nan")],
    ),
    "many short trials": (
        "for loss in slowly([nan] * 6 + [1.0]): fit([loss])",
        [("warning", "loss-nan")],
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_fails_nothing(capsys, name):
    program, expected = SOUND[name]
    status, _ = trained(program, *STRICT)
    assert status == 0
    assert causes(answer(capsys, "explain", "log")) == expected


def note(task, number, value):
    return f"{task}\t{int(number == 1)}\t{number}\tloss={value}"


def test_a_trial_is_not_stopped_while_another_process_trains_soundly():
    notes = Notes()
    for number in range(1, 100):
        notes.add("epoch", note("sound", number, 1.0), 60 * number)
        notes.add("epoch", note("diverged", number, math.nan), 60 * number + 1)
    assert notes.nan.seconds == 1


def with_losses(*losses, **options):
    run = made_up((60, 90), **options)
    run.epochs = [Epoch(number, {"loss": x}, 1, "0") for number, x in enumerate(losses, 1)]
    return run


def test_while_it_runs_it_is_only_a_warning():
    (found,) = of_run(with_losses(1.0, math.nan, running=True))
    assert found.severity == "warning"


@pytest.mark.parametrize(("other", "severity"), [(1.0, "warning"), (math.nan, "error")])
def test_ranks_may_be_the_trials_of_a_search(other, severity):
    runs = [with_losses(x, start={"rank": rank}) for rank, x in enumerate([math.nan, other])]
    (found,) = of_job(runs)
    assert found.severity == severity


def test_only_numbers_are_kept():
    trained("fit([0.5], rate=1e-3, steps=7, sample='a secret', image=[1.0, 2.0])")
    assert recorded().epochs == [Epoch(1, {"loss": 0.5, "rate": 0.001, "steps": 7}, 1, "0")]


def test_very_many_epochs_are_thinned_but_for_the_last_and_the_first_nan():
    notes, run = Notes(), made_up((60, 90))
    for number in range(1, 20_001):
        notes.add("epoch", note("only", number, 1.0 if number < 12_345 else math.nan), number)
    run.epochs = notes.take_epochs()
    assert [epoch.number for epoch in run.epochs[4999:]] == [5000, 12_344, 12_345, 20_000]
    assert "epoch 12345," in loss.findings(run)[0].summary


def test_a_recording_with_nan_is_plain_json(tmp_path):
    lines = stored(with_losses(math.inf, math.nan), tmp_path / "7").read_text().splitlines(True)
    for line in lines:
        json.loads(line, parse_constant=pytest.fail)
    losses = [epoch.metrics["loss"] for epoch in recording.read(lines).epochs]
    assert str(losses) == "[inf, nan]"


def test_an_entry_from_a_later_release_is_passed_over(tmp_path):
    run = made_up((9, 90))
    lines = stored(run, tmp_path / "7").read_text().splitlines(keepends=True)
    assert recording.read([*lines, '{"later":1}\n']) == run


def test_quick_epochs_all_arrive_though_the_program_is_killed_after_its_fit():
    program = """
import os
history = History(); history.params = {"epochs": 500}
for epoch in range(500): history.on_epoch_end(epoch, {"loss": 1.0})
os.kill(os.getpid(), 9)"""
    trained(program)
    assert [epoch.number for epoch in recorded().epochs] == list(range(1, 501))
