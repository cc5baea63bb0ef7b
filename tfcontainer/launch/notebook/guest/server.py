"""Runs JupyterLab in the image, with a token that only its user learns. For Python 3.7."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

_LONGEST_FOLDER = 30  # a socket's whole path may have only 107 bytes


class _Censored:
    """A stream that leaves out the token, which some versions of Jupyter log with a request."""

    def __init__(self, stream: TextIO, token: str) -> None:
        self._stream, self._token = stream, token

    def write(self, text: str) -> int:
        return self._stream.write(text.replace(self._token, "[token]"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--connection-folder", "--data", "--logdir", "--shell", "--port"):
        parser.add_argument(name, required=True)
    options = parser.parse_args()
    token = secrets.token_hex(24)
    sys.stdout, sys.stderr = _Censored(sys.stdout, token), _Censored(sys.stderr, token)

    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
    with tempfile.TemporaryDirectory(prefix="tfc", dir=None if is_short else "/tmp") as private:
        # The host's kernels and extensions are for its own Python, and one may be named python3.
        for name in ("JUPYTER_PATH", "JUPYTER_TOKEN", "JUPYTER_TOKEN_FILE", "JUPYTER_PORT"):
            os.environ.pop(name, None)
        os.environ.update(
            JUPYTER_DATA_DIR=options.data, JUPYTER_RUNTIME_DIR=private, SHELL=options.shell
        )
        if sys.prefix != sys.base_prefix:  # a terminal's `python` is then the kernels' too
            os.environ["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
        try:
            _serve(options, token, Path(private))
        finally:
            _remove(Path(options.connection_folder))


def _serve(options: argparse.Namespace, token: str, private: Path) -> None:
    import board_proxy
    import login  # type: ignore[import-not-found]  # beside this file
    from jupyterlab.labapp import LabApp
    from tornado.ioloop import IOLoop

    _put_arguments_first()
    # These outrank the user's ~/.jupyter, which may turn the login off. They stay in this process.
    settings = {
        **login.settings(token),
        "ServerApp.ip": "0.0.0.0",  # the tunnel comes from the login node
        "ServerApp.port": int(options.port) or _free_port(),
        "ServerApp.base_url": "/",
        "ServerApp.root_dir": os.getcwd(),
        "ServerApp.open_browser": False,
        "ServerApp.allow_root": True,
        "ServerApp.terminado_settings": {"shell_command": [options.shell]},
        # Any user of the node could subscribe to a kernel's output over TCP.
        "KernelManager.transport": "ipc",
    }
    if int(options.port):
        settings["ServerApp.port_retries"] = 0
    server = LabApp.initialize_server(argv=[f"--{k}={v}" for k, v in settings.items()])
    server.open_browser = False  # an extension may ask for one, with the token as its argument
    login.secure(server, token, private / "login")
    with board_proxy.serving(server.web_app, options.logdir, private):
        IOLoop.current().add_callback(_announce, server, token, Path(options.connection_folder))
        server.start()


def _put_arguments_first() -> None:
    """Has Jupyter apply its arguments again, once old settings like NotebookApp.token are read.

    Those would outrank them. Jupyter Server 1 has no way to choose a subclass.
    """
    from jupyter_server.serverapp import ServerApp

    original = ServerApp.init_configurables

    def init_configurables(server: Any) -> None:
        server.update_config(server.cli_config)
        original(server)

    ServerApp.init_configurables = init_configurables


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _announce(server: Any, token: str, folder: Path) -> None:
    scheme = "https" if server.certfile else "http"
    write_address(folder, scheme, socket.gethostname(), server.port, token)


def write_address(folder: Path, scheme: str, host: str, port: int, token: str) -> None:
    address = {"scheme": scheme, "host": host, "port": port, "token": token}
    try:
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:  # of mode 600
            json.dump(address, file)
        os.replace(file.name, folder / "address.json")
    except OSError as error:  # nobody could ever log in, so the job must not go on holding its GPU
        sys.exit(f"error: cannot pass on the notebook's address: {error}")


def _remove(folder: Path) -> None:
    with suppress(OSError):
        for name in ("address.json", "job.json"):
            with suppress(FileNotFoundError):
                (folder / name).unlink()
        folder.rmdir()


if __name__ == "__main__":
    main()
