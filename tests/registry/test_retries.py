"""Rate limits and outages are waited out, and what lasts is named."""

import logging
import re
import time
from email.utils import formatdate

import pytest

from tests.support import registries, servers
from tests.support.registries import Reply, cut, cut_upload, error, hang_up
from tfcontainer.registry import client, retry

PULL_STEPS = ["^token", "GET .*/manifests/", "registry GET .*/blobs/", "^store"]
PUSH_STEPS = ["^token", "HEAD", "POST", "PATCH", "PUT .*/uploads/", "PUT .*/manifests/"]
LIMIT, OUTAGE = error(429, "TOOMANYREQUESTS", "slow down"), Reply(503, body=b"<html>Sorry</html>")


@pytest.mark.parametrize("step", PULL_STEPS)
def test_each_step_of_a_pull_is_tried_again(pull, front, waits, step):
    front.fail(step, LIMIT, OUTAGE, hang_up)
    notes = re.findall(r"note: (.*) Trying again in \d+ s", pull().err)
    causes = ["rate limit is reached.", "is out of service.", "broke off."]
    assert all(map(str.endswith, notes, causes))
    assert len(notes) == len(waits) == 3


@pytest.mark.parametrize("step", PUSH_STEPS)
def test_each_step_of_a_push_is_tried_again(push, front, waits, step):
    front.fail(step, LIMIT, OUTAGE, hang_up, None, LIMIT, OUTAGE, hang_up)  # the config, the SIF
    push()
    assert len(waits) == (3 if step in ("^token", "PUT .*/manifests/") else 6)


@pytest.mark.parametrize("status", [408, 500, 502, 504, 522])
def test_other_passing_faults(pull, front, waits, status):
    front.fail("/manifests/", Reply(status))
    pull()
    assert len(waits) == 1


def test_waits_double_up_to_a_minute(pull, front, waits, earlier):
    front.fail("/manifests/", OUTAGE, forever=True)
    said = pull(status=1).err
    assert re.search(r"error: \S+ is out of service.\s+HTTP 503.*\s+Tried 8 times", said)
    for wait, least in zip(waits, [1, 2, 4, 8, 16, 32, 60], strict=True):
        assert least <= wait <= 1.5 * least


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        (lambda: "90", 90, 90.5),
        (lambda: formatdate(time.time() + 600, usegmt=True), 500, 600.5),
        (lambda: formatdate(0, usegmt=True), 1, 1.5),
        (lambda: "1.16676ms", 1, 1.5),
        (lambda: "-5", 1, 1.5),
    ],
    ids=["seconds", "date", "past", "units", "negative"],
)
def test_retry_after_is_honoured(pull, front, waits, status, header, least, most):
    front.fail("^token", Reply(status, {"Retry-After": header()}))
    pull()
    (wait,) = waits
    assert least <= wait <= most


@pytest.mark.parametrize(
    ("headers", "wait"),
    [({"Retry-After": "86400"}, "24 hours"), ({"RateLimit-Remaining": "0;w=21600"}, "6 hours")],
)
def test_a_wait_of_hours_is_named_and_not_slept(pull, front, waits, earlier, headers, wait):
    front.fail("/manifests/", error(429, "TOOMANYREQUESTS", "no pulls are left", headers))
    said = pull(status=1).err
    assert re.search(f"rate limit is reached.*no pulls are left.*up to {wait}", said, re.DOTALL)
    assert waits == []


def test_a_rate_limit_suggests_a_login_only_to_those_without(pull, front, user):
    front.fail("^token", LIMIT, forever=True)
    assert "Fix: try again later" in pull(status=1).err
    (user.home / ".docker/config.json").unlink()
    assert "Fix: log in" in pull(status=1).err


@pytest.mark.parametrize(
    ("step", "fault", "message", "tries"),
    [
        ("^token", OUTAGE, "is out of service", retry.TRIES),
        ("^token", Reply(200, body=b"<html>"), "gave no token", 1),
        ("/manifests/", Reply(200, body=b"<html>"), "does not answer as a registry", 1),
        ("/manifests/", Reply(200, body=b'{"schemaVersion": 1}'), "obsolete format", 1),
        ("/manifests/", error(412, message="it has \x1b[31mflaws"), "refuses .*flaws", 1),
        ("/manifests/", Reply(302, {"Location": "/v2/a/manifests/b"}), "30 redirects", 1),
        ("/manifests/", Reply(302, {"Location": "http://[x"}), "does not answer as", 1),
        ("/manifests/", Reply(401, {"WWW-Authenticate": 'Bearer realm="//[x"'}), "does not", 1),
        ("/manifests/", Reply(400, body=b"HTTP request to an HTTPS server"), "leave --plain", 1),
        ("/manifests/", Reply(407), "through the proxy", retry.FEW_TRIES),
        ("/blobs/", error(404, "BLOB_UNKNOWN", "blob unknown"), "refuses .*blob unknown", 1),
        ("^store", registries.EXPIRED_LINK, "refuses the link.*has expired", retry.FEW_TRIES),
        ("^store", Reply(200, body=b"Sorry"), "other than the image's data", retry.FEW_TRIES),
        ("^store", cut(0), "broke off", retry.TRIES),
    ],
)
def test_what_ends_a_pull_is_named(pull, front, waits, earlier, step, fault, message, tries):
    front.fail(step, fault, forever=True)
    said = pull(status=1).err.partition("error: ")[2]
    assert re.search(message, said, re.DOTALL)
    assert len(waits) + 1 == tries
    assert not re.search("sealed|\x1b", said)


