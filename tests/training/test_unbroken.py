"""However often a program is stopped, it ends as one unbroken process does."""

import random
from pathlib import Path

import pytest

from tests.training.conftest import new_project

STUDY = "study.py 3"


def results(project):
    return (project / "out/results").read_text()


def unbroken(run, scratch, command):
    """The oracle has no callback of ours. Returns its results, and how many batches it trained."""
    project = Path(new_project(scratch))
    study = project / "study.py"
    ours = 'training.requeue_callback("checkpoints")'
    study.write_text(study.read_text().replace(ours, "keras.callbacks.Callback()"))
    log = str(run(project, command))
    return results(project), log.count("trained a batch")


def run_with_stops(python, run, project, command, plans):
    """Follows each plan in an attempt of one job, and then lets it end. Returns all the logs."""
    stop, logs = project / "stop", []
    for restart, plan in enumerate([*plans, "never 0"]):
        stop.unlink(missing_ok=True)
        job = {"SLURM_JOB_ID": 7, "SLURM_RESTART_COUNT": restart, "TFCONTAINER_STOP_FILE": stop}
        logs.append(str(run(project, command, None, TFCONTAINER_TEST_PLAN=plan, **job)))
        expected = {"requeue": 75, "KILL": -9, "never": 0}[plan.split()[0]]
        assert set(python.statuses) == {expected}, logs[-1]
    return "".join(logs)


def random_plans(seed, count):
    chance = random.Random(seed)
    kinds = ["requeue", "KILL"]
    return [f"{kinds[index % 2]} {chance.randint(2, 20)}" for index in range(count)]


@pytest.mark.parametrize("keras", ["keras3", "keras2"])
def test_stops_at_random_steps_change_nothing(request, keras, project, scratch):
    python = request.getfixturevalue(keras)
    expected, _ = unbroken(python.alone, scratch, STUDY)
    log = run_with_stops(python, python.alone, project, STUDY, random_plans(keras, 8))
    print(log)
    assert results(project) == expected
    assert list((project / "checkpoints").iterdir()) == []
