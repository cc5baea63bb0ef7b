"""The variables of a user's files and of conda's packages. test_docker.py tries them in Docker."""

import json

import pytest

from tests.support import variables
from tests.support.commands import run, tfcontainer
from tests.support.variables import EXPECTED, PRINT


@pytest.fixture(scope="module")
def project(big, toy_stack, toy_image):
    folder = big / "variables"
    variables.write_project(folder, toy_stack)
    build(folder, toy_stack)
    return folder


def build(folder, stack):
    return tfcontainer("build", f"--stack={stack}", "--environment=env.yml", cwd=folder)


@pytest.fixture(scope="module")
def seen(project, inside):
    """The container's variables, where the host has others of the same names."""
    env = {"FROM_THE_FILE": "host", "ACTIVATED": "host", "CUDA_VISIBLE_DEVICES": "3"}
    return json.loads(inside(project / "tf.sif", *PRINT, env=env).stdout)


def test_exec_sets_them(seen):
    assert seen.items() >= EXPECTED.items()


def test_run_sets_them(project, inside):
    seen = json.loads(inside(project / "tf.sif", *PRINT, action="run").stdout)
    assert seen.items() >= EXPECTED.items()


def test_shell_sets_them_and_keeps_its_input(project, inside):
    typed = 'echo "$FROM_THE_FILE $ACTIVATED"'
    assert inside(project / "tf.sif", action="shell", input=typed).stdout == "1 /opt/tf/share\n"


def test_singularityce_sets_them(project, singularity):
    printed = run(singularity, "exec", "--no-privs", project / "tf.sif", *PRINT).stdout
    assert json.loads(printed).items() >= EXPECTED.items()


def test_the_runtimes_env_option_wins(project, inside):
    options = ["--env=FROM_THE_FILE=mine,ACTIVATED=mine"]
    command = ["printenv", "FROM_THE_FILE", "ACTIVATED"]
    printed = inside(project / "tf.sif", *command, action="run", options=options).stdout
    assert printed == "mine\nmine\n"


def test_our_env_option_wins(project):
    options = ["--env=FROM_THE_FILE=mine", "--env=ACTIVATED=mine"]
    command = ["printenv", "FROM_THE_FILE", "ACTIVATED"]
    assert (
        tfcontainer("run", *options, "tf.sif", "--", *command, cwd=project).stdout == "mine\n" * 2
    )


def test_a_script_extends_the_path(seen):
    assert seen["PATH"].startswith("/opt/tf/more:/opt/tf/bin:")


def test_the_job_keeps_its_own_gpus(seen):
    assert seen["CUDA_VISIBLE_DEVICES"] == "3"


def test_the_drivers_libraries_stay_on_the_path(seen):
    assert seen["LD_LIBRARY_PATH"] == "/opt/tf/more:/.singularity.d/libs"


def test_a_certificate_bundle_that_is_not_there_is_still_replaced(seen):
    assert seen["SSL_CERT_FILE"] == "/opt/tf/ssl/cacert.pem"


def test_a_changed_variable_is_built_again(project, toy_stack, inside):
    file = project / "env.yml"
    file.write_text(file.read_text().replace('"variables": {', '"variables": {"LATER": "2", '))
    build(project, toy_stack)
    assert inside(project / "tf.sif", "printenv", "LATER").stdout == "2\n"
