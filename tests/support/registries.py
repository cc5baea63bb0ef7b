"""Debian's registry as the large public ones run it, with faults on demand.

It takes only signed tokens. A `Front` stands before it, with a token service and a blob store,
each on a port of its own.
"""

import base64
import hashlib
import http.client
import http.server
import itertools
import json
import re
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qs, urlsplit

from tests.support import servers
from tests.support.commands import need, run

IDENTITY_TOKEN = "refresh-me-4711"
OCI = "application/vnd.oci.image"
_BASIC = "Basic " + base64.b64encode(f"{servers.USER}:{servers.PASSWORD}".encode()).decode()
_REALM = "http://realm.invalid"  # each Front puts its own in its place


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


@dataclass(frozen=True)
class Request:
    line: str
    """Such as `store GET /data/...`: the server, the method and the path."""
    headers: dict


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def certificate(folder, name):
    """Makes NAME.key and the self-signed NAME.pem, for loopback. Returns the latter."""
    need("openssl", install="openssl")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    run(*command, "-keyout", f"{name}.key", "-out", f"{name}.pem", cwd=folder)
    return folder / f"{name}.pem"


def tls(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, pem.with_suffix(".key"))
    return context


class Registry:
    def __init__(self, host, issuer):
        self.host, self._issuer, self._serial = host, issuer, itertools.count()

    def token(self, scopes, lifetime=3600):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        access = [
            {"type": kind, "name": name, "actions": actions.split(",")}
            for kind, name, actions in (scope.split(":") for scope in scopes)
        ]
        header = {"alg": "RS256", "x5c": ["".join(self._issuer.read_text().splitlines()[1:-1])]}
        claims = {"iss": "tests", "aud": "tests", "access": access, "jti": str(next(self._serial))}
        claims |= {"nbf": 0, "exp": int(time.time()) + lifetime}
        signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        command = ["openssl", "dgst", "-sha256", "-sign", self._issuer.with_suffix(".key")]
        return (signed + b"." + encode(subprocess.check_output(command, input=signed))).decode()

    def ask(self, method, path, headers, body=b""):
        with closing(http.client.HTTPConnection(self.host)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, dict(response.getheaders()), response.read())

    def _store(self, repository, method, path, body=b"", kind="application/octet-stream"):
        token = self.token([f"repository:{repository}:pull,push"])
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        reply = self.ask(method, path, headers, body)
        assert reply.status in (201, 202), reply
        return reply

    def put_blob(self, repository, kind, data):
        """Returns its descriptor."""
        started = self._store(repository, "POST", f"/v2/{repository}/blobs/uploads/")
        self._store(repository, "PUT", f"{started.headers['Location']}&digest={digest(data)}", data)
        return {"mediaType": kind, "size": len(data), "digest": digest(data)}

    def put_manifest(self, name, **fields):
        """An index if it has `manifests`. Returns its descriptor."""
        kind = f"{OCI}.{'index' if 'manifests' in fields else 'manifest'}.v1+json"
        data = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        repository, tag = name.split(":")
        self._store(repository, "PUT", f"/v2/{repository}/manifests/{tag}", data, kind)
        return {"mediaType": kind, "size": len(data), "digest": digest(data)}

    def put_sif(self, name, data):
        repository, kind = name.split(":")[0], "application/vnd.sylabs.sif"
        config = self.put_blob(repository, f"{kind}.config.v1+json", b"{}")
        layer = self.put_blob(repository, f"{kind}.layer.v1.sif", data)
        return self.put_manifest(name, config=config, layers=[layer])


@contextmanager
def token_registry(folder):
    folder.mkdir()
    issuer = certificate(folder, "issuer")
    auth = {"realm": _REALM, "service": "tests", "issuer": "tests", "rootcertbundle": str(issuer)}
    with servers.registry(folder / "registry", {"token": auth}) as host:
        yield Registry(host, issuer)


