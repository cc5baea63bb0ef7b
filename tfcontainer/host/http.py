"""The session through which every HTTP request goes, so that all follow one set of rules."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import requests
import urllib3
from requests.utils import DEFAULT_PORTS, should_bypass_proxies

from tfcontainer import __version__
from tfcontainer.host import trust

FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError)


class Session(requests.Session):
    """Chooses the proxy and the trusted authorities for each request, and for each redirect."""

    def __init__(
        self, variables: Mapping[str, str] | None = None, unverified_hosts: Sequence[str] = ()
    ) -> None:
        """`variables` add pip's or conda's SSL_CERT_FILE and proxies to the environment's."""
        super().__init__()
        variables = variables or {}
        self.headers["User-Agent"] = f"tfcontainer/{__version__}"
        self._bundle = trust.bundle(variables.get("SSL_CERT_FILE", ""))
        self._unverified_hosts = {host.rpartition("://")[2] for host in unverified_hosts}
        self._proxies = getproxies()
        for scheme in ("http", "https"):
            if proxy := variables.get(f"{scheme}_proxy"):
                self._proxies[scheme] = proxy

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = str(request.url)
        _, host, port = origin(url)
        options["proxies"] = {} if should_bypass_proxies(url, None) else self._proxies
        options["verify"] = self._bundle
        if self._unverified_hosts.intersection([host, f"{host}:{port}"]):
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
            options["verify"] = False
        return super().send(request, **options)

    def rebuild_proxies(self, request: requests.PreparedRequest, proxies: Any) -> dict[str, str]:
        """Leaves a redirect to `send`. requests would give the proxy's login to a no_proxy host."""
        return {}


def origin(url: str) -> tuple[str, str | None, int | None]:
    """Returns the URL's scheme, host and port."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS.get(parts.scheme)


def is_untrusted(error: Exception) -> bool:
    """Whether a request failed on the server's certificate."""
    return "CERTIFICATE_VERIFY_FAILED" in str(error)
