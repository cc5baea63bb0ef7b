"""The table of causes, their fixes in each setting, and the ids that messages name."""

import itertools
import json
import re

import pytest

from tests.node.test_diagnosis import ABSENT, quadro
from tests.node.test_explain import explain
from tests.support.commands import ROOT
from tfcontainer.diagnosis.allocation import Scheduler
from tfcontainer.diagnosis.causes import CAUSES, Cause, Setting
from tfcontainer.diagnosis.findings import Finding, as_json, by_cause, error, printable, warning
from tfcontainer.diagnosis.logs.signatures import SIGNATURES
from tfcontainer.node.facts import Driver
from tfcontainer.node.rules import diagnose

TFCHECK = "python3 '{a}\\1.pyz'"
SETTINGS = [
    Setting(*parts)
    for parts in itertools.product([None, *Scheduler], [None, "docker", "enroot"], [False, True])
]
# An id ends a message: it follows a space, and the string or the line ends after it.
MARK = re.compile(r"""(?m)(?<= )\[([a-z][a-z0-9]*(?:-[a-z0-9]+)+|unknown)\](?=\\?["']|\\n|$)""")


def test_a_cause_is_its_id_as_text_and_in_json():
    found = error(Cause.GPU_IDLE)
    assert str(found).splitlines()[0].endswith(" [gpu-idle]")
    (fields,) = json.loads(as_json([found], {}))["findings"]
    assert fields["cause"] == "gpu-idle"
    assert Finding(**fields).cause is Cause.GPU_IDLE


def test_a_newer_images_cause_keeps_its_words():
    found = Finding("not-invented-yet", "error", "It broke.", "Mend it.", [])
    assert str(found) == "error: It broke. [unknown]\n  Fix: Mend it."


def test_every_id_that_a_message_names_exists():
    named = {}
    for folder in ("tfcontainer", "images/rootfs", "singularity"):
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and path.suffix != ".pyc":
                text = path.read_text(errors="replace")
                named.update(dict.fromkeys(MARK.findall(text), path))
    assert {"task-failed", "bind-source-missing"} <= set(named)
    assert {name: path for name, path in named.items() if name not in CAUSES} == {}


def test_under_tfcheck_no_fix_or_note_needs_tfcontainer():
    for setting in SETTINGS:
        for cause in Cause:
            assert "tfcontainer" not in cause.fix_in(setting._replace(tfcheck=TFCHECK)).lower()
    for signature in SIGNATURES:
        assert "tfcontainer" not in Setting(tfcheck=TFCHECK).fill(signature.note) + signature.fix


def test_every_effect_is_a_cause():
    for cause in Cause:
        assert all(isinstance(effect, Cause) for effect in cause.entry.leads_to())


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({}, "Use another node (sbatch --exclude=gpu7), and"),
        ({"host__environment": {"PBS_JOBID": "7"}}, "Use another node, and"),
        ({"host__container": "docker"}, "Use another machine, and"),
    ],
)
def test_a_faulty_node_is_avoided_in_the_settings_terms(changes, fix):
    (found,) = diagnose(quadro(facts__driver=Driver(ABSENT), host__kernel_driver=None, **changes))
    assert found.fix.startswith(fix)


def test_a_third_party_docker_image_is_checked_with_the_archive():
    facts = quadro(facts__driver=Driver(ABSENT), host__container="docker")
    (found,) = diagnose(facts, TFCHECK)
    assert f"docker run --gpus all IMAGE {TFCHECK} check." in found.fix


def test_under_tfcheck_a_stack_is_named_as_a_release():
    (found,) = diagnose(quadro("2.22.0", driver__cuda="12.0"), TFCHECK)
    assert re.search(r"older CUDA\. TensorFlow 2\.\d+ fits the node\.$", found.fix)


def test_a_rules_own_fix_stays_in_any_setting():
    own = error(Cause.TOO_FEW_GPUS, fix="/home/tfcontainer/{bin}/python x.py")
    assert own.in_setting(Setting(Scheduler.PBS, "docker", tfcheck=TFCHECK)) == own


def test_a_finding_in_a_log_is_known_by_its_mark_whatever_its_words():
    (found,) = explain("error: As an earlier release put it. [cpu-no-avx]", "  Fix: Its own fix.")
    assert found.cause is Cause.CPU_NO_AVX
    assert found.summary == "As an earlier release put it."
    assert found.fix == "Its own fix."


def test_findings_are_grouped_by_severity_and_cause_worst_first():
    idle, failed = warning(Cause.GPU_IDLE), error(Cause.GPU_IDLE)
    groups = by_cause([("a", idle), ("b", failed), ("c", idle)])
    assert groups == [[("b", failed)], [("a", idle), ("c", idle)]]


def test_control_characters_become_spaces():
    assert printable("é\x1b[2J\r\n", keep="\n") == "é [2J \n"
