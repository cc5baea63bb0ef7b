"""Fetches from package servers, with their logins, and with retries."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO
from urllib.parse import unquote, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from tfcontainer.host import parallel, trust
from tfcontainer.host.errors import Error
from tfcontainer.host.http import FAILURES, Session, is_untrusted, origin
from tfcontainer.packages import addresses

_log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = (20, 180)  # a mirror may fetch a whole file itself before it answers
_RETRY = urllib3.Retry(
    total=4, backoff_factor=0.2, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False
)
_DOWNLOAD_TRIES = 8
_CHUNK = 1 << 20


class NotFound(Error):
    """The server answers, and does not have the file."""


class Client:
    def __init__(
        self,
        variables: Mapping[str, str],
        *,
        logins: Sequence[str] = (),
        trusted_hosts: Sequence[str] = (),
    ) -> None:
        """`variables` are from `settings`. A login in one of `logins` serves its whole host."""
        self._logins = {origin(url): login for url in logins if (login := _login(url))}
        self._session = Session(variables, trusted_hosts)
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=32, max_retries=_RETRY))

    def close(self) -> None:
        self._session.close()

    def with_login(self, url: str) -> str:
        """Returns the URL with the login that this client would send, for another to fetch."""
        login = self._logins.get(origin(url))
        if not login or _login(url):
            return url
        return addresses.with_login(url, *login)

    def page(self, url: str, accept: str) -> requests.Response:
        """Returns an index's page, in the format that `accept` asks for."""
        with _reporting_failures(url):
            return self._get(url, {"Accept": accept}, stream=False)

    def download(self, url: str, file: IO[bytes]) -> None:
        """Writes the body into an empty file. If the connection is lost, it resumes from there."""
        with _reporting_failures(url):
            for attempt in range(1, _DOWNLOAD_TRIES + 1):
                headers = {"Accept-Encoding": "identity"}
                if file.tell():
                    headers["Range"] = f"bytes={file.tell()}-"
                with self._get(url, headers, stream=True) as response:
                    if response.status_code != 206:
                        file.truncate(file.seek(0))
                    try:
                        while chunk := response.raw.read(_CHUNK):
                            parallel.check_stopped()
                            file.write(chunk)
                        return
                    except urllib3.exceptions.HTTPError as error:
                        if attempt == _DOWNLOAD_TRIES:
                            raise
                        _log.debug("cut at byte %d (%s); trying again", file.tell(), error)

    def _get(self, url: str, headers: dict[str, str], *, stream: bool) -> requests.Response:
        login = _login(url) or self._logins.get(origin(url))
        response = self._session.get(
            url, headers=headers, auth=login, timeout=_TIMEOUT_SECONDS, stream=stream
        )
        _log.debug("GET %s: %d", addresses.shown(url), response.status_code)
        if not response.ok:
            response.close()
            raise _refusal(url, response)
        return response


def _login(url: str) -> tuple[str, str] | None:
    """Returns the URL's user and password. A token often stands alone, in the user's place."""
    parts = urlsplit(url)
    if parts.username is None:
        return None
    return unquote(parts.username), unquote(parts.password or "")


def _refusal(url: str, response: requests.Response) -> Error:
    summary = f"{addresses.shown(url)} answers {response.status_code} {response.reason}."
    if response.status_code in (404, 410):
        return NotFound(
            summary, fix="use a mirror that has it, or delete your lock to choose anew."
        )
    if response.status_code in (401, 403):
        return Error(summary, fix="give that server's login in its address, or in ~/.netrc.")
    return Error(summary, fix="run again later. What has been packed is kept.")


@contextmanager
def _reporting_failures(url: str) -> Iterator[None]:
    """Turns a failure of the network into an Error."""
    try:
        yield
    except FAILURES as error:
        fix = "check the network and https_proxy; run again. What has been packed is kept."
        if is_untrusted(error):
            fix = trust.FIX
        evidence = addresses.shown(str(error))
        raise Error(f"cannot fetch {addresses.shown(url)}.", evidence=evidence, fix=fix) from error
