"""Logins, certificates and proxies: each secret reaches the host that it is for, and no other."""

import base64
import json
import os
import re
import socket
import socketserver
import string
import threading
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import registries, servers
from tests.support.registries import IDENTITY_TOKEN, Front, Reply
from tfcontainer.registry import failures, retry
from tfcontainer.registry.client import bearer_challenge
from tfcontainer.registry.reference import Reference


def store_login(user, **settings):
    (user.home / ".docker/config.json").write_text(json.dumps(settings))


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.fixture(scope="module")
def password_host(big):
    with servers.registry(big / "password-registry") as host:
        yield host


@pytest.mark.parametrize("kind", ["token", "password"])
@pytest.mark.parametrize(
    ("words", "password", "message"),
    [
        ("pull --plain-http oras://{}/lab/tf:1", "wrong", "refuses the login of ada"),
        ("push --plain-http IMAGE oras://{}/lab/tf:2", "wrong", "refuses the login of ada"),
        ("pull --plain-http oras://{}/lab/tf:1", "", "needs a login"),
        ("push --plain-http IMAGE oras://{}/public/tf:2", "", "needs a login"),
        ("pull --plain-http oras://{}/lab/tf:9", servers.PASSWORD, "has no lab/tf:9"),
        ("pull oras://{}/lab/tf:1", servers.PASSWORD, "add --plain-http"),
    ],
)
def test_a_refusal_is_named_at_once(
    command, front, password_host, small_sif, user, waits, earlier, kind, words, password, message
):
    host = front.host if kind == "token" else password_host
    servers.logged_in(user.home / ".docker", host, password=password)
    words = words.format(host).replace("IMAGE", str(small_sif)).split()
    assert (message in command(*words, status=1).err, waits) == (True, [])


def test_a_host_that_never_answers_is_soon_given_up(command, waits, earlier):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = "{}:{}".format(*closed.getsockname())
        said = command("pull", "--plain-http", f"oras://{host}/lab/tf", status=1).err
    assert (f"error: cannot reach {host}" in said, len(waits) + 1) == (True, retry.FEW_TRIES)


def test_a_registry_with_passwords(command, password_host, small_sif, user, monkeypatch):
    monkeypatch.setenv("APPTAINER_DOCKER_USERNAME", servers.USER)
    monkeypatch.setenv("APPTAINER_DOCKER_PASSWORD", servers.PASSWORD)
    command("push", "--plain-http", small_sif, f"oras://{password_host}/lab/tf:1")
    command("pull", "--plain-http", f"oras://{password_host}/lab/tf:1")
    assert (user.work / "tf.sif").read_bytes() == small_sif.read_bytes()


@pytest.mark.parametrize("entry", ["machine 127.0.0.1", "default"])
def test_netrc_is_sent_to_nobody(pull, push, front, user, entry):
    (user.home / ".netrc").write_text(f"{entry} login bob password other\n")
    (user.home / ".netrc").chmod(0o600)
    push()
    store_login(user)
    pull(name="public/tf:1")
    sent = {request.headers.get("Authorization") for request in front.requests}
    assert f"Basic {encoded('bob:other')}" not in sent


def test_the_password_goes_to_the_token_service_and_the_token_to_the_registry(pull, front):
    pull()
    sent = {(r.line.split()[0], r.headers.get("Authorization", "")[:6]) for r in front.requests}
    assert sent == {("registry", ""), ("token", "Basic "), ("registry", "Bearer"), ("store", "")}


def test_a_host_that_the_registry_redirects_to_gets_no_login(pull, front, registry):
    """As behind a project's own name for a public registry."""
    with Front(registry) as other:

        def redirect(exchange):
            exchange.send(Reply(307, {"Location": other.url + exchange.path}))

        front.fail("^registry", redirect, forever=True)
        pull(name="public/tf:1")
    assert [request.headers.get("Authorization") for request in other.seen("^token")] == [None]


def test_an_upload_to_another_host_carries_no_token(push, front, registry):
    with Front(registry) as other:

        def elsewhere(reply):
            location = other.url + reply.headers["Location"]
            return replace(reply, headers={**reply.headers, "Location": location})

        front.fail("POST", registries.altered(elsewhere))
        push(status=1)
    assert "Authorization" not in other.seen("PATCH")[0].headers


@pytest.mark.parametrize("place", ["file", "helper"])
def test_an_identity_token(pull, push, front, user, place, monkeypatch):
    if place == "file":  # as `az acr login` writes it
        entry = {"auth": encoded("00000000-0000:"), "identitytoken": IDENTITY_TOKEN}
        store_login(user, auths={front.host: entry})
    else:
        answer = json.dumps({"Username": "<token>", "Secret": IDENTITY_TOKEN})
        (helper := user.home / "docker-credential-mine").write_text(f"#!/bin/sh\necho '{answer}'\n")
        helper.chmod(0o755)
        monkeypatch.setenv("PATH", str(user.home), prepend=":")
        store_login(user, credHelpers={front.host: "mine"})
    push()
    pull()


