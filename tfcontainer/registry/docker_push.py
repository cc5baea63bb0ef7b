"""Pushes a Docker image through the engine, Docker or Podman.

The engine reports a failure only as text, so its cause is found by the engine's wording.
"""

import logging
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.node.labels import own_labels
from tfcontainer.registry import credentials, failures, manifest
from tfcontainer.registry.client import Client
from tfcontainer.registry.credentials import Login
from tfcontainer.registry.reference import Reference
from tfcontainer.registry.retry import with_retries
from tfcontainer.runtime import engine

_log = logging.getLogger(__name__)


def push(image: str, reference: Reference) -> str:
    """Pushes the image and returns its manifest's digest. A retry sends only the missing layers."""
    with _keeping_users_image(reference.name), progress.step(f"Pushing {image}") as report:
        engine.tag(image, reference.name)  # the engine pushes an image only to its own name

        def attempt() -> str:
            login = credentials.find(reference.host)
            _log.debug("asking the engine to push %s", reference.name)
            try:
                digest = follow(engine.push(reference.name, _auth_config(login)), report)
            except Error as error:
                raise failure(error.evidence, reference, login) or error from None
            if not digest:
                raise failures.connection_lost(reference.host, "The engine gave no digest.")
            return digest

        return with_retries(attempt)


def digest_now(reference: Reference, *, plain_http: bool) -> str | None:
    """Returns the digest that the tag names. The engine may reach a registry that we cannot."""
    is_local = reference.host.partition(":")[0] in ("localhost", "127.0.0.1")
    # On loopback, the engine does without TLS where it finds none.
    for is_plain in (True, False) if is_local else (plain_http,):
        with closing(Client(reference, plain_http=is_plain)) as client, suppress(Error):
            return manifest.digest_now(client)
    progress.note(f"Cannot see whether {reference.name} is in use.")
    return None


@contextmanager
def _keeping_users_image(name: str) -> Iterator[None]:
    """If an image that tfcontainer did not build has this name, it has it again after the block."""
    labels = engine.labels(name)
    if labels is None or own_labels(labels):
        yield
        return
    spare_name = f"tfcontainer-kept:{secrets.token_hex(6)}"  # with no name, it could be pruned
    engine.tag(name, spare_name)
    try:
        yield
    finally:
        engine.tag(spare_name, name)
        engine.remove(spare_name)


def follow(events: Iterable[dict[str, Any]], report: progress.Report) -> str | None:
    """Reports a push's progress, and returns its digest. An event omits any field that is zero."""
    digest, has_retried = None, False
    sent: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for event in events:
        status = event.get("status") or ""
        if status.startswith("Retrying"):
            _log.debug("the engine says of layer %s: %s", event.get("id"), status)
            if not has_retried:
                progress.note("A layer did not get through. The engine is trying it again.")
            has_retried = True
        if in_status := re.search(r"digest: (\S+)", status):  # Podman gives it only here
            digest = in_status[1]
        digest = (event.get("aux") or {}).get("Digest") or digest
        detail, layer = event.get("progressDetail") or {}, event.get("id", "")
        if size := detail.get("total"):
            sent[layer], sizes[layer] = min(detail.get("current") or 0, size), size
            report(sum(sent.values()), sum(sizes.values()))
    return digest


def failure(message: str, reference: Reference, login: Login | None) -> Error | None:
    """Returns the Error for an engine's message, or None if the cause is not the registry."""
    host, evidence = reference.host, "\n".join(message.strip().splitlines()[-5:])
    # Leave out addresses, or a repository called lab/quota-503 would look like a cause.
    words = re.sub(r"\w+://\S+", "", evidence).replace(f"/{reference.repository}", "")

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, words, re.IGNORECASE))

    if says("HTTP response to HTTPS"):
        fix = f"add {host} to the engine's insecure-registries."
        return Error(f"{host} has no TLS.", evidence=evidence, fix=fix)
    if says("x509:"):
        fix = f"give the engine your site's authority: /etc/docker/certs.d/{host}/ca.crt"
        return Error(f"cannot trust the TLS certificate of {host}.", evidence=evidence, fix=fix)
    if says(r"too ?many ?requests|(HTTP|status|code):? 429\b"):
        return failures.rate_limited(host, login, evidence)
    if says("no space left on device"):  # the engine's own disk
        return None
    if failures.FULL.search(words):
        return failures.registry_full(host, evidence)
    if says(r"(HTTP|status|code):? 50[0234]\b|service unavailable|bad gateway"):
        return failures.outage(host, evidence)
    if says(r"unauthorized|denied(?<!permission denied)|no basic auth|(?<![:.])\b40[13]\b"):
        return failures.denied(reference, login, evidence)
    if says("dial tcp|no such host|proxyconnect"):
        return failures.unreachable(host, evidence)
    if says(r"\bEOF\b|connection reset|broken pipe|closed network connection|timeout|timed out"):
        return failures.connection_lost(host, evidence)
    return None


def _auth_config(login: Login | None) -> dict[str, str] | None:
    if not login:
        return None
    if login.identity_token:
        return {"identitytoken": login.identity_token}
    return {"username": login.username, "password": login.password}
