"""A requests session for registries, which decides which host gets which login."""

import logging
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from tfcontainer.host import http
from tfcontainer.registry.failures import host_of

_log = logging.getLogger(__name__)


class Session(http.Session):
    """Sends each Authorization header to the origin that asked for it, and never ~/.netrc's."""

    def __init__(self) -> None:
        super().__init__()
        self._authorizations: dict[object, str] = {}
        self.auth = self._add_authorization
        # Harbor takes a request with its cookie for a browser's, and demands a CSRF token.
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        self.mount("http://", _LoggingAdapter())
        self.mount("https://", _LoggingAdapter())

    def authorize(self, url: str, header: str) -> None:
        """Sends this Authorization header to the URL's origin from now on."""
        self._authorizations[http.origin(url)] = header

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if header := self._authorizations.get(http.origin(str(request.url))):
            request.headers["Authorization"] = header
        return request

    def rebuild_auth(self, request: requests.PreparedRequest, response: requests.Response) -> None:
        """Swaps the Authorization header for the new host's, at a redirect to another host."""
        if self.should_strip_auth(response.url, str(request.url)):
            request.headers.pop("Authorization", None)
            self._add_authorization(request)


class _LoggingAdapter(HTTPAdapter):
    """Logs each request without its secrets."""

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, **options: Any
    ) -> requests.Response:
        url = urlsplit(str(request.url))
        # A signed link's secret is in its query or its path. The registry's own paths hold none.
        path = url.path if url.path.startswith("/v2/") else "/..."
        line = f"{request.method} {url.scheme}://{host_of(str(request.url))}{path}"
        if part := request.headers.get("Range") or request.headers.get("Content-Range"):
            line += f" ({part!s})"
        try:
            response = super().send(request, **options)
        except requests.RequestException as error:
            _log.debug("%s: %s", line, type(error).__name__)
            raise
        _log.debug("%s: %d", line, response.status_code)
        return response
