"""Ports for servers that cannot choose their own."""

import socket
from contextlib import contextmanager


@contextmanager
def reserved():
    """Yields a loopback address that the system gives to nobody else meanwhile.

    A server that sets SO_REUSEADDR, as Python's and Go's do, can listen there all the same.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()
