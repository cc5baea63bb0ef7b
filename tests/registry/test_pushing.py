"""A push sends nothing twice, and says what it replaced."""

import json
from types import SimpleNamespace

import pytest

from tests.support.registries import hang_up
from tfcontainer.registry import sif_push


@pytest.fixture
def push_to(command, front, request):
    def push_to(image, *options):
        address = f"oras://{front.host}/new/{request.node.name[-20:].strip('_')}:1"
        return command("push", "--plain-http", *options, image, address).out

    return push_to


def test_what_the_registry_has_is_not_sent_again(push_to, front, small_sif):
    first = json.loads(push_to(small_sif, "--json"))
    assert first["sent_bytes"] == small_sif.stat().st_size
    front.uploaded = 0
    assert json.loads(push_to(small_sif, "--json")) == first | {"sent_bytes": 0}
    assert front.uploaded == 0


def test_the_digest_that_a_push_replaces_is_printed(push_to, small_sif, user):
    first = json.loads(push_to(small_sif, "--json"))
    assert first["replaced"] is None
    (other := user.work / "other.sif").write_bytes(small_sif.read_bytes() + b"more")
    assert f"Replaced: {first['digest']}" in push_to(other)


def test_ghcrs_limit_on_time_is_named_at_the_first_failure(push, front, waits, monkeypatch):
    clock = SimpleNamespace(now=0)

    def after_ten_minutes(exchange):
        clock.now += 601
        hang_up(exchange)

    monkeypatch.setattr(sif_push, "_GHCR", front.host)
    monkeypatch.setattr(sif_push, "time", SimpleNamespace(monotonic=lambda: clock.now))
    front.fail("PATCH", None, after_ten_minutes)
    assert "ends any upload after 10 minutes" in push(status=1).err
    assert waits == []


def test_ghcrs_limit_on_size_is_named_before_any_request(command, front, small_sif, monkeypatch):
    monkeypatch.setattr(sif_push, "_GHCR", front.host)
    monkeypatch.setattr(sif_push, "_GHCR_MOST_BYTES", 10**6)
    address = f"oras://{front.host}/lab/large:1"
    assert "over 10 GB" in command("push", "--plain-http", small_sif, address, status=1).err
    assert front.requests == []
