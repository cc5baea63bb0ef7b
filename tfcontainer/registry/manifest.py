"""Fetches and parses manifests: of a SIF, of a Docker image, or an index of several images."""

import hashlib
import json
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import requests

from tfcontainer.host import paths
from tfcontainer.host.errors import Error
from tfcontainer.registry import failures, ranges
from tfcontainer.registry.client import Client
from tfcontainer.registry.retry import with_retries
from tfcontainer.runtime import engine, sif

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
SIF_CONFIG = "application/vnd.sylabs.sif.config.v1+json"
SIF_LAYER = "application/vnd.sylabs.sif.layer.v1.sif"
_TITLE = "org.opencontainers.image.title"
_ACCEPTED = (
    OCI_MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_SIF_HEADER_BYTES = 128
_ARCHES = {go_name: arch for arch, go_name in engine.ARCHES.items()}


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def digest_of_file(file: BinaryIO) -> str:
    """Takes the open file, since a build or another pull may give its name to a new one."""
    return f"sha256:{paths.sha256(file)}"


@dataclass(frozen=True)
class Descriptor:
    """Points at a blob or a manifest."""

    media_type: str
    size: int
    digest: str
    title: str = ""
    platform: str = ""
    """In an index, such as linux/x86_64 or linux/aarch64/v8."""

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Descriptor":
        if not re.fullmatch("sha256:[0-9a-f]{64}", fields["digest"]):  # it becomes a file's name
            raise ValueError(f"{fields['digest']!r} is not a SHA-256 digest")
        if int(fields["size"]) < 0:
            raise ValueError(f"{fields['size']} is not a size")
        title = str((fields.get("annotations") or {}).get(_TITLE, ""))
        system = _platform(fields.get("platform") or {})
        return cls(str(fields["mediaType"]), int(fields["size"]), fields["digest"], title, system)

    @property
    def hex(self) -> str:
        return self.digest.removeprefix("sha256:")

    def as_json(self) -> dict[str, object]:
        fields = {"mediaType": self.media_type, "size": self.size, "digest": self.digest}
        return {**fields, "annotations": {_TITLE: self.title}} if self.title else fields


@dataclass(frozen=True)
class Image:
    """One image's manifest, as it was sent, and the blobs that it points at."""

    manifest: bytes
    media_type: str
    config: Descriptor
    layers: list[Descriptor]

    @property
    def digest(self) -> str:
        return digest_of(self.manifest)

    @property
    def sif(self) -> Descriptor | None:
        """The layer that is a SIF, if any. The `oras` command marks a SIF by its title alone."""
        for layer in self.layers:
            if ".sif" in layer.media_type or layer.title.endswith(".sif"):
                return layer
        return None

    @property
    def blobs(self) -> list[Descriptor]:
        """What a pull downloads. A layer may be listed twice, and is downloaded once."""
        if self.sif:
            return [self.sif]
        return list({blob.digest: blob for blob in (self.config, *self.layers)}.values())

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs)


@dataclass(frozen=True)
class Index:
    """A list of images, usually one for each architecture."""

    digest: str
    entries: list[Descriptor]


def fetch(client: Client, version: str) -> Image | Index:
    """Downloads the manifest that a tag or a digest names."""
    reference, response = client.reference.at(version), with_retries(lambda: _get(client, version))
    if response.status_code == 404:
        name = reference.name.removeprefix(f"{reference.host}/")
        raise Error(f"{reference.host} has no {name}.", fix="check the name and the tag.")
    digest = digest_of(response.content)
    with reporting_malformed(client):
        fields = json.loads(response.content)
        if fields["schemaVersion"] == 1:
            fix = "pull it with Docker and push it again, which converts it."
            raise Error(f"{reference} is in Docker's first, obsolete format.", fix=fix)
        if reference.is_pinned and digest != version:
            raise Error(
                f"{reference.host} gave another manifest than the one asked for.",
                evidence=f"Asked for {version}\nGot       {digest}",
                fix="try again. If it happens again, tell those who run the registry.",
            )
        if "manifests" in fields:
            return Index(digest, [Descriptor.parse(entry) for entry in fields["manifests"]])
        config, *layers = map(Descriptor.parse, [fields["config"], *fields["layers"]])
        return Image(response.content, fields.get("mediaType", OCI_MANIFEST), config, layers)


