"""A bind over /opt would hide /opt/tf, which has all the image's programs."""

import json

import pytest

from tests.node.test_explain import errors
from tests.support.commands import run
from tests.support.sites import Site

# The site has software in /opt, and more in /srv that it may bind there.
SOFTWARE = """
    for top in opt srv; do mount -t tmpfs -o mode=755 $top /$top; done
    mkdir -m 777 /opt/tool /srv/other; echo tool >/opt/tool/name; echo other >/srv/other/name"""
SHOW = "cat /opt/*/name; python -c 'import sys; print(sys.prefix)'"


def job(user, image, script=SHOW, *options, **keywords):
    command = ["run", "--check=off", "--watch=off", *options, image, "--", "sh", "-c", script]
    return user.run("tfcontainer", *command, **keywords)


@pytest.fixture(scope="module")
def user(at_site):
    with at_site(Site(setup=SOFTWARE)) as user:
        yield user


@pytest.fixture
def configure(user):
    """Adds a line to the site's apptainer.conf, for one test."""
    file = user.cluster.folder / "runtime/etc/apptainer/apptainer.conf"
    original = file.read_text()
    yield lambda line: file.write_text(f"{original.replace('mount hostfs = no', '')}{line}\n")
    file.write_text(original)


@pytest.mark.parametrize(
    ("setting", "seen"),
    [
        ("bind path = /opt/", "tool"),
        ("bind path = /srv:/opt", "other\ntool"),
        ("mount hostfs = yes", "tool"),
    ],
)
def test_the_runtimes_settings_hide_neither_image_nor_site(
    user, configure, toy_image, setting, seen
):
    configure(setting)
    assert job(user, toy_image).stdout == f"{seen}\n/opt/tf\n"


def test_the_users_own_no_mount_still_holds(user, configure, toy_image):
    configure("bind path = /opt\nbind path = /srv:/site")
    result = job(user, toy_image, "test ! -e /site", env={"APPTAINER_NO_MOUNT": "/site"})
    assert "WARNING" not in result.stderr


@pytest.mark.parametrize("variable", ["APPTAINER_BIND", "SINGULARITY_BINDPATH"])
def test_nor_do_its_variables_whose_other_binds_stay(user, toy_image, variable):
    env = {variable: "/srv:/first,/opt,/srv:/last:ro"}
    result = job(user, toy_image, f"{SHOW}; cat /first/*/name /last/*/name", env=env)
    assert result.stdout == "tool\n/opt/tf\nother\nother\n"


def test_a_bind_that_was_read_only_still_is(user, toy_image):
    result = job(
        user, toy_image, "touch /opt/tool/a", env={"APPTAINER_BIND": "/opt:/opt:ro"}, status=1
    )
    assert "Read-only file system" in result.stderr


def test_nor_does_a_site_profiles_command(user, toy_image):
    (profile := user.folder() / "site.toml").write_text('bind-command = "echo /opt"')
    assert job(user, toy_image, SHOW, f"--site={profile}").stdout == "tool\n/opt/tf\n"


def test_a_modules_program_sees_the_image(user, configure, toy_image):
    configure("bind path = /opt")
    work = user.folder()
    user.run("tfcontainer", "module", toy_image, "--root=m", "--version=1", cwd=work)
    python = work / "m/.wrappers/TensorFlow-1/python"
    assert user.run(python, "-c", "import sys; print(sys.prefix)").stdout == "/opt/tf\n"


def test_a_runtime_that_cannot_leave_it_out_gives_the_cause(at_site, toy_image):
    with at_site(Site("singularity", settings="bind path = /opt")) as user:
        user.run("tfcontainer", "submit", "--wait", toy_image, "--", "true", status=255)
        verdict = json.loads(user.run("tfcontainer", "explain", "--json", "1", status=1).stdout)
    assert [found["cause"] for found in verdict["findings"]] == ["image-hidden"]


def test_an_image_that_is_started_by_hand_says_so_itself(runtime, toy_image):
    result = run(runtime, "exec", "--no-privs", "--bind=/opt", toy_image, "python", status=255)
    assert "[image-hidden]" in result.stderr


@pytest.mark.parametrize(
    "last",
    [
        "stat /opt/tf/bin/tfcontainer-task: no such file or directory",
        '"python": executable file not found in $PATH',
        "failed to open /bin/sh for inspection: failed to open elf binary /bin/sh: open /bin/sh: "
        "no such file or directory",
    ],
)
def test_the_log_of_an_earlier_releases_image_gives_the_cause(last):
    lines = [
        f"source: open /opt/tf/etc/tfcontainer/{name}.sh: no such file or directory"
        for name in ("defaults", "adapt", "shell/enter")
    ]
    assert errors(*lines, f"FATAL:   {last}") == ["image-hidden"]