@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        ("POST", LIMIT, "rate limit is reached"),
        ("PATCH", hang_up, "broke off"),
        ("PATCH", Reply(413), "takes no file of this size"),
        ("PUT", error(403, "DENIED", "will exceed the configured upper limit"), "has no room"),
        ("PUT", error(400, "DIGEST_INVALID"), "arrived damaged"),
        ("PUT .*/manifests/", error(400, "TAG_INVALID", "it is immutable"), "refuses .*immutable"),
    ],
)
def test_what_ends_a_push_is_named(push, front, earlier, step, fault, message):
    front.fail(step, fault, forever=True)
    assert re.search(f"error: .*{message}", push(status=1).err, re.DOTALL)


def test_a_registry_that_falls_silent(pull, front, earlier, monkeypatch):
    def cut_and_lose_patience(exchange):
        """Only for the last try, since a busy machine may hold up any other for a second."""
        monkeypatch.setattr(client, "STALL_SECONDS", 1)
        cut(0)(exchange)

    cuts = [cut(0)] * (retry.TRIES - 2)
    front.fail("^store", *cuts, cut_and_lose_patience, registries.silence(0))
    assert re.search("error: .* nothing moves for 1 s", pull(status=1).err)


@pytest.mark.parametrize(("kept", "sent"), [(True, 1.0), (False, 1.9)])
def test_a_cut_push_goes_on_where_the_registry_allows(push, front, small_sif, kept, sent):
    front.fail("PATCH", None, cut_upload(0.9, kept=kept))
    assert ("cannot resume the upload" in push().err) is not kept
    assert front.uploaded == pytest.approx(sent * small_sif.stat().st_size, abs=4)


def test_a_push_that_gets_further_each_time_never_gives_up(push, front):
    front.fail("PATCH", None, *[cut_upload(0.1, kept=True)] * 2 * retry.TRIES)
    push()


@pytest.mark.parametrize(
    ("step", "faults"),
    [
        ("PATCH", [error(416, message="GHCR takes 4 MiB at most with a Content-Range")]),
        ("PATCH", [hang_up] * (retry.FEW_TRIES + 1)),
        ("GET .*/uploads/", [Reply(500)] * retry.FEW_TRIES),
        ("GET .*/uploads/", [Reply(204, {"Range": "0-99999999"})]),
    ],
    ids=["refused", "dropped", "unsupported", "overstated"],
)
def test_a_push_starts_again_if_it_cannot_go_on(push, front, step, faults):
    front.fail("PATCH", None, cut_upload(0.5, kept=True))
    front.fail(step, *faults)
    push()
    assert len(front.seen("POST")) == 3  # the config, and the SIF twice


def test_a_rate_limit_after_a_cut_costs_a_push_nothing(push, front, small_sif):
    front.fail("PATCH", None, cut_upload(0.5, kept=True))
    front.fail("GET .*/uploads/", LIMIT)
    push()
    assert front.uploaded == len(b"{}") + small_sif.stat().st_size


def test_an_upload_is_not_repeated_when_only_its_receipt_is_lost(push, front, small_sif):
    front.fail("PUT .*/uploads/", None, LIMIT, lambda e: (e.answer(), e.hang_up()))
    push()
    push()
    assert front.uploaded == len(b"{}") + small_sif.stat().st_size


def test_a_sif_that_is_rebuilt_during_its_push_arrives_as_it_was(command, front, small_sif, user):
    image, address = user.home / "tf.sif", f"oras://{front.host}/lab/rebuilt:1"
    image.write_bytes(small_sif.read_bytes())

    def rebuild(reply):
        image.unlink()
        image.write_text("the next build")
        return reply

    front.fail("HEAD", registries.altered(rebuild))
    command("push", "--plain-http", image, address)
    command("pull", "--plain-http", address)
    assert (user.work / "tf.sif").read_bytes() == small_sif.read_bytes()


def test_a_token_that_expires_during_a_push(push, front, waits, small_sif):
    expire = registries.altered(lambda reply: front.expire_tokens() or reply)
    front.fail("PATCH", None, expire)
    push()
    assert (waits, front.uploaded) == ([], len(b"{}") + small_sif.stat().st_size)
    assert len(front.seen("^token .*push")) == 2


def test_the_log_has_every_request_and_retry_and_no_secret(push, front, caplog):
    caplog.set_level(logging.DEBUG, "tfcontainer")
    front.fail("PATCH", OUTAGE)
    push()
    lines = [record.getMessage() for record in caplog.records]
    assert sum(bool(re.match("[A-Z]+ http", line)) for line in lines) == len(front.requests)
    assert sum(bool(re.match("retry 1 in .*HTTP 503", line)) for line in lines) == 1
    for secret in ("sealed", "_state", servers.PASSWORD, *front.tokens):
        assert secret not in caplog.text
