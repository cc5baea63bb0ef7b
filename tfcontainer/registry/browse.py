"""Tells what a registry holds, without downloading an image."""

import re
from contextlib import closing
from dataclasses import dataclass

from tfcontainer.host.errors import Error
from tfcontainer.registry import manifest, ranges
from tfcontainer.registry.client import Client
from tfcontainer.registry.manifest import Image
from tfcontainer.registry.reference import Reference
from tfcontainer.registry.retry import with_retries
from tfcontainer.runtime import labels
from tfcontainer.runtime.labels import Description

_MOST_PAGES = 1000


@dataclass(frozen=True)
class Listed:
    description: Description
    digest: str
    size: int


def describe(reference: Reference, *, plain_http: bool, arch: str | None = None) -> Listed:
    """Returns what a SIF says of itself at its start, or a Docker image in its config."""
    with closing(Client(reference, plain_http=plain_http)) as client:
        digest, image = manifest.find(client, arch)
        description = _description(client, image)
    labels.require_known_format(description, reference.name)
    return Listed(description, digest, image.size)


def _description(client: Client, image: Image) -> Description:
    if not image.sif:
        config = manifest.config_of(client, image)
        with manifest.reporting_malformed(client):
            return Description(labels.texts((config.get("config") or {}).get("Labels")))
    try:
        with ranges.open_blob(client, image.sif) as file:
            return labels.of_sif(file)
    except labels.DAMAGE as error:
        raise Error(
            f"{client.reference.name} is not a sound SIF: {error}.",
            fix="check the name and the tag, or have it pushed again.",
        ) from error


def tags(reference: Reference, *, plain_http: bool) -> list[str]:
    """Returns the repository's tags, with the numbers in them in order: 9 before 10."""
    found: set[str] = set()
    with closing(Client(reference, plain_http=plain_http)) as client:
        page: str | None = "tags/list"
        for _ in range(_MOST_PAGES):
            if not page:
                return sorted(found, key=_in_order)
            names, page = _page_of_tags(client, page)
            found.update(names)
    raise Error(
        f"{reference.host} lists over {_MOST_PAGES} pages of tags.",
        fix="name one tag, and leave --tags out.",
    )


def _page_of_tags(client: Client, page: str) -> tuple[list[str], str | None]:
    """Returns the page's tags, and the next page's address."""
    response = with_retries(lambda: client.request("GET", page, expect=(200, 404)))
    if response.status_code == 404:
        reference = client.reference
        raise Error(f"{reference.host} has no {reference.repository}.", fix="check the name.")
    with manifest.reporting_malformed(client):
        names = [str(name) for name in response.json()["tags"] or ()]
    return names, response.links.get("next", {}).get("url")


def _in_order(tag: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), tag)