def find(client: Client, arch: str | None) -> tuple[str, Image]:
    """Returns the digest that the client's address names, which may be an index's, and the image.

    With no `arch`, an index gives this machine's image, and a lone image is taken as it is.
    """
    root = fetch(client, client.reference.version)
    if isinstance(root, Image) and not arch:
        return root.digest, root
    return root.digest, _choose(client, root, arch or platform.machine())


def digest_now(client: Client) -> str | None:
    """Returns the digest that the client's tag names, or None if the tag is free. Tries once."""
    response = _get(client, client.reference.version)
    return digest_of(response.content) if response.ok else None


def config_of(client: Client, image: Image) -> dict[str, Any]:
    response = with_retries(lambda: client.request("GET", f"blobs/{image.config.digest}"))
    with reporting_malformed(client):
        return dict(response.json())


def _get(client: Client, version: str) -> requests.Response:
    headers = {"Accept": ", ".join(_ACCEPTED)}
    return client.request("GET", f"manifests/{version}", headers=headers, expect=(200, 404))


def _choose(client: Client, root: Image | Index, arch: str) -> Image:
    """Returns the image for this architecture, or raises an Error that lists the others."""
    others = set()
    for system, candidate in _candidates(client, root):
        if system.split("/")[:2] == ["linux", arch]:
            if isinstance(candidate, Image):
                return candidate
            chosen = fetch(client, candidate.digest)
            return chosen if isinstance(chosen, Image) else _choose(client, chosen, arch)
        others.add(system.removeprefix("linux/"))
    others -= {"", "unknown/unknown"}  # signatures and attestations
    raise Error(
        f"{client.reference.name} has no image for {arch}.",
        evidence=f"It has: {', '.join(sorted(others)) or 'none for a known architecture'}.",
        fix="choose another image, or name one of those with --arch.",
    )


def _candidates(client: Client, root: Image | Index) -> Iterator[tuple[str, Image | Descriptor]]:
    """Yields each image with its platform. x86_64 comes before a variant such as x86_64/v3."""
    if isinstance(root, Image):
        yield _platform_of_image(client, root), root
        return
    for entry in sorted(root.entries, key=lambda entry: (not entry.platform, entry.platform)):
        if entry.platform:
            yield entry.platform, entry
        else:  # Apptainer 1.4 gives a SIF an empty config, so an index of those may name none.
            yield from _candidates(client, fetch(client, entry.digest))


def _platform_of_image(client: Client, image: Image) -> str:
    """Reads the platform from a SIF's header, or from a Docker image's config."""
    if image.sif:
        with ranges.open_blob(client, image.sif, read_ahead=_SIF_HEADER_BYTES) as file:
            arch = sif.arch_of(file.read(_SIF_HEADER_BYTES))
        return f"linux/{arch}" if arch else ""
    config = config_of(client, image)
    with reporting_malformed(client):
        return _platform(config)


def _platform(fields: dict[str, str]) -> str:
    """Returns OCI's platform fields as one name, such as linux/x86_64, or "" if there are none."""
    if not (arch := fields.get("architecture")):
        return ""
    parts = (fields.get("os") or "linux", _ARCHES.get(arch, arch), fields.get("variant"))
    return "/".join(filter(None, parts))


@contextmanager
def reporting_malformed(client: Client) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        evidence = f"Its description of the image is malformed: {error!r:.200}"
        raise failures.not_a_registry(client.reference.host, evidence) from error
