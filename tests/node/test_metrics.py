"""The metrics that Keras prints, in each of its forms, and the loss that is not a number."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcontainer.diagnosis.metrics import Divergence, Epoch, epochs

FULL, HALF = "[==========]", "[====>.....]"
BAR = "\x1b[1m{}\x1b[0m \x1b[32m━━━━\x1b[0m\x1b[37m\x1b[0m \x1b[1m{}\x1b[0m 5ms/step"
FORMS = {
    "Keras 2, bar": f"\r4/9 {HALF} - ETA: 1s - loss: 9.0000\b\b\r9/9 {FULL} - ETA: 0s - loss: 8.0"
    f"\b\b\r9/9 {FULL} - 3s 20ms/step{{}}",
    "Keras 2, a line for each step": f"4/9 {HALF} - ETA: 1:02 - loss: 9.0\n9/9 {FULL} - 3s{{}}",
    "Keras 2, unknown length": f"  4/Unknown - 1s 2ms/step - loss: 9.0\r9/9 {FULL} - 3s{{}}",
    "Keras 2, one line": "9/9 - 3s{} - 3s/epoch - 20ms/step",
    "Keras 2.2, one line": " - 3s{}",
    "Keras 3, bar": f"\r{BAR.format('4/9', '1:02')} - loss: 9.0\b\b\r{BAR.format('9/9', '0s')}"
    f" - loss: 8.0\b\b\r{BAR.format('9/9', '3s')}{{}}",
    "Keras 3, unknown length": f" 4/Unknown 1s 2ms/step - loss: 9.0\r{BAR.format('9/9', '3s')}{{}}",
    "Keras 3, one line": "9/9 - 3s - 20ms/step{}",
}


def read(text):
    return [(epoch.number, epoch.metrics) for epoch in epochs([text.encode()])]


@given(
    form=st.sampled_from(sorted(FORMS.values())),
    label=st.sampled_from(["", " 1: ", "[1,0]<stdout>:"]),
    end=st.sampled_from(["\n", "\r\n"]),
    block=st.sampled_from([3, 1 << 20]),
    values=st.dictionaries(
        st.sampled_from(["loss", "val_loss", "top 5", "head/f1-score", "précision"]),
        st.sampled_from(["0.5000", "-12.2500", "1.0000e-04", "inf"]),
        min_size=1,
    ),
)
def test_each_form_gives_an_epochs_final_metrics(form, label, end, block, values):
    line = form.format("".join(f" - {name}: {value}" for name, value in values.items()))
    text = f"Epoch 1/2\n{line}\nEpoch 2/2\n{line}"
    log = "".join(label + line + end for line in text.split("\n")).encode()
    found = epochs(log[at : at + block] for at in range(0, len(log), block))
    expected = {name: float(value) for name, value in values.items()}
    assert [(epoch.number, epoch.metrics) for epoch in found] == [(1, expected), (2, expected)]


@pytest.mark.parametrize("form", FORMS)
def test_an_evaluation_is_not_the_last_epoch(form):
    fit, evaluation = (FORMS[form].format(f" - loss: {loss}") for loss in (1, 2))
    assert read(f"Epoch 1/1\n{fit}\n{evaluation}") == [(1, {"loss": 1}), (None, {"loss": 2})]


def test_a_callbacks_lines_do_not_end_the_epoch():
    log = (
        f"Epoch 1/2\n8/9 {HALF} - ETA: 0s - loss: 9.0\nEpoch 1: val_loss improved from inf to 3\n"
        f"2/2 {FULL} - 0s 1ms/step\n2/2 {FULL} - 0s 1ms/step - loss: 7.0\n"
        f"9/9 {FULL} - 3s 20ms/step - loss: 1.0"
    )
    assert read(log) == [(None, {"loss": 7}), (1, {"loss": 1})]


def test_an_epoch_that_was_cut_short_has_no_metrics():
    assert read(f"Epoch 1/2\n4/9 {HALF} - ETA: 1s - loss: 9.0") == []


def test_a_message_may_follow_a_bar_with_no_break():
    assert read("9/9 - 3s - loss: 0.50002026-01-01 10:00: W a.cc:1]") == [(None, {"loss": 0.5})]


def test_fits_are_counted():
    log = "".join(f"Epoch {number}/2\n9/9 - 3s - loss: 1.0\n" for number in (1, 2, 1, 2))
    assert [epoch.fit for epoch in epochs([log.encode()])] == [1, 1, 2, 2]


def test_the_real_keras():
    log = Path(__file__).with_name("corpus").joinpath("trains.log").read_bytes()
    assert [(e.number, list(e.metrics)) for e in epochs([log])] == [(1, ["loss"]), (2, ["loss"])]


def finding_for(*fits):
    divergence = Divergence()
    for fit, losses in enumerate(fits, 1):
        for number, loss in enumerate(losses.split(), 1):
            divergence.add(Epoch(number, {"loss": float(loss), "f1": float("nan")}, fit))
    return divergence.finding


@pytest.mark.parametrize(
    ("fits", "severity"),
    [
        (["1 nan nan"], "error"),
        (["1 inf"], "error"),
        (["nan", "1 nan"], "error"),
        (["1 nan", "1 0.5"], "warning"),
        (["1 0.5", "1 nan"], "warning"),
        (["1 nan 0.5"], None),
        (["1 0.5"], None),
    ],
)
def test_only_a_loss_that_stays_nan_in_every_fit_is_an_error(fits, severity):
    assert getattr(finding_for(*fits), "severity", None) == severity


def test_the_epoch_is_the_one_from_which_the_loss_stayed_nan():
    assert "NaN in epoch 3," in finding_for("nan 1 nan nan").summary
