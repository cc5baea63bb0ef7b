"""The tests' own Docker engine, registries and file servers, on private sockets and loopback."""

import base64
import functools
import http.server
import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tests.support import ports
from tests.support.commands import need, until

USER, PASSWORD = "ada", "s3cret-pw"
_BCRYPT = "$2b$04$K2JlhqJojH/gLTORd9cJBOCwWS67k2c6j4LEnaKGLWkqOQQYwhY7m"


@contextmanager
def _daemon(command, folder, is_up):
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process,
    ):
        try:
            until(lambda: process.poll() is not None or is_up())
            assert process.poll() is None, (folder / "log").read_text()
            yield
        finally:
            process.terminate()


def _listens(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


@contextmanager
def docker_engine(folder):
    """Yields its DOCKER_HOST. It leaves the host's network and mounts alone."""
    need("dockerd", install="docker.io")
    if os.getuid():
        pytest.skip("dockerd needs root")
    folder.mkdir()
    (folder / "daemon.json").write_text("{}")
    private = 'mkdir -p /etc/docker && mount -t tmpfs none /etc/docker && exec "$@"'  # for its key
    command = ["unshare", "--mount", "sh", "-c", private, "sh", "dockerd"]
    command += [f"--host=unix://{folder}/socket", "--bridge=none"]
    command += [f"--{n}={folder}/{n[:4]}" for n in ("data-root", "exec-root", "pidfile")]
    command += [f"--{n}=false" for n in ("iptables", "ip6tables", "ip-forward", "ip-masq")]
    command.append(f"--config-file={folder}/daemon.json")
    with _daemon(command, folder, lambda: _listens(socket.AF_UNIX, f"{folder}/socket")):
        yield f"unix://{folder}/socket"


@contextmanager
def registry(folder, auth=None):
    """Yields its host. It needs a password, unless `auth` has other settings."""
    need("docker-registry", install="docker-registry")
    with ports.reserved() as address:
        folder.mkdir()
        (folder / "users").write_text(f"{USER}:{_BCRYPT}\n")
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{folder}/data"}},
            "http": {"addr": "{}:{}".format(*address), "relativeurls": True},
            "auth": auth or {"htpasswd": {"realm": "tests", "path": f"{folder}/users"}},
        }
        (folder / "settings.yml").write_text(json.dumps(settings))
        command = ["docker-registry", "serve", "settings.yml"]
        with _daemon(command, folder, lambda: _listens(socket.AF_INET, address)):
            yield settings["http"]["addr"]


def logged_in(folder, *hosts, password=PASSWORD):
    """The environment of a user who has run `docker login`."""
    folder.mkdir(exist_ok=True)
    secret = base64.b64encode(f"{USER}:{password}".encode()).decode()
    (folder / "config.json").write_text(json.dumps({"auths": {h: {"auth": secret} for h in hosts}}))
    return {"DOCKER_CONFIG": folder}


@contextmanager
def serving(server):
    server.daemon_threads = True
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    with server:
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()
            thread.join()


def mirror(folder, *, requests, drops=0, tls=None, is_public=False):
    """Serves a folder, to those with the password. It cuts the first `drops` downloads short."""
    expected = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if is_public or self.headers["Authorization"] == expected:
                return super().send_head()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="tests"')  # git waits to be asked
            self.send_header("Content-Length", "0")
            return self.end_headers()

        def copyfile(self, source, destination):
            nonlocal drops
            requests.append(self.path)
            is_cut = drops and self.path.endswith((".whl", ".conda", ".bz2"))
            drops -= bool(is_cut)
            destination.write(source.read(100 if is_cut else -1))

        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=folder)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    return serving(server)
