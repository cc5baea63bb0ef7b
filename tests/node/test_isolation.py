import os
import signal
import time

import pytest

from tests.support.commands import ROOT
from tfcontainer.node import isolation


def probe(ending):
    print("noise on standard output", flush=True)
    yield "early"
    yield isolation.Step("trying")
    if ending == "raise":
        raise ValueError("no good")
    if ending == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if ending == "hang":
        time.sleep(600)
    if ending == "quit":
        os._exit(0)
    yield "late"


@pytest.fixture(autouse=True)
def _children_find_this_module(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_the_last_result_is_returned():
    outcome = isolation.run(probe, "well", timeout=60)
    assert (outcome.result, outcome.failure) == ("late", None)


@pytest.mark.parametrize(
    ("ending", "outcome", "last_line"),
    [
        ("raise", "exited with status 1", "ValueError: no good"),
        ("crash", "was killed by SIGSEGV", "noise on standard output"),
        ("hang", "gave no answer in 5 s", "noise on standard output"),
        ("quit", "exited with status 0", "noise on standard output"),
    ],
)
def test_a_failure_names_its_step_and_keeps_what_was_learnt(ending, outcome, last_line):
    ran = isolation.run(probe, ending, timeout=5 if ending == "hang" else 60)
    assert (ran.result, ran.failure.step, ran.failure.outcome) == ("early", "trying", outcome)
    assert ran.failure.output[-1] == last_line
