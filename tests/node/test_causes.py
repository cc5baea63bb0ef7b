"""The table of causes, their fixes in each setting, and the ids that messages name."""

import itertools
import json
import re

import pytest

from tests.node.test_diagnosis import ABSENT, quadro
from tests.node.test_explain import errors, explain, outcome
from tests.support.commands import ROOT
from tfcontainer.diagnosis.allocation import Scheduler
from tfcontainer.diagnosis.causes import CAUSES, Cause, Setting
from tfcontainer.diagnosis.findings import Finding, as_json, by_cause, error, printable, warning
from tfcontainer.diagnosis.logs import marks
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
        ({}, "Use another node (--directive exclude=gpu7, or sbatch --exclude=gpu7), and"),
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


@pytest.mark.parametrize(
    "mark", [marks.RESTARTED, marks.NEW_JOB, f"Rank %s {marks.FINISHED}", f"{marks.FAILED} $"]
)
def test_the_launch_script_prints_the_marks_that_are_read(mark):
    assert mark in (ROOT / "tfcontainer/launch/launch.sh").read_text()


@pytest.mark.parametrize(
    ("unmarked", "status", "cause"),
    [
        ("the set-up in the site profile failed at: false", 1, "site-setup-failed"),
        ("the site's bind-command failed.", 1, "site-setup-failed"),
        ("this node has no apptainer. Fix: load its module first.", 127, "runtime-missing"),
        ("check needs Python 3.7 or later, and this image has none.", 1, "check-cannot-run"),
        ("--nv is not a command.", 2, "command-not-found"),
    ],
)
def test_an_earlier_releases_error_reads_as_the_marked_one(unmarked, status, cause):
    ending = f"srun: error: node1: task 0: Exited with exit code {status}"
    assert errors(f"error: {unmarked}", ending) == [cause]
    assert errors(f"error: In any other words. [{cause}]", ending) == [cause]


def test_only_its_marks_tell_how_the_watcher_saw_a_program_end():
    assert outcome(f"{marks.PREFIX}It {marks.FINISHED}, at last.") == "finished"
    assert errors(f"{marks.PREFIX}It {marks.FAILED} 3, alas.") == ["program-exited"]
    assert errors(f"{marks.PREFIX}It was {marks.SIGNALLED} 11.") == ["program-crashed"]
    assert errors(f"{marks.PREFIX}A part of the watcher stopped: Check failed: x") == []


def check_json(findings, **facts):
    noise = "libcuda.so.1: cannot open shared object file"
    return [*as_json(findings, {"driver": None, "noise": noise, **facts}).splitlines(), ""]


def test_checks_json_is_read_as_its_text_is():
    failed = error(Cause.NO_GPU_ON_NODE, "Its evidence.", fix="Its fix.")
    (found,) = explain(*check_json([failed]))
    assert found.cause is Cause.NO_GPU_ON_NODE
    assert found.evidence == failed.evidence
    assert found.fix == failed.fix


def test_checks_json_says_whether_a_gpu_was_wanted():
    lost = "failed call to cuInit: CUDA_ERROR_NO_DEVICE", "9/9 - 1s - 5ms/step"
    assert errors(*check_json([]), *lost) == []
    assert errors(*check_json([], driver={"gpus": [{}]}), *lost) != []


def test_lines_after_checks_json_keep_their_numbers():
    lines = [*check_json([]), "OOM when allocating tensor"]
    assert explain(*lines)[0].evidence[0].startswith(f"line {len(lines)}: ")


@pytest.mark.parametrize("body", ['"jobs": []', '"findings": [7]', '"cut": ['])
def test_other_json_is_no_report(body):
    assert explain("{", '  "schema": 1,', f"  {body}", "}", "") == []


def test_no_fix_builds_from_one_file_alone():
    """Such a build is refused if it would drop the packages of the image's lock."""
    in_image = '  File "/opt/tf/lib/python3.12/subprocess.py", line 1, in _execute_child'
    fixes = [cause.fix for cause in Cause]
    for last in ("FileNotFoundError: No such file: 'git'", "No module named 'tf_keras'"):
        fixes.append(explain("Traceback (most recent call last):", in_image, last)[0].fix)
    assert [fix for fix in fixes if re.search("--(requirements|environment) ?[A-Ze.]", fix)] == []


def test_a_passed_check_outweighs_apptainers_warning_about_nv():
    warned = "WARNING: Could not find any nv binaries on this host!"
    assert errors(warned, f"{marks.PASSED}1 {marks.GPUS_READY}") == []
    assert errors(warned) != []
