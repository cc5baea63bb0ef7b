"""Serves TensorBoard behind Jupyter's login, since it has none of its own.

The notebook's own is at /tensorboard/, and each that the user starts at /tensorboard-NUMBER/.
"""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator
from urllib.parse import urlencode

from jupyter_server.base.handlers import JupyterHandler
from tornado import web
from tornado.netutil import Resolver
from tornado.simple_httpclient import SimpleAsyncHTTPClient

_OWN = "tensorboard"
_PROGRAM = Path(__file__).with_name("bin") / "tensorboard"
_REQUEST_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "X-TensorBoard-Feature-Flags")
_RESPONSE_HEADERS = (
    "Cache-Control", "Content-Disposition", "Content-Encoding", "Content-Security-Policy",
    "Content-Type", "Location",
)  # fmt: skip
_TIMEOUT_SECONDS = 600
_LARGEST_RESPONSE = 1 << 31


async def fetch(socket_path: Path, uri: str, **request: Any) -> Any:
    """Returns the response of the server that listens on a Unix socket."""
    client = SimpleAsyncHTTPClient(
        force_instance=True,
        resolver=_ToSocket(path=socket_path),
        max_buffer_size=_LARGEST_RESPONSE,
    )
    try:
        return await client.fetch(
            f"http://localhost{uri}",
            raise_error=False,
            follow_redirects=False,
            decompress_response=False,
            request_timeout=_TIMEOUT_SECONDS,
            **request,
        )
    finally:
        client.close()


class _Boards:
    """Finds each TensorBoard's socket by its name.

    The notebook's own starts at the first request, as most notebooks never need it.
    """

    def __init__(self, logdir: str, sockets: Path) -> None:
        self._logdir, self._sockets = logdir, sockets
        self._process: subprocess.Popen[bytes] | None = None

    async def find(self, name: str) -> Path:
        path = self._sockets / name
        if name == _OWN:
            await self._start(path)
        elif not _listens(path):
            raise web.HTTPError(404, "This TensorBoard has ended. Run its cell again.")
        return path

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    async def _start(self, path: Path) -> None:
        if not self._process or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [str(_PROGRAM), f"--logdir={self._logdir}"],
                stdin=subprocess.DEVNULL,
                env={**os.environ, "TFCONTAINER_NOTEBOOK_BOARD": _OWN},
            )
        process = self._process
        while not _listens(path):
            if process.poll() is not None:
                raise web.HTTPError(503, "TensorBoard did not start. The job's log says why.")
            await asyncio.sleep(0.2)


def _listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


class _ToSocket(Resolver):
    """Leads every address to one Unix socket."""

    def initialize(self, path: Path) -> None:
        self._path = path

    async def resolve(self, *address: object, **options: object) -> list[tuple[int, str]]:
        return [(socket.AF_UNIX, str(self._path))]


class _Handler(JupyterHandler):  # type: ignore[misc]
    def initialize(self, boards: _Boards) -> None:
        self._boards = boards

    def check_xsrf_cookie(self) -> None:
        """TensorBoard's pages know nothing of Jupyter's XSRF cookie, so `get` checks the origin."""

    @web.authenticated
    async def get(self, name: str) -> None:
        request, prefix = self.request, f"/{name}"
        if not self.check_origin():
            raise web.HTTPError(403)
        if "token" in request.query_arguments or request.path == prefix:
            # The login is in a cookie by now, and TensorBoard would keep the token in its links.
            rest = {key: v for key, v in request.query_arguments.items() if key != "token"}
            path = f"{prefix}/" if request.path == prefix else request.path
            self.redirect(f"{path}?{urlencode(rest, doseq=True)}" if rest else path)
            return
        response = await fetch(
            await self._boards.find(name),
            request.uri,
            method=request.method,
            body=request.body if request.method == "POST" else None,
            headers={n: request.headers[n] for n in _REQUEST_HEADERS if n in request.headers},
        )
        self.set_status(response.code, response.reason)
        for header in _RESPONSE_HEADERS:
            if header in response.headers:
                self.set_header(header, response.headers[header])
        self.finish(response.body or None)

    post = get


@contextmanager
def serving(application: Any, logdir: str, sockets: Path) -> Iterator[None]:
    """Adds the routes to Jupyter, and has its kernels and terminals start TensorBoard our way.

    `sockets` is a folder that others cannot enter.
    """
    os.environ.update(
        PATH=f"{_PROGRAM.parent}:{os.environ['PATH']}",
        TENSORBOARD_BINARY=str(_PROGRAM),
        TENSORBOARD_PROXY_URL=f"/{_OWN}-%PORT%/",
        TFCONTAINER_NOTEBOOK_PYTHON=sys.executable,
        TFCONTAINER_NOTEBOOK_SOCKETS=str(sockets),
    )
    boards = _Boards(logdir, sockets)
    route = rf"/({_OWN}(?:-[0-9]{{1,5}})?)(?:/.*)?"
    application.add_handlers(".*$", [(route, _Handler, {"boards": boards})])
    try:
        yield
    finally:
        boards.stop()
