"""Runs TensorBoard with no Jupyter, on the loopback address and behind a token. For Python 3.7.

It takes PORT CONNECTION_FOLDER LOGDIR, and ends when its standard input does.
"""

from __future__ import annotations

import hmac
import os
import secrets
import sys
import threading
from pathlib import Path
from typing import Any, Callable
from urllib.parse import parse_qs

from server import write_address  # type: ignore[import-not-found]  # beside this file

Application = Callable[[Any, Any], Any]


def main(port: str, folder: str, logdir: str) -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        import board  # type: ignore[import-not-found]  # beside this file
        from tensorboard import program
        from werkzeug.serving import make_server
    except ImportError as error:
        sys.exit(f"error: this image cannot run TensorBoard: {error}.")
    token = secrets.token_hex(24)

    class Server(program.TensorBoardServer):  # type: ignore[misc]
        def __init__(self, application: Application, flags: Any) -> None:
            guarded = _behind(token, application)
            self._server = make_server("127.0.0.1", int(port), guarded, threaded=True)
            self._port = self._server.socket.getsockname()[1]

        def serve_forever(self) -> None:
            write_address(Path(folder), "http", "localhost", self._port, token)
            self._server.serve_forever()

        def get_url(self) -> str:
            return f"http://localhost:{self._port}/"

    board.configured(Server, [f"--logdir={logdir}"]).launch()
    threading.Event().wait()


def _end_with_input() -> None:
    os.read(0, 1)
    os._exit(0)


def _behind(token: str, application: Application) -> Application:
    """Lets in only requests with the token. The first has it in its address, and gets a cookie."""
    name = f"tensorboard-{secrets.token_hex(4)}"  # all of localhost's ports share their cookies

    def is_token(text: str) -> bool:
        return hmac.compare_digest(text.encode("utf-8", "replace"), token.encode())

    def guarded(request: Any, respond: Any) -> Any:
        cookies = [
            part.strip().partition("=") for part in request.get("HTTP_COOKIE", "").split(";")
        ]
        if any(map(is_token, parse_qs(request.get("QUERY_STRING", "")).get("token", []))):
            # TensorBoard would keep the token in its links.
            cookie = f"{name}={token}; Path=/; HttpOnly; SameSite=Lax"
            respond("302 Found", [("Location", "/"), ("Set-Cookie", cookie)])
            return [b""]
        if any(key == name and is_token(value) for key, _, value in cookies):
            return application(request, respond)
        respond("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open the whole address that 'tfcontainer tensorboard' printed, with its token.\n"]

    return guarded


if __name__ == "__main__":
    main(*sys.argv[1:])