def test_an_identity_token_that_has_expired(pull, front, user, earlier):
    store_login(user, auths={front.host: {"identitytoken": "stale-4711"}})
    said = pull(status=1).err
    assert ("refuses the stored identity token" in said, "4711" in said) == (True, False)


def test_an_empty_identity_token_does_not_hide_the_password(pull, front, user):
    entry = {"auth": encoded(f"{servers.USER}:{servers.PASSWORD}"), "identitytoken": ""}
    store_login(user, auths={front.host: entry})
    pull()


def test_the_login_command_is_one_that_this_shell_can_run(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    reference = Reference.parse("oras://127.0.0.1:9/tf")
    fix = failures.denied(reference, None).fix
    assert re.search(f"APPTAINER_DOCKER_PASSWORD.* {runtime} registry login ", fix)
    (tmp_path / "singularity").touch(0o755)
    assert ": singularity registry login " in failures.denied(reference, None).fix


@given(
    st.dictionaries(
        st.sampled_from(["realm", "service", "scope", "error"]),
        st.text(string.ascii_letters + ":/,=?& .", min_size=1),
        min_size=1,
    ),
    st.sampled_from(
        ["Bearer {}", "bearer  {}", 'Basic realm="a", Bearer {}', 'Bearer {}, Basic realm="a"']
    ),
    st.sampled_from([",", ", "]),
)
def test_challenges(fields, header, comma):
    listed = comma.join(f'{name}="{value}"' for name, value in fields.items())
    assert bearer_challenge(header.format(listed)) == fields


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authorities")
    return {name: registries.certificate(folder, name) for name in ("site", "public")}


@pytest.fixture
def secure(registry, published, authorities, user, monkeypatch):
    """A front with a site's own certificate, whose blob store has a public one."""
    site, public = map(registries.tls, authorities.values())
    monkeypatch.setattr("certifi.where", lambda: str(authorities["public"]))
    monkeypatch.setenv("SSL_CERT_FILE", str(authorities["site"]))
    with Front(registry, tls=site, store_tls=public) as front:
        servers.logged_in(user.home / ".docker", front.host)
        yield front


def test_a_sites_certificate_is_trusted_beside_the_public_ones(command, secure, small_sif, user):
    secure.fail("^store", registries.cut(0.5))
    secure.fail("PATCH", None, registries.cut_upload(0.5, kept=True))
    assert "broke off" in command("push", small_sif, f"oras://{secure.host}/lab/tls:1").err
    assert "broke off" in command("pull", f"oras://{secure.host}/lab/tls:1").err
    assert (user.work / "tf.sif").read_bytes() == small_sif.read_bytes()


def test_an_unknown_certificate(command, secure, waits, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    said = command("pull", f"oras://{secure.host}/lab/tf:1", status=1).err
    assert re.search(f"TLS certificate of {secure.host}.*set SSL_CERT_FILE", said, re.DOTALL)
    assert (waits, secure.requests) == ([], [])


def test_a_login_is_not_sent_in_the_clear(command, secure, front, user):
    servers.logged_in(user.home / ".docker", secure.host)
    secure.token_url = front.token_url
    assert "with no TLS" in command("pull", f"oras://{secure.host}/lab/tf:1", status=1).err
    assert front.requests == []


@pytest.fixture
def tunnels(secure, monkeypatch):
    """The hosts that were reached through https_proxy, which needs a password."""
    hosts = set()

    def copy(source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
            if encoded("ada:tunnel-pw") not in head:
                self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                return
            hosts.add(host := head.split()[1])
            with socket.create_connection(host.split(":")) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=[self.request, far], daemon=True).start()
                copy(far, self.request)

    with servers.serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy)) as proxy:
        monkeypatch.setenv("https_proxy", f"http://ada:tunnel-pw@{proxy}")
        yield hosts


def test_a_proxy_carries_all_but_what_no_proxy_names(command, secure, tunnels, monkeypatch):
    address, store = f"oras://{secure.host}/lab/tf:1", failures.host_of(secure.store_url)
    command("pull", address)
    assert tunnels == {secure.host, failures.host_of(secure.token_url), store}
    tunnels.clear()
    secure.store_url = secure.store_url.replace("127.0.0.1", "localhost")
    monkeypatch.setenv("no_proxy", "localhost")
    command("pull", address)
    assert tunnels == {secure.host, failures.host_of(secure.token_url)}


def test_a_proxy_that_refuses(command, secure, tunnels, monkeypatch):
    monkeypatch.setenv("https_proxy", os.environ["https_proxy"].replace("tunnel-pw", "hunter2"))
    said = command("pull", f"oras://{secure.host}/lab/tf:1", status=1).err
    assert re.search("error: cannot reach .* through the proxy.*407", said, re.DOTALL)
    assert "hunter2" not in said
