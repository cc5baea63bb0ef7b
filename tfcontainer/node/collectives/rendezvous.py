"""Lets a job's workers tell each other things before TensorFlow has connected them.

They meet at the first worker's address in TF_CONFIG, which TensorFlow's server takes over later.
A worker that does not meet goes straight to TensorFlow, and its gRPC tells the others so.
"""

from __future__ import annotations

import contextlib
import json
import socket
import time
from typing import Any, Iterator, NamedTuple

from tfcontainer.node.collectives.cluster import Cluster, host_and_port

_LONGEST_MESSAGE = 1 << 24
_GREETING_SECONDS = 5
_GRPC_PREFACE = b"PRI * HTTP/2.0"


class RendezvousError(Exception):
    """A worker never came, or has left."""


class Workers(NamedTuple):
    """The job's workers, and which of them this process is."""

    addresses: list[str]
    """Each as HOST:PORT, with the chief's first."""
    rank: int

    @classmethod
    def from_environment(cls) -> Workers | None:
        """Reads TF_CONFIG. Returns None unless it makes this process one of several workers."""
        cluster = Cluster.from_environment()
        if not cluster or cluster.rank is None or len(cluster.workers) < 2:
            return None
        return cls(cluster.workers, cluster.rank)

    @property
    def are_on_several_nodes(self) -> bool:
        return len(self._hosts) > 1

    @property
    def share_a_node(self) -> bool:
        return len(self._hosts) < len(self.addresses)

    @property
    def _hosts(self) -> set[str]:
        return {host_and_port(address)[0] for address in self.addresses}


class _Peer:
    """A connection that carries one JSON value a line."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._lines = connection.makefile("rb")

    def send(self, value: object) -> None:
        self.connection.sendall(json.dumps(value).encode() + b"\n")

    def receive(self, seconds: float) -> Any:
        self.connection.settimeout(seconds)
        if self._lines.peek(1)[:1] == b"\0":  # a frame from gRPC's server, with no end of line
            raise RendezvousError("the first worker has gone on to TensorFlow")
        line = self._lines.readline(_LONGEST_MESSAGE)
        if line.startswith(_GRPC_PREFACE):
            raise RendezvousError("a worker has gone on to TensorFlow")
        if not line:
            raise ConnectionError("a worker has left")
        return json.loads(line)

    def close(self) -> None:
        self._lines.close()
        self.connection.close()


class Rendezvous:
    """The workers' connections. Its methods raise RendezvousError unless all come in time."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._peers: dict[int, _Peer] = {}
        """By rank. The first worker has all the others, and they have only the first."""
        self._opened: list[_Peer] = []

    def connect(self, *, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with _as_rendezvous_error():
            if self._workers.rank == 0:
                self._accept_others(deadline)
            else:
                self._connect_to_first(deadline)

    def exchange(self, value: object, *, seconds: float) -> list[Any]:
        """Waits for every worker's value, and returns them all, in the order of their ranks."""
        with _as_rendezvous_error():
            if self._workers.rank != 0:
                self._peers[0].send(value)
                return list(self._peers[0].receive(seconds))
            values = [value, *(self._peers[rank].receive(seconds) for rank in sorted(self._peers))]
            for peer in self._peers.values():
                peer.send(values)
            return values

    def close(self) -> None:
        for peer in self._opened:
            peer.close()

    def _accept_others(self, deadline: float) -> None:
        addresses = self._workers.addresses
        expected = range(1, len(addresses))
        with _listener(host_and_port(addresses[0])[1]) as listener:
            while len(self._peers) < len(expected):
                listener.settimeout(max(deadline - time.monotonic(), 0.001))
                try:
                    peer = _Peer(listener.accept()[0])
                except socket.timeout:
                    missing = next(rank for rank in expected if rank not in self._peers)
                    raise RendezvousError(f"{addresses[missing]} did not come in time") from None
                self._opened.append(peer)
                # Anything else that connects, such as a site's port scanner, is passed over.
                with contextlib.suppress(OSError, ValueError, TypeError):
                    its_addresses, rank = peer.receive(_GREETING_SECONDS)
                    if its_addresses == addresses and rank in expected:
                        self._peers[rank] = peer

    def _connect_to_first(self, deadline: float) -> None:
        first = self._workers.addresses[0]
        while not self._peers:
            try:
                connection = socket.create_connection(host_and_port(first), _GREETING_SECONDS)
                self._peers[0] = _Peer(connection)
            except OSError as error:
                if time.monotonic() > deadline:
                    raise RendezvousError(f"{first} did not answer in time: {error}") from None
                time.sleep(0.2)
        self._opened.append(self._peers[0])
        self._peers[0].send(self._workers)


def _listener(port: int) -> socket.socket:
    """Listens on every interface, as TensorFlow's server will."""
    try:
        listener = socket.socket(socket.AF_INET6)
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:  # the kernel has no IPv6
        listener = socket.socket()
    try:
        # Without this, TensorFlow could not take the port while our connections are open.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", port))
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return listener


@contextlib.contextmanager
def _as_rendezvous_error() -> Iterator[None]:
    """Turns a broken connection or a garbled message into RendezvousError."""
    try:
        yield
    except (OSError, ValueError, TypeError) as error:
        raise RendezvousError(str(error)) from error