class Front(ExitStack):
    """Anyone may pull from public/. The blob store's links work once, and only with no login."""

    def __init__(self, registry, *, tls=None, store_tls=None):
        super().__init__()
        self.requests, self.tokens = [], []
        self.downloaded = self.uploaded = 0
        self.has_fallen_silent, self.speak = threading.Event(), threading.Event()
        self._registry, self._faults, self._links, self._expired = registry, [], {}, set()
        self._moved_uploads = {}
        self.url = self._serve("registry", self._pass_on, tls)
        self.token_url = self._serve("token", self._issue, tls)
        self.store_url = self._serve("store", self._give_blob, store_tls or tls)
        self.host = urlsplit(self.url).netloc
        self.callback(self.speak.set)

    def fail(self, pattern, *faults, forever=False):
        """The next requests whose line matches meet these faults. None lets one pass."""
        self._faults.append((pattern, itertools.cycle(faults) if forever else iter(faults)))

    def mend(self):
        self._faults.clear()

    def expire_tokens(self):
        self._expired.update(f"Bearer {token}" for token in self.tokens)

    def seen(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.line)]

    def _serve(self, name, answer, tls):
        server = _Server(("127.0.0.1", 0), _Exchange)
        server.front, server.name, server.answer = self, name, answer
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        return f"{'https' if tls else 'http'}://{self.enter_context(servers.serving(server))}"

    def _fault_for(self, line):
        matching = (faults for pattern, faults in self._faults if re.search(pattern, line))
        return next(itertools.chain.from_iterable(matching), None)

    def _pass_on(self, exchange, body):
        headers, path = (
            dict(exchange.headers),
            self._moved_uploads.get(exchange.path, exchange.path),
        )
        headers.pop("Transfer-Encoding", None)
        headers["Content-Length"] = str(len(body))
        if "Cookie" in headers:  # as Harbor does
            return error(403, "FORBIDDEN", "CSRF token invalid")
        if headers.get("Authorization") in self._expired:
            headers["Authorization"] = f"Bearer {self._registry.token([], lifetime=-3600)}"
        is_download = exchange.command == "GET" and "/blobs/sha256:" in path
        if is_download and self._registry.ask("HEAD", path, headers).status in (200, 206, 416):
            link = f"/data/{path[-64:]}?signature=sealed{len(self.requests)}"
            self._links[link] = path, headers["Authorization"]
            return Reply(307, {"Location": self.store_url + link})
        reply = self._registry.ask(exchange.command, path, headers, body)
        rewritten = {name: v.replace(_REALM, self.token_url) for name, v in reply.headers.items()}
        return replace(reply, headers={**rewritten, "Set-Cookie": "sid=1; Path=/"})

    def _issue(self, exchange, body):
        fields = parse_qs(body.decode() or urlsplit(exchange.path).query)
        scopes, login = " ".join(fields.get("scope", [])).split(), exchange.headers["Authorization"]
        if fields.get("service") != ["tests"]:
            return error(400, "UNSUPPORTED", "unknown service")
        if exchange.command == "POST":
            grant = (fields.get("grant_type"), fields.get("refresh_token"), "client_id" in fields)
            if grant != (["refresh_token"], [IDENTITY_TOKEN], True):
                return Reply(400, body=b'{"error": "invalid_grant"}')
        elif not login:
            scopes = [scope for scope in scopes if re.fullmatch("repository:public/.*:pull", scope)]
        elif login != _BASIC:
            return error(401, "UNAUTHORIZED", "incorrect username or password")
        self.tokens.append(token := self._registry.token(scopes))
        name = "access_token" if exchange.command == "POST" else "token"
        return Reply(200, body=json.dumps({name: token}).encode())

    def _give_blob(self, exchange, body):
        if "Authorization" in exchange.headers:
            return Reply(400, body=b"<Message>Only one kind of login is allowed</Message>")
        if exchange.path not in self._links:
            return EXPIRED_LINK
        path, authorization = self._links.pop(exchange.path)
        return self._registry.ask("GET", path, {**exchange.headers, "Authorization": authorization})


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, request, address):
        with suppress(OSError):  # clients hang up, and refuse certificates
            raise


class _Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        self.front, line = self.server.front, f"{self.server.name} {self.command} {self.path}"
        self.front.requests.append(Request(line, dict(self.headers)))
        fault = self.front._fault_for(line)
        if isinstance(fault, Reply):
            self.read()
            self.send(fault)
        elif fault:
            fault(self)
        else:
            self.send(self.answer())

    do_GET = do_HEAD = do_POST = do_PATCH = do_PUT = handle_any

    def read(self, share=1):
        if self.headers["Transfer-Encoding"]:
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)
        body = self.rfile.read(int(share * int(self.headers["Content-Length"] or 0)))
        if self.command == "PATCH":
            self.front.uploaded += len(body)
        return body

    def answer(self, body=None):
        """What the server would reply, were there no fault."""
        return self.server.answer(self, self.read() if body is None else body)

    def send(self, reply, share=1):
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        body = b"" if self.command == "HEAD" else reply.body[: int(share * len(reply.body))]
        if self.server.name == "store" and reply.status < 300:
            self.front.downloaded += len(body)
        self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *arguments):
        pass


# The faults. Each is a Reply, or a function of the exchange.

EXPIRED_LINK = Reply(
    403, body=b"<Message>Request has expired</Message><Signature>sealed</Signature>"
)


def error(status, code="UNKNOWN", message="", headers=None):
    body = json.dumps({"errors": [{"code": code, "message": message}]}).encode()
    return Reply(status, headers or {}, body)


def hang_up(exchange):
    exchange.hang_up()


def cut(share):
    """Hangs up after this share of the reply."""

    def fault(exchange):
        exchange.send(exchange.answer(), share)
        exchange.hang_up()

    return fault


def silence(share):
    """Falls silent after this share of the reply, until `front.speak` is set."""

    def fault(exchange):
        reply = exchange.answer()
        exchange.send(reply, share)
        exchange.front.has_fallen_silent.set()
        exchange.front.speak.wait()
        exchange.wfile.write(reply.body[int(share * len(reply.body)) :])

    return fault


def altered(change):
    """Replies with `change(reply)`."""
    return lambda exchange: exchange.send(change(exchange.answer()))


def ignoring_range(exchange):
    del exchange.headers["Range"]
    exchange.send(exchange.answer())


def cut_upload(share, *, kept):
    """Hangs up after this share of the request. Debian's registry then drops the whole upload;
    `kept` stands for one that reports what it has stored, as the specification describes."""

    def fault(exchange):
        reply = exchange.answer(exchange.read(share))
        if kept:
            exchange.front._moved_uploads[exchange.path] = reply.headers["Location"]
        exchange.hang_up()

    return fault
