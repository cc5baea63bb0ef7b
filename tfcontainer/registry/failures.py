"""Makes the Error for each way in which a request fails: a TemporaryError if a retry may help."""

import re
import ssl
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import requests
import urllib3

from tfcontainer.diagnosis.findings import printable, without_secrets
from tfcontainer.host import http, trust
from tfcontainer.host.errors import Error
from tfcontainer.registry.credentials import Login
from tfcontainer.registry.reference import Reference
from tfcontainer.registry.retry import FEW_TRIES, TRIES, TemporaryError
from tfcontainer.runtime import apptainer

# Harbor and Quay answer a full quota with 403, as they do a wrong login. Harbor says "upper limit".
FULL = re.compile(r"quota|upper limit|no space left|insufficient storage", re.IGNORECASE)
_PERMANENT_SERVER_ERRORS = (501, 505, 511)
_CHECK_NETWORK = "check the network and the registry, then try again."


def denied(reference: Reference, login: Login | None, evidence: str = "") -> Error:
    """Returns the Error for a 401 or 403. Registries say the same of an unknown repository."""
    problem = f"refuses {login}" if login else "needs a login"
    fix = "set APPTAINER_DOCKER_USERNAME and APPTAINER_DOCKER_PASSWORD, or use 'docker login'"
    if runtime := apptainer.command():
        fix += f", or: {runtime} registry login --username NAME oras://{reference.host}"
    return Error(
        f"{reference.host} {problem} for {reference.repository}, or has no such repository.",
        evidence=evidence,
        fix=fix,
    )


def rate_limited(host: str, login: Login | None, evidence: str, retry_after: float = 0) -> Error:
    fix = "try again later."
    if not login:
        fix = "log in, since anonymous users at your site share one limit; or try again later."
    summary = f"{host}'s rate limit is reached."
    return TemporaryError(summary, evidence=evidence, fix=fix, retry_after=retry_after)


def outage(host: str, evidence: str, retry_after: float = 0) -> Error:
    fix = "try again later, or ask those who run it. The fault is not on your side."
    summary = f"{host} is out of service."
    return TemporaryError(summary, evidence=evidence, fix=fix, retry_after=retry_after)


def connection_lost(host: str, evidence: str) -> Error:
    summary = f"the connection to {host} broke off."
    return TemporaryError(summary, evidence=evidence, fix=_CHECK_NETWORK)


def unreachable(host: str, evidence: str, *, tries: int = FEW_TRIES) -> Error:
    fix = "check the address, the network and https_proxy. Compute nodes often have no internet."
    return TemporaryError(f"cannot reach {host}.", evidence=evidence, fix=fix, tries=tries)


def registry_full(host: str, evidence: str) -> Error:
    fix = "delete old images there, or ask those who run it for more room."
    return Error(f"{host} has no room for the image.", evidence=evidence, fix=fix)


def not_a_registry(host: str, evidence: str) -> Error:
    summary = f"{host} does not answer as a registry does."
    return Error(summary, evidence=evidence, fix="check the address.")


def of_response(response: requests.Response, reference: Reference, login: Login | None) -> Error:
    """Returns the Error for an unwanted status from the registry, or its token or blob server."""
    status, host, evidence = response.status_code, host_of(response.url), describe(response)
    if status == 429:
        return rate_limited(host, login, evidence, _retry_after(response))
    if response.request.method not in ("GET", "HEAD") and FULL.search(evidence):
        return registry_full(host, evidence)
    if status == 408 or (status >= 500 and status not in _PERMANENT_SERVER_ERRORS):
        return outage(host, evidence, _retry_after(response))
    if status == 407:
        return _proxy_failure(host, evidence, FEW_TRIES)
    if _is_from_signed_link(response):
        return TemporaryError(  # Signed links expire, and the next try gets a new one.
            f"{host} refuses the link that {reference.host} gave for the image's data.",
            evidence=evidence,
            fix=f"ask whether your site's firewall or proxy lets {host} through.",
            tries=FEW_TRIES,
        )
    if status in (401, 403):
        return denied(reference, login, evidence)
    if status == 413:
        fix = "ask those who run it to raise its limit on uploads, or its proxy's."
        return Error(f"{host} takes no file of this size.", evidence=evidence, fix=fix)
    if status == 400 and re.search("HTTP request (was sent )?to (an )?HTTPS", response.text):
        return Error(f"{host} uses TLS.", evidence=evidence, fix="leave --plain-http out.")
    if _registry_errors(response):
        fix = "see its reason above, or ask those who run it."
        return Error(f"{host} refuses {reference.name}.", evidence=evidence, fix=fix)
    return not_a_registry(host, evidence)


