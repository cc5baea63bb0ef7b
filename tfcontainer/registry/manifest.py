"""Asks a registry what an address names. Apptainer does not say: not its digest, nor its size."""

import hashlib
import re
import ssl
from dataclasses import dataclass
from typing import Any

import requests
from requests.auth import HTTPBasicAuth

from tfcontainer import apptainer
from tfcontainer.errors import Error
from tfcontainer.registry import credentials
from tfcontainer.registry.reference import DOCKER_HUB, Reference

_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Manifest:
    digest: str
    size: int
    """Of its layers. 0 for a list of images."""
    sif: str | None
    """The digest of the SIF, if it is one."""


def fetch(reference: Reference, *, plain_http: bool) -> Manifest:
    response = _get(reference, f"{reference.repository}/manifests/{reference.version}", plain_http)
    if response.status_code == 404:
        name = reference.name.removeprefix(f"{reference.host}/")
        raise Error(f"{reference.host} has no {name}.", fix="check the name and the tag.")
    try:
        response.raise_for_status()
        layers: list[dict[str, Any]] = response.json().get("layers", [])
        sif = next((layer["digest"] for layer in layers if ".sif" in layer["mediaType"]), None)
        size = sum(layer["size"] for layer in layers)
    except (requests.RequestException, AttributeError, KeyError, TypeError) as error:
        summary = f"{reference.host} does not answer as a registry does."
        raise Error(summary, evidence=str(error), fix="check the address.") from error
    return Manifest(f"sha256:{hashlib.sha256(response.content).hexdigest()}", size, sif)


def require_access(reference: Reference, *, plain_http: bool) -> None:
    """Before gigabytes are read."""
    _get(reference, "", plain_http)


def denied(reference: Reference, evidence: str = "") -> Error:
    login = credentials.find(reference.host)
    problem = f"refuses the login of {login.username}" if login else "needs a login"
    fix = "set APPTAINER_DOCKER_USERNAME and APPTAINER_DOCKER_PASSWORD, or use 'docker login'"
    if runtime := apptainer.command():
        fix += f", or: {runtime} registry login --username NAME oras://{reference.host}"
    return Error(
        f"{reference.host} {problem} for {reference.repository}, or has no such repository.",
        evidence=evidence,
        fix=fix,
    )


def _get(reference: Reference, path: str, plain_http: bool) -> requests.Response:
    host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
    url = f"{'http' if plain_http else 'https'}://{host}/v2/{path}"
    login, headers = credentials.find(reference.host), {"Accept": ", ".join(_TYPES)}
    basic = HTTPBasicAuth(login.username.encode(), login.password.encode()) if login else None
    try:
        response = requests.get(url, headers=headers, **_options())
        challenge = response.headers.get("WWW-Authenticate", "")
        if response.status_code == 401 and challenge.lower().startswith("bearer"):
            fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
            answer = requests.get(fields.pop("realm", url), fields, auth=basic, **_options())
            token = answer.ok and (answer.json().get("token") or answer.json().get("access_token"))
            headers["Authorization"] = f"Bearer {token}"
            response = requests.get(url, headers=headers, **_options())
        elif response.status_code == 401 and basic:
            response = requests.get(url, headers=headers, auth=basic, **_options())
    except requests.RequestException as error:
        fix = "check the address, the network and https_proxy."
        if isinstance(error, requests.exceptions.SSLError):
            fix = "if it has no TLS, add --plain-http. If it has a site's own, set SSL_CERT_FILE."
        raise Error(f"cannot reach {reference.host}.", evidence=_reason(error), fix=fix) from error
    if response.status_code in (401, 403):
        raise denied(reference)
    return response


def _options() -> dict[str, Any]:
    """The certificates that Apptainer will trust too, not those bundled with requests."""
    system = ssl.get_default_verify_paths()
    return {"timeout": _TIMEOUT_SECONDS, "verify": system.cafile or system.capath or True}


def _reason(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error)
