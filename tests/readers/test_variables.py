"""Which variables of a recipe or a conda file are set in the image."""

import json

import pytest

from tests.readers.samples import read, said
from tests.support.commands import run

FORMS = {
    "Dockerfile": "FROM a\nENV {name}={value}",
    "a.def": "Bootstrap: docker\n%environment\nexport {name}={value}",
    "environment.yml": "dependencies: [jq]\nvariables:\n  {name}: {value}",
}


def variables_of(file, name, value):
    return read(file, FORMS[file].format(name=name, value=json.dumps(value))).variables


@pytest.mark.parametrize("file", FORMS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TF_USE_LEGACY_KERAS", "1"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("TF_XLA_FLAGS", "--tf_xla_auto_jit=2  --tf_xla_cpu_global_jit"),
        ("TZ", "Europe/Berlin"),
        ("HF_ENDPOINT", "https://hub.example"),
        ("EMPTY", ""),
    ],
)
def test_a_setting_is_taken(file, name, value):
    assert variables_of(file, name, value) == {name: value}


@pytest.mark.parametrize("file", FORMS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WANDB_API_KEY", "hunter2"),
        ("hf_token", "hunter2"),
        ("DB_PASSWORD", "hunter2"),
        ("TRACKING_URI", "https://ada:hunter2@track.example"),
        ("OPTIONS", "--api-key=hunter2"),
        ("UNNAMED", "hunter2AbCdEf0123456789xyz"),
        ("DATA", "/home/hunter2/data"),
        ("XLA_FLAGS", "--xla_gpu_cuda_data_dir=/hunter2/cuda"),
        ("PATH", "hunter2"),
        ("LD_LIBRARY_PATH", "hunter2"),
        ("CUDA_HOME", "hunter2"),
        ("PYTHONUNBUFFERED", "hunter2"),
        ("CUDA_VISIBLE_DEVICES", "hunter2"),
        ("https_proxy", "hunter2:3128"),
        ("FROM_THE_BASE", "hunter2:$OTHER"),
    ],
)
def test_what_is_left_out_is_named_without_its_value(file, name, value):
    found = read(file, FORMS[file].format(name=name, value=json.dumps(value)))
    assert found.variables == {}
    assert f"{name} is not set in the image" in said(found)
    assert "hunter2" not in said(found)


def test_a_dockerfile_sets_what_its_last_stage_inherits():
    text = """\
        FROM a AS base
        ARG LEVEL=2
        ARG TOKEN=hunter2
        ENV LOG=$LEVEL KEPT="a b" CHANGED=1 DERIVED=x-$TOKEN
        FROM a AS builder
        ENV ONLY_TO_BUILD=1
        FROM base
        COPY --from=builder /opt/venv /opt/venv
        ENV CHANGED two words"""
    assert read("Dockerfile", text).variables == {"LOG": "2", "KEPT": "a b", "CHANGED": "two words"}


def test_a_definition_file_sets_what_a_shell_would_export():
    script = """
        A=1; LOCAL=2
        export A B="x $LOCAL" C
        C=3
        if false; then export NEVER=1; fi
        false && export NEITHER=1
        true"""
    printed = run("env", "-i", "sh", "-c", f"{script}\nunset PWD; exec env -u SHLVL -u _").stdout
    exported = dict(line.split("=", 1) for line in printed.splitlines())
    assert read("a.def", f"Bootstrap: docker\n%environment{script}").variables == exported


def test_a_line_that_is_not_carried_over_shows_no_secret():
    text = "FROM a\nENV API_KEY hunter2\nFROM b\nRUN HF_TOKEN=hunter2 python get.py"
    assert "hunter2" not in said(read("Dockerfile", text))


@pytest.mark.parametrize("file", FORMS)
def test_a_quoted_value_keeps_its_spaces(file):
    assert variables_of(file, "SEPARATOR", ", ") == {"SEPARATOR": ", "}
