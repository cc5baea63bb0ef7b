"""A saved lock has its requirements' digest. These are the digests that 99e5da3 saved."""

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from tests.readers.samples import SAMPLES, read

UV = "project.dependencies = ['a']\ntool.uv."
PYPI = "[[source]]\nname = 'pypi'\nurl = '{pypi}'\n"


@pytest.mark.parametrize(
    ("name", "text", "saved"),
    [
        ("pyproject.toml", SAMPLES["a/pyproject.toml"][0], "430491c65dbc"),
        ("pyproject.toml", SAMPLES["b/pyproject.toml"][0], "dd4dd0715b08"),
        ("Dockerfile", SAMPLES["Dockerfile"][0], "8a0b0b8624f1"),
        ("Pipfile", PYPI + "[packages]\na = {index = 'pypi'}", "731ded2908f7"),
        (
            "r.txt",
            "-i https://u:${TOKEN}@h.example\n--extra-index-url https://i.example\n"
            "a @ git+https://${TOKEN}@h.example/a",
            "cec9b949d83d",
        ),
        (
            "e.yml",
            "channels: [conda-forge]\ndependencies: [conda-forge::jq, pytorch]\nvariables: {A: 1}",
            "9e97a77e1663",
        ),
        ("a.toml", UV + "index = [{url = 'https://h.example', default = true}]", "642364043256"),
        ("a.toml", UV + "sources.a.git = 'https://h.example/a'", "c2bf57eaadb7"),
    ],
)
def test_a_lock_that_was_right_is_reused(name, text, saved):
    assert read(name, text.replace("{pypi}", PYPI_SIMPLE_ENDPOINT)).digest[:12] == saved


@pytest.mark.parametrize(
    ("name", "text", "saved"),
    [
        ("uv.lock", SAMPLES["uv.lock"][0], "7114a3b9e238"),
        ("pylock.toml", SAMPLES["pylock.toml"][0], "3a747ae52553"),
        ("r.txt", "a @ https://h.example/${TOKEN}/a.zip", "96e3c30daa0a"),
        ("e.yml", "dependencies: [pytorch-gpu]", "2027bd318037"),
        ("e.yml", "dependencies: [bioconda::jq]", "e13845f686c6"),
        ("a.toml", UV + "override-dependencies = ['b']", "731ded2908f7"),
        ("a.toml", UV + "index = [{url = 'https://h.example'}]", "72108aa6d226"),
    ],
)
def test_a_lock_that_may_be_wrong_is_not(name, text, saved):
    assert read(name, text).digest[:12] != saved
