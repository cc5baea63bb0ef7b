"""Sends requests to one repository of a registry, and logs in whenever the registry asks."""

import base64
import logging
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import parse_list_header

from tfcontainer.host import http
from tfcontainer.host.errors import Error
from tfcontainer.registry import credentials, failures
from tfcontainer.registry.credentials import Login
from tfcontainer.registry.reference import DOCKER_HUB, Reference

_log = logging.getLogger(__name__)

STALL_SECONDS = 60.0
UPLOAD_STALL_SECONDS = 300.0
"""A registry says nothing while it hashes and stores gigabytes."""
BLOCK_BYTES = 1 << 18
_CONNECT_SECONDS = 20.0


class Client:
    """A connection to one repository. It never retries: wrap calls in `retry.with_retries`."""

    def __init__(
        self,
        reference: Reference,
        *,
        plain_http: bool,
        push: bool = False,
        find_login: Callable[[str], Login | None] = credentials.find,
    ) -> None:
        self.reference = reference
        self.downloaded_bytes = 0
        """Of blobs."""
        host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        self._url = f"{'http' if plain_http else 'https'}://{host}/v2/{reference.repository}/"
        self._scope = f"repository:{reference.repository}:{'pull,push' if push else 'pull'}"
        self._plain_http = plain_http
        self._find_login = find_login
        self._login: Login | None = None
        self._has_answered = False
        self._session = _Session()

    def close(self) -> None:
        self._session.close()

    def request(
        self, method: str, path: str, *, expect: Container[int] = (200,), **options: Any
    ) -> requests.Response:
        """Sends a request, and raises an Error that names the cause of any status but `expect`.

        `path` is within the repository, or a whole URL. The body is sent again after a login.
        """
        url = urljoin(self._url, path)
        response = self._send(method, url, **options)
        if response.status_code == 401 and self._log_in(response):  # also when a token has expired
            response = self._send(method, url, **options)
        if response.status_code not in expect:
            raise self.failure(response)
        return response

    def failure(self, response: requests.Response) -> Error:
        """Returns the Error for an unwanted response, which it closes."""
        with response, self._reporting_failures(response.url, STALL_SECONDS):
            return failures.of_response(response, self.reference, self._login)

    def blocks(self, response: requests.Response) -> Iterator[bytes]:
        """Yields the body of a streamed response, exactly as it was sent."""
        with self._reporting_failures(response.url, STALL_SECONDS):
            for block in response.raw.stream(BLOCK_BYTES, decode_content=False):
                self.downloaded_bytes += len(block)
                yield block

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        timeout = (_CONNECT_SECONDS, STALL_SECONDS)
        if method in ("PATCH", "PUT"):  # urllib3 applies the first figure to sending, too
            timeout = (UPLOAD_STALL_SECONDS, UPLOAD_STALL_SECONDS)
        with self._reporting_failures(url, timeout[1]):
            response = self._session.request(method, url, timeout=timeout, **options)
        self._has_answered = True
        return response

    @contextmanager
    def _reporting_failures(self, url: str, timeout: float) -> Iterator[None]:
        """Turns the exceptions of requests and urllib3 into an Error that names the cause."""
        try:
            yield
        except (*http.FAILURES, ValueError) as error:
            raise failures.of_exception(
                error, url, timeout=timeout, has_answered=self._has_answered
            ) from error

    def _log_in(self, refusal: requests.Response) -> bool:
        """Answers the challenge in a 401. Returns False if there is no login to answer it with."""
        login = None
        if http.origin(refusal.url) == http.origin(self._url):  # never for a redirect's target
            # Looked up each time, since a credential helper's answer is short-lived too.
            login = self._login = self._find_login(self.reference.host)
        challenge = bearer_challenge(refusal.headers.get("WWW-Authenticate", ""))
        if "realm" in challenge:
            refusal.close()
            self._session.authorize(refusal.url, f"Bearer {self._fetch_token(challenge, login)}")
            return True
        if login and login.password:
            refusal.close()
            self._session.authorize(refusal.url, _basic_auth_header(login))
            return True
        return False

    def _fetch_token(self, challenge: dict[str, str], login: Login | None) -> str:
        """Returns a bearer token from the token service that the challenge names."""
        realm = challenge["realm"]
        if login and not (self._plain_http or realm.lower().startswith("https://")):
            raise Error(
                f"{self.reference.host} asks for your login at an address with no TLS.",
                evidence=realm,
                fix="ask those who run it to give its token service an https address.",
            )
        # Ours comes first: some services read only one scope.
        scopes = list(dict.fromkeys([self._scope, *challenge.get("scope", "").split()]))
        service = challenge.get("service")
        if login and login.identity_token:
            form = {
                "grant_type": "refresh_token",
                "refresh_token": login.identity_token,
                "client_id": "tfcontainer",
                "service": service,
                "scope": " ".join(scopes),
            }
            response = self._send("POST", realm, data=form, auth=_auth_with(None))
            if response.status_code == 400:  # OAuth's status for a token that has expired
                raise failures.denied(self.reference, login, failures.describe(response))
        else:
            query = {"service": service, "scope": scopes}
            response = self._send("GET", realm, params=query, auth=_auth_with(login))
        if not response.ok:
            raise self.failure(response)
        with suppress(ValueError, AttributeError, TypeError):
            token = response.json().get("token") or response.json().get("access_token")
            if re.fullmatch("[!-~]+", token):
                return str(token)
        raise failures.not_a_registry(failures.host_of(realm), "Its token service gave no token.")


class _Session(http.Session):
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
        line = f"{request.method} {url.scheme}://{failures.host_of(str(request.url))}{path}"
        if part := request.headers.get("Range") or request.headers.get("Content-Range"):
            line += f" ({part!s})"
        try:
            response = super().send(request, **options)
        except requests.RequestException as error:
            _log.debug("%s: %s", line, type(error).__name__)
            raise
        _log.debug("%s: %d", line, response.status_code)
        return response


def bearer_challenge(header: str) -> dict[str, str]:
    """Returns the fields of the Bearer challenge in a WWW-Authenticate header, if it has one."""
    challenges: dict[str, dict[str, str]] = {}
    scheme = ""
    for item in parse_list_header(header):
        if field := re.fullmatch(r'(?:(\w+) +)?(\w+) *= *"?(.*?)"?', item):
            scheme = (field[1] or scheme).lower()
            challenges.setdefault(scheme, {})[field[2].lower()] = field[3]
    return challenges.get("bearer", {})


def _basic_auth_header(login: Login) -> str:
    secret = f"{login.username}:{login.password}".encode(errors="surrogateescape")
    return f"Basic {base64.b64encode(secret).decode()}"


def _auth_with(
    login: Login | None,
) -> Callable[[requests.PreparedRequest], requests.PreparedRequest]:
    """Returns an `auth` for requests that sends this login, or none, in place of the token."""

    def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if login:
            request.headers["Authorization"] = _basic_auth_header(login)
        return request

    return authorize
