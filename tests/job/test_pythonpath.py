"""A host's PYTHONPATH is searched after the image's packages, unless --env asks for it."""

from dataclasses import replace

import pytest

from tests.support.commands import run, tfcontainer
from tfcontainer.launch.plan import Options, plan
from tfcontainer.launch.script import render
from tfcontainer.runtime.labels import ImageKind

PROGRAM = ["python", "-c", "import six, mine; print(six.__file__, mine.__file__)"]


@pytest.fixture
def host(scratch):
    """A module's folder with a package that the image has too, and the user's own code."""
    for name in ("module/site-packages/six.py", "code/mine.py"):
        (scratch / name).parent.mkdir(parents=True)
        (scratch / name).touch()
    return {"PYTHONPATH": f"{scratch}/module/site-packages:{scratch}/code"}


def require_images_package_and_own_code(result, scratch):
    package, own = result.stdout.split()
    assert package.startswith("/opt/tf/")
    assert own == f"{scratch}/code/mine.py"
    assert "hides" not in result.stderr


@pytest.mark.parametrize("action", ["exec", "run"])
def test_under_the_plain_runtime(inside, toy_image, scratch, host, action):
    result = inside(toy_image, *PROGRAM, action=action, options=["--bind", scratch], env=host)
    require_images_package_and_own_code(result, scratch)


def test_under_singularity(singularity, toy_image, scratch, host):
    result = run(singularity, "exec", "--no-privs", "-B", scratch, toy_image, *PROGRAM, env=host)
    require_images_package_and_own_code(result, scratch)


def test_a_checked_and_watched_run(toy_image, scratch, host):
    (scratch / "module/site-packages/tensorflow").mkdir()
    (scratch / "module/site-packages/tensorflow/__init__.py").touch()
    result = tfcontainer("run", toy_image, "--", *PROGRAM, cwd=scratch, env=host)
    require_images_package_and_own_code(result, scratch)
    assert "pythonpath-leak" not in result.stderr


def test_an_image_that_lacks_the_hook_gets_this_machines(toy_image, scratch, host, monkeypatch):
    monkeypatch.chdir(scratch)
    (scratch / "empty").mkdir()
    hiding = f"{scratch}/empty:/opt/tf/etc/tfcontainer/pythonpath"
    job = plan(Options(image=toy_image, command=PROGRAM, binds=[hiding], check="off"))
    script = render(replace(job, container=replace(job.container, kind=ImageKind.EARLIER)))
    require_images_package_and_own_code(run("bash", input=script, env=host), scratch)


def test_env_puts_it_first(inside, toy_image, scratch, host):
    options = ["--bind", scratch, "--env", f"PYTHONPATH={host['PYTHONPATH']}"]
    ours = ["run", "--check=off", "--env=PYTHONPATH", toy_image, "--", *PROGRAM]
    expected = f"{scratch}/module/site-packages/six.py {scratch}/code/mine.py\n"
    assert inside(toy_image, *PROGRAM, options=options, env=host).stdout == expected
    assert tfcontainer(*ours, cwd=scratch, env=host).stdout == expected


def test_what_the_command_puts_first_stays_first(inside, toy_image, scratch, host):
    line = f'PYTHONPATH={scratch}/module/site-packages:$PYTHONPATH "$@"'
    command = ["sh", "-c", line, "sh", *PROGRAM]
    result = inside(toy_image, *command, options=["--bind", scratch], env=host)
    assert result.stdout.startswith(f"{scratch}/module/")


def test_own_code_that_the_image_hides_is_named(inside, toy_image, scratch, host):
    (scratch / "code/six.py").touch()
    (scratch / "code/termcolor.py").touch()  # which the program never imports
    result = inside(toy_image, *PROGRAM, options=["--bind", scratch], env=host)
    notes = [line for line in result.stderr.splitlines() if "hides" in line]
    assert notes == [
        f"note: the image's six hides {scratch}/code/six.py. To use that, pass --env PYTHONPATH."
    ]


def test_a_modules_sitecustomize_runs_and_cannot_come_first(inside, toy_image, scratch, host):
    (scratch / "sitecustomize.py").write_text(
        f"import sys; sys.path[:0] = {host['PYTHONPATH'].split(':')}"
    )
    result = inside(toy_image, *PROGRAM, options=["--bind", scratch], env={"PYTHONPATH": scratch})
    require_images_package_and_own_code(result, scratch)
