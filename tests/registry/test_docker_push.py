"""A real engine pushes through the faulty front."""

import json
import re
import subprocess

import pytest

from tests.support import servers
from tests.support.commands import need, run
from tests.support.registries import IDENTITY_TOKEN, Reply, error, hang_up
from tfcontainer.registry import docker_push
from tfcontainer.registry.reference import Reference
from tfcontainer.runtime import engine


@pytest.fixture(scope="module")
def image(big, downloads):
    need("docker", install="docker.io")
    with servers.docker_engine(big / "pusher") as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", address)
        files = 'tar -C "$0" -c daemon.json | docker import - small'
        subprocess.run(["sh", "-c", files, big / "pusher"], check=True)
        yield "small"
        engine.client().close()
        engine.client.cache_clear()


def test_a_push_outlasts_a_rate_limit_an_outage_and_a_cut(
    command, front, image, user, with_apptainer
):
    login = {"auths": {front.host: {"identitytoken": IDENTITY_TOKEN}}}
    (user.home / ".docker/config.json").write_text(json.dumps(login))
    front.fail("PUT .*/manifests/", error(429, "TOOMANYREQUESTS"), Reply(503), hang_up)
    printed = command("push", image, f"docker://{front.host}/lab/docker:1")
    assert re.search("rate limit.*out of service.*broke off", printed.err, re.DOTALL)
    pinned = f"docker://{front.host}/lab/docker@{printed.out.split()[-1]}"
    command("pull", "--plain-http", "--format=sandbox", pinned)
    assert (user.work / "tf.sandbox/daemon.json").read_text() == "{}"


def new_image(name, instruction):
    """Makes an image with no files, and returns its id."""
    empty_tar = "\0" * 1024
    return run(
        "docker", "import", "--change", instruction, "-", name, input=empty_tar
    ).stdout.strip()


def names():
    return {name for each in engine.client().images.list() for name in each.tags}


@pytest.mark.parametrize("status", [0, 1])
def test_a_users_image_that_has_the_address_as_its_name_keeps_it(command, front, image, status):
    name = f"{front.host}/lab/taken:{status}"
    users = new_image(name, "LABEL owner=ada")
    before = names()
    if status:
        front.fail("PUT .*/manifests/", error(403, "DENIED"), forever=True)
    command("push", image, f"docker://{name}", status=status)
    assert engine.client().images.get(name).id == users
    assert names() == before


def test_an_earlier_image_of_ours_gives_that_name_up(command, front, image):
    name = f"{front.host}/lab/renewed:1"
    new_image(name, "LABEL tfcontainer.stack=2.22")
    command("push", image, f"docker://{name}")
    assert engine.client().images.get(name) == engine.client().images.get(image)


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        ("PUT .*/manifests/", Reply(429, body=b"<html>"), "rate limit is reached"),
        ("PUT .*/manifests/", Reply(502), "is out of service"),
        ("POST", error(403, "DENIED", "Quota has been exceeded"), "has no room"),
        ("PUT .*/manifests/", error(401, "UNAUTHORIZED"), "refuses the login of ada"),
    ],
)
def test_what_ends_a_push_is_named(command, front, image, step, fault, message):
    front.fail(step, fault, forever=True)
    address = f"docker://{front.host}/lab/quota-503/{message.split()[-1]}:1"
    assert re.search(f"error: .*{message}", command("push", image, address, status=1).err)


def test_events_may_lack_any_field(capsys):
    events = [
        {"status": "Preparing", "id": "a", "progressDetail": {}},
        {"status": "Pushing", "id": "a", "progressDetail": {"total": 100}},
        {"status": "Pushing", "id": "b", "progressDetail": {"current": 7}},
        {"status": "Pushing", "progressDetail": {"current": 60, "total": 50}, "aux": None},
        {"status": "Pushing", "id": "a", "progressDetail": {"current": 30, "total": 100}},
        *({"status": f"Retrying in {n} seconds", "id": "a"} for n in (5, 4)),
        {"status": "1: digest: sha256:abc size: 527", "progressDetail": None},
        {"aux": {"manifestPushedInsteadOfIndex": True}},
    ]
    reports = []
    assert docker_push.follow(events, lambda *report: reports.append(report)) == "sha256:abc"
    assert reports == [(0, 100), (50, 150), (80, 150)]
    assert capsys.readouterr().err.count("The engine is trying it again") == 1


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("http: server gave HTTP response to HTTPS client", "insecure-registries"),
        ("x509: certificate signed by unknown authority", "certs.d/a.example/ca.crt"),
        ("dial tcp 127.0.0.1:403: connect: connection refused", "check the address"),
        ("write /var/lib/docker/tmp/x: no space left on device", None),
        ("open /var/lib/docker/x: permission denied", None),
    ],
)
def test_the_engines_other_failures(message, fix):
    found = docker_push.failure(message, Reference.parse("docker://a.example/tf"), None)
    assert fix in found.fix if fix else found is None
