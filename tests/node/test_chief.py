"""Only one task of a job is its chief."""

import json

import pytest

from tfcontainer import training


@pytest.mark.parametrize(
    ("variables", "is_chief"),
    [
        ({}, True),
        ({"SLURM_PROCID": "0"}, True),
        ({"SLURM_PROCID": "1"}, False),
        ({"SLURM_PROCID": "0", "OMPI_COMM_WORLD_RANK": "1"}, False),
        ({"SLURM_PROCID": "1", "PMI_RANK": "0"}, True),
    ],
)
def test_with_no_tf_config_the_launchers_rank_decides(monkeypatch, variables, is_chief):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert training.is_chief() == is_chief


@pytest.mark.parametrize(
    ("kinds", "kind", "index", "is_chief"),
    [
        ("worker", "worker", 0, True),
        ("worker", "worker", 1, False),
        ("chief worker", "chief", 0, True),
        ("chief worker", "worker", 0, False),
        ("worker ps", "ps", 0, False),
    ],
)
def test_tf_config_decides(monkeypatch, kinds, kind, index, is_chief):
    cluster = {name: ["a:1", "b:1"] for name in kinds.split()}
    config = {"cluster": cluster, "task": {"type": kind, "index": index}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    monkeypatch.setenv("SLURM_PROCID", "3")
    assert training.is_chief() == is_chief
