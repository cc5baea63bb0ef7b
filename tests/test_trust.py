"""Every client trusts the same authorities, on each kind of system: uv and rattler too.

A test sees its own /etc and its own public authorities, in a private mount namespace.
"""

import json
import os
import shutil
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import certifi
import pytest

from tests.support import packages, servers
from tests.support.commands import need, run
from tfcontainer.host import http

CLIENTS = ["requirements", "wheels", "conda packages", "registry", "uv", "rattler"]
DEBIAN, RHEL = "etc/ssl/certs/ca-certificates.crt", "etc/pki/tls/certs/ca-bundle.crt"
TRY_EACH = """
import json, os, subprocess, sys, uv
from tfcontainer.host.errors import Error
from tfcontainer.packages import conda, http, settings
from tfcontainer.registry.client import Client
from tfcontainer.registry.reference import Reference
from tfcontainer.resolve.readers import remote

host = sys.argv[1]
url = f"https://{host}"

def with_uv():
    command = [uv.find_uv_bin(), "pip", "compile", "-", "--system-certs", "--no-cache", "--quiet"]
    command += [f"--python={sys.executable}", f"--default-index={url}"]
    env = os.environ | settings.for_uv() | {"UV_HTTP_RETRIES": "0"}
    result = subprocess.run(command, input="mine", env=env, capture_output=True, text=True)
    if result.returncode:
        raise Error(result.stderr, fix="")

registry = Client(Reference.parse(f"oras://{host}/lab/tf:1"), plain_http=False)
clients = {
    "requirements": lambda: remote.read(f"{url}/requirements.txt", []),
    "wheels": lambda: http.Client(settings.for_uv()).page(url, "*/*"),
    "conda packages": lambda: http.Client(settings.for_conda()).page(url, "*/*"),
    "registry": lambda: registry.request("GET", "manifests/1", expect=[404]),
    "uv": with_uv,
    "rattler": lambda: conda.resolve(["mine"]),
}
refusals = {}
for name, client in clients.items():
    try:
        client()
    except Error as error:
        refusals[name] = str(error)
print(json.dumps(refusals), flush=True)
os._exit(0)  # just after a call, rattler may crash Python as it shuts down
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with two authorities: site.pem, which has signed `cert`, and other.pem."""
    need("openssl", install="openssl")
    folder = tmp_path_factory.mktemp("site")
    script = """
        make() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
        make -subj /CN=site -keyout site.key -out site.pem
        make -subj /CN=other -keyout other.key -out other.pem
        make -subj /CN=mirror -keyout key -out cert -CA site.pem -CAkey site.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"""
    run("sh", "-ec", script, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def server(site):
    packages.index(site / "served", "mine")
    packages.channel(site / "served/conda-forge", "mine")
    (site / "served/requirements.txt").write_text("mine")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(site / "cert", site / "key")
    with servers.mirror(site / "served", requests=[], tls=context, is_public=True) as host:
        yield host


@pytest.fixture
def refusals(site, server, tmp_path):
    """Puts authorities in these files, and returns the message of each client that fails."""
    need("unshare", install="util-linux")

    def refusals(files, **variables):
        (tmp_path / "etc/ssl/certs").mkdir(parents=True)  # RHEL has it too, with no hashed names
        for name, authority in {"public.pem": "other", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(site / f"{authority}.pem", tmp_path / name)
        variables |= {"HOME": tmp_path, "CONDA_CHANNEL_ALIAS": f"https://{server}"}
        if libraries := os.getenv("LD_LIBRARY_PATH"):
            variables["LD_LIBRARY_PATH"] = libraries
        mounts = 'mount --bind public.pem "$0" && mount --bind etc /etc && exec env -i "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mounts, certifi.where()]
        command += [f"{name}={value}" for name, value in variables.items()]
        command += [sys.executable, "-c", TRY_EACH, server]
        return json.loads(run(*command, cwd=tmp_path).stdout)

    return refusals


@pytest.mark.parametrize("bundle", [DEBIAN, RHEL])
def test_an_authority_in_the_systems_store(refusals, bundle):
    assert refusals({bundle: "site"}) == {}


def test_a_public_authority_on_a_system_with_no_bundle(refusals):
    assert refusals({"public.pem": "site"}) == {}


def test_an_authority_that_the_user_names(refusals):
    assert refusals({DEBIAN: "other", "mine.pem": "site"}, REQUESTS_CA_BUNDLE="mine.pem") == {}


def test_naming_an_authority_leaves_the_systems_trusted(refusals):
    assert refusals({RHEL: "site", "mine.pem": "other"}, SSL_CERT_FILE="mine.pem") == {}


def test_every_client_refuses_an_unknown_authority(refusals):
    messages = refusals({DEBIAN: "other"})
    assert list(messages) == CLIENTS
    for client, message in messages.items():
        assert "certificate" in message, client


def test_a_redirect_to_a_no_proxy_host_goes_there_without_the_proxys_login(monkeypatch):
    logins = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins[self.path] = self.headers["Proxy-Authorization"]
            self.send_response(200 if self.path == "/direct" else 302)
            self.send_header("Location", f"http://{host}/direct")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with servers.serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as host:
        first = f"http://{host.replace('127.0.0.1', 'localhost')}/first"
        with http.Session({"http_proxy": f"http://ada:pw@{host}"}) as session:
            session.get(first, timeout=60)
    assert logins == {first: "Basic YWRhOnB3", "/direct": None}
