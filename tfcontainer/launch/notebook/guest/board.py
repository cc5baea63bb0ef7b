"""Runs TensorBoard on a Unix socket. On any TCP port, the node's other users could open it.

It takes TensorBoard's arguments. The socket is in the notebook's private folder, and board_proxy
serves it under its name. The %tensorboard magic knows an instance by its port, so each gets a
number in place of one.
"""

from __future__ import annotations

import logging
import os
import random
import sys
import threading
from pathlib import Path
from typing import Any

from tensorboard import default, program
from tensorboard.plugins.base_plugin import FlagsError
from werkzeug.serving import make_server


def main(arguments: list[str]) -> None:
    sockets = Path(os.environ["TFCONTAINER_NOTEBOOK_SOCKETS"])

    class Server(program.TensorBoardServer):  # type: ignore[misc]
        def __init__(self, application: Any, flags: Any) -> None:
            self._flags = flags
            address = f"unix://{sockets}{flags.path_prefix}"
            self._server = make_server(address, 0, application, threaded=True)

        def serve_forever(self) -> None:
            self._server.serve_forever()

        def get_url(self) -> str:
            return f"http://localhost:{self._flags.port}{self._flags.path_prefix}/"

        def print_serving_message(self) -> None:
            path = self._flags.path_prefix
            print(f"TensorBoard is at {path}/ of JupyterLab's address.", file=sys.stderr)

    board = configured(Server, arguments)
    flags = board.flags
    name = os.environ.get("TFCONTAINER_NOTEBOOK_BOARD")
    if name:
        flags.path_prefix = f"/{name}"
        board.launch()  # main() would offer it to the magic
        threading.Event().wait()
    flags.port = _reserve_number(sockets, flags.port)
    flags.path_prefix = f"/tensorboard-{flags.port}"
    sys.exit(board.main())


def configured(server_class: type, arguments: list[str]) -> Any:
    """Returns a TensorBoard that listens only through this server."""
    os.umask(0o077)  # it leaves a file with its arguments in /tmp
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # or it logs each request
    board = program.TensorBoard(default.get_plugins(), server_class=server_class)
    try:
        board.configure(argv=["tensorboard", *arguments])
    except FlagsError as error:
        sys.exit(f"error: {error}")
    # Set afterwards, as the magic finds its instance by what `configure` was given.
    board.flags.load_fast = "false"  # that is a second server, on a TCP port and with no login
    return board


def _reserve_number(sockets: Path, wanted: int | None) -> int:
    """Returns a number that no instance of this notebook has had.

    Unless one is asked for it is random, as the magic may remember an earlier notebook's.
    """
    while True:
        number = wanted or random.randrange(10000, 65536)
        try:
            (sockets / f"{number}.taken").touch(exist_ok=False)
        except FileExistsError:
            wanted = None
        else:
            return number


if __name__ == "__main__":
    main(sys.argv[1:])