def of_exception(error: Exception, url: str, *, timeout: float, has_answered: bool) -> Error:
    """Returns the Error for a request that got no answer, or only part of one.

    `has_answered` says whether the server answered an earlier request.
    """
    host = host_of(getattr(getattr(error, "request", None), "url", None) or url)
    causes = _causes(error)
    evidence = _excerpt(str(causes[-1]))
    tries = TRIES if has_answered else FEW_TRIES

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if http.is_untrusted(error):
        summary = f"cannot trust the TLS certificate of {host}."
        return Error(summary, evidence=evidence, fix=trust.FIX)
    if caused_by(requests.exceptions.ProxyError):
        return _proxy_failure(host, evidence, tries)
    if caused_by(urllib3.exceptions.ConnectTimeoutError):  # also a refusal, or an unknown name
        return unreachable(host, evidence, tries=tries)
    if caused_by(TimeoutError):
        summary = f"{host} has fallen silent: nothing moves for {timeout:g} s."
        return TemporaryError(summary, evidence=evidence, fix=_CHECK_NETWORK, tries=tries)
    if caused_by(ssl.SSLError) and not (caused_by(ssl.SSLEOFError) or has_answered):
        fix = "if it has no TLS, add --plain-http."
        return Error(f"cannot agree on TLS with {host}.", evidence=evidence, fix=fix)
    if isinstance(error, ValueError | requests.TooManyRedirects):  # such as a malformed redirect
        return not_a_registry(host, evidence)
    return connection_lost(host, evidence)


def host_of(url: str) -> str:
    """Returns the URL's host and port, without a login. The URL may be malformed."""
    return re.split("[/?#]", url.split("://", 1)[-1])[0].rpartition("@")[2]


def describe(response: requests.Response) -> str:
    """Returns the status and the server's reason. A whole body could hold a link's signature."""
    reasons = _registry_errors(response) or re.findall("<Message>(.*?)</Message>", response.text)
    return _excerpt(": ".join([f"HTTP {response.status_code} {response.reason}", *reasons]))


def _is_from_signed_link(response: requests.Response) -> bool:
    """Returns whether a request for a blob was redirected to a link with a signature."""
    if not response.history:
        return False
    return "/blobs/" in response.history[0].url and bool(urlsplit(response.url).query)


def _registry_errors(response: requests.Response) -> list[str]:
    """Returns the messages in the body, if it has the form of a registry's errors."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        return [str(error.get("message") or error["code"]) for error in response.json()["errors"]]
    return []


def _retry_after(response: requests.Response) -> float:
    """Returns the seconds that a server asks us to wait, or 0."""
    with suppress(KeyError, ValueError, urllib3.exceptions.InvalidHeader):
        parser = urllib3.Retry(retry_after_max=sys.maxsize)
        return parser.parse_retry_after(response.headers["Retry-After"])
    # Docker Hub's limit on pulls gives only the length of its window.
    window = re.match(r"0;w=(\d{1,9})", response.headers.get("RateLimit-Remaining", ""))
    return int(window[1]) if window else 0


def _proxy_failure(host: str, evidence: str, tries: int) -> Error:
    fix = "check https_proxy and http_proxy, with their logins; or add the host to no_proxy."
    summary = f"cannot reach {host} through the proxy."
    return TemporaryError(summary, evidence=evidence, fix=fix, tries=tries)


def _causes(error: BaseException) -> list[BaseException]:
    """Returns the error and its causes, the root cause last."""
    inner = error.__cause__ or error.__context__
    return [error, *_causes(inner)] if inner else [error]


def _excerpt(text: str) -> str:
    return without_secrets(printable(text[:500]))
