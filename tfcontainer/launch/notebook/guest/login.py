"""Makes the notebook's token the only way in, whatever ~/.jupyter says, and checks that it is."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from pathlib import Path
from typing import Any

import jupyter_server
from board_proxy import fetch
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_unix_socket

_PRIVATE_PAGE = "/api/kernels"


def settings(token: str) -> dict[str, object]:
    """Returns Jupyter's options for the login."""
    options: dict[str, object] = {
        "ServerApp.login_handler_class": "jupyter_server.auth.login.LoginHandler",
        "ServerApp.authenticate_prometheus": True,
    }
    if jupyter_server.version_info[0] < 2:
        return {**options, "ServerApp.token": token, "ServerApp.password": ""}
    # A setting for a subclass outranks one for its base, and one under its parent outranks both.
    provider = "ServerApp.PasswordIdentityProvider"
    return {
        **options,
        "ServerApp.identity_provider_class": "jupyter_server.auth.PasswordIdentityProvider",
        f"{provider}.token": token,
        f"{provider}.hashed_password": "",
        f"{provider}.password_required": False,
    }


def secure(server: Any, token: str, socket: Path) -> None:
    """Exits unless the server asks for this token. Call it before the server starts.

    Settings and extensions can run any code, so the application itself is asked, through a private
    socket. That is done in a loop of its own, since Jupyter's would open the port.
    """
    server.web_app.settings["cookie_secret"] = os.urandom(32)  # a known one lets logins be forged
    loop = asyncio.new_event_loop()
    logging.disable(logging.WARNING)  # or the log would have each refusal
    try:
        fault = loop.run_until_complete(_fault(server.web_app, token, socket))
    finally:
        logging.disable(logging.NOTSET)
        loop.close()
    if fault:
        sys.exit(
            f"error: JupyterLab was not started, as it {fault}.\n"
            f"  Fix: in {server.config_dir}, remove the setting or extension that replaces the "
            "login. Or give --env JUPYTER_CONFIG_DIR=FOLDER, with an empty folder."
        )


async def _fault(application: Any, token: str, socket: Path) -> str | None:
    """Returns what is wrong with the application's login."""
    server = HTTPServer(application)
    server.add_socket(bind_unix_socket(str(socket)))

    async def opens(headers: dict[str, str]) -> bool:
        return bool((await fetch(socket, _PRIVATE_PAGE, headers=headers)).code == 200)

    try:
        if await opens({}) or await opens({"Authorization": "token wrong"}):
            return "would let anyone in without its token"
        if not await opens({"Authorization": f"token {token}"}):
            return "would not accept its own token"
        return None
    finally:
        server.stop()
        await server.close_all_connections()
