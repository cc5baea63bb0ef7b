"""Commands that would end well with nothing done are refused."""

import re
import shlex

import pytest

from tests.support.commands import answer, refusal, run
from tfcontainer.launch.plan import Options, plan


@pytest.mark.parametrize(
    "command", ["bash job", "bash -eo pipefail job a", "./job", "time sh -l job", "bash outer"]
)
@pytest.mark.parametrize(
    "line", ["module load cuda", "for a in 1; do time srun python a.py; done", "ml cuda"]
)
def test_a_script_that_needs_the_host_is_sent_to_convert(work, capsys, command, line):
    (work / "job").write_text(f"#!/bin/bash\n{line}\necho done\n")
    (work / "outer").write_text("source job\nbash outer\n")
    status, printed = refusal(capsys, "submit", "gpu", "--", *command.split())
    assert status == 2
    script = re.search(r"\S*(job|outer)", command)[0]
    assert f"Fix: tfcontainer convert gpu {script} >" in printed


@pytest.mark.parametrize("command", [["srun", "python"], ["bash", "-c", "module load a; python"]])
def test_so_is_such_a_command(work, capsys, command):
    assert "inside the image" in refusal(capsys, "script", "gpu", "--", *command)[1]


@pytest.mark.parametrize(
    "text",
    [
        "# module load cuda\necho srun; python -m module",
        "cat <<END\nsrun python\nEND",
        "if command -v module >/dev/null; then module load cuda; fi",
        "module load cuda 2>/dev/null || true",
        'srun() { "$@"; }\nsrun python',
        "#!/usr/bin/env python\nmodule = 1\nml (2)",
        "\x7fELF\0\nsrun a",
    ],
)
def test_a_script_that_can_do_without_is_accepted(work, capsys, text):
    (work / "job").write_text(text if text[:2] in ("#!", "\x7fE") else f"#!/bin/sh\n{text}\n")
    assert "\ntfc_command=(./job)\n" in answer(capsys, "script", "gpu", "--", "./job")


@pytest.mark.parametrize(("text", "warns"), [("#SBATCH --mem=4G", True), ("echo #SBATCH x", False)])
def test_directives_that_slurm_will_not_read_are_warned_of(work, text, warns):
    (work / "old.sbatch").write_text(f"#!/bin/bash\n{text}\n")
    for command in (["bash", "old.sbatch"], ["./old.sbatch"]):
        assert bool(plan(Options(image=work / "cpu", command=command)).warnings) == warns


def test_a_literal_variable_gets_a_form_that_works(work, capsys):
    command = ["printf", "%s|", "--fold=$SLURM_ARRAY_TASK_ID", "${SLURM_PROCID:-0}a", '$A "b"']
    _, printed = refusal(capsys, "script", "--array=0-3", "gpu", "--", *command)
    assert "would get the text $SLURM_ARRAY_TASK_ID" in printed
    right = shlex.split(printed.partition("Fix: -- ")[2])
    assert run(*right, env={"SLURM_ARRAY_TASK_ID": 2}).stdout == '--fold=2|0a|$A "b"|'
    assert "#SBATCH --array=0-3" in answer(capsys, "script", "--array=0-3", "gpu", "--", *right)


def test_a_literal_variable_in_env_is_refused(work, capsys):
    _, printed = refusal(capsys, "script", "--env=K=$SLURM_ARRAY_TASK_ID", "gpu", "--", "true")
    assert """Fix: -- bash -c 'K="$SLURM_ARRAY_TASK_ID" COMMAND'""" in printed


def test_literal_passes_it_all_on(toy_image, scratch, monkeypatch, capsys):
    monkeypatch.chdir(scratch)
    (scratch / "job").write_text('module load cuda 2>/dev/null\necho "$K $1"\n')
    options = ["--literal", "--check=off", "--env=K=$SLURM_JOB_ID", toy_image]
    script = answer(capsys, "script", *options, "--", "bash", "job", "$SLURM_PROCID")
    assert run("bash", input=script).stdout == "$SLURM_JOB_ID $SLURM_PROCID\n"
