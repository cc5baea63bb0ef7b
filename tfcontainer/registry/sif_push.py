"""Pushes a SIF, with the same manifest that `apptainer push` would give it."""

import io
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urljoin

import requests

from tfcontainer.host import progress
from tfcontainer.host.errors import Error
from tfcontainer.registry import failures, manifest
from tfcontainer.registry.client import BLOCK_BYTES, Client
from tfcontainer.registry.manifest import Descriptor
from tfcontainer.registry.reference import Reference
from tfcontainer.registry.retry import FEW_TRIES, TemporaryError, with_retries

_CONFIG = b"{}"
_BINARY = {"Content-Type": "application/octet-stream"}
_GHCR = "ghcr.io"
# From GitHub's "Working with the Container registry".
_GHCR_MOST_SECONDS = 600
_GHCR_MOST_BYTES = 10 << 30


@dataclass(frozen=True)
class Pushed:
    digest: str
    """Of the manifest."""
    earlier: str | None
    """The digest that the tag named before, if it is known to have named one."""
    sent_bytes: int | None = None
    """Of a SIF. The engine does not tell it of a Docker image."""


def push_sif(image: Path, reference: Reference, *, plain_http: bool) -> Pushed:
    """Sends the SIF, unless the repository has it.

    The tag moves last, so a failed push changes nothing.
    """
    config = Descriptor(manifest.SIF_CONFIG, len(_CONFIG), manifest.digest_of(_CONFIG))
    with (
        closing(Client(reference, plain_http=plain_http, push=True)) as client,
        image.open("rb") as file,
        progress.step(f"Pushing {image.name}") as report,
    ):
        size = file.seek(0, io.SEEK_END)
        if reference.host == _GHCR and size > _GHCR_MOST_BYTES:
            raise Error(f"{_GHCR} takes no file of over 10 GB.", fix="use another registry.")
        # First, so that a wrong login or address shows before gigabytes are read.
        _Upload(client, config, io.BytesIO(_CONFIG), lambda position: None).run()
        layer = Descriptor(manifest.SIF_LAYER, size, manifest.digest_of_file(file), image.name)
        upload = _Upload(client, layer, file, lambda position: report(position, size))
        upload.run()
        earlier = with_retries(lambda: manifest.digest_now(client))
        return Pushed(_put_manifest(client, config, layer), earlier, upload.stored)


def _put_manifest(client: Client, config: Descriptor, layer: Descriptor) -> str:
    fields = {
        "schemaVersion": 2,
        "mediaType": manifest.OCI_MANIFEST,
        "config": config.as_json(),
        "layers": [layer.as_json()],
    }
    body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    path, headers = f"manifests/{client.reference.version}", {"Content-Type": manifest.OCI_MANIFEST}
    with_retries(
        lambda: client.request("PUT", path, data=body, headers=headers, expect=(200, 201, 202))
    )
    return manifest.digest_of(body)


@dataclass
class _Upload:
    """Sends a blob in one request, as Docker does: registries disagree on the size of chunks.

    After a lost connection it asks how much has arrived, and resumes if the registry allows.
    """

    client: Client
    blob: Descriptor
    file: BinaryIO
    report: Callable[[int], None]
    location: str | None = None
    """The URL of the upload that is under way."""
    stored: int = 0
    """How many bytes the registry has confirmed."""
    fruitless_resumes: int = 0

    def run(self) -> None:
        with_retries(self._attempt_within_limit, bytes_done=lambda: self.stored)

    def _attempt_within_limit(self) -> None:
        """GHCR ends a long upload as a failing network would, and every retry would end so."""
        started = time.monotonic()
        try:
            self._attempt()
        except Error as error:
            seconds = time.monotonic() - started
            if self.client.reference.host != _GHCR or seconds < _GHCR_MOST_SECONDS:
                raise
            rate = self.blob.size / _GHCR_MOST_SECONDS / 1e6
            raise Error(
                f"{_GHCR} ends any upload after 10 minutes, and this one took longer.",
                evidence=error.summary,
                fix=f"push from a machine that sends over {rate:.1f} MB/s, such as your cluster's "
                "transfer node; or use another registry.",
            ) from error

    def _attempt(self) -> None:
        # Let a refusal pass here: the answer to HEAD has no body, but the next one will say why.
        present = self.client.request(
            "HEAD", f"blobs/{self.blob.digest}", expect=(200, 400, 401, 403, 404)
        )
        if present.status_code == 200 or self._try_resume():
            return
        self.location, self.stored, self.fruitless_resumes = None, 0, 0
        self._take_location(self.client.request("POST", "blobs/uploads/", expect=(202,)))
        self._send_rest()

    def _try_resume(self) -> bool:
        """Finishes an interrupted upload. Returns False if there is none, or it cannot go on."""
        if not self.location:
            return False
        if self.stored == self.blob.size:
            self._send_rest()
            return True
        try:
            if self.fruitless_resumes < FEW_TRIES and self._ask_how_much_is_stored():
                self._send_rest()
                return True
        except TemporaryError:
            raise
        except Error:
            pass  # A new upload either works, or meets the same refusal and reports it.
        progress.note(f"{self.client.reference.host} cannot resume the upload, so it starts again.")
        return False

    def _ask_how_much_is_stored(self) -> int:
        self.fruitless_resumes += 1
        status = self.client.request("GET", str(self.location), expect=(204,))
        if "Location" in status.headers:
            self._take_location(status)
        # "0-0" stands for an empty upload.
        last = re.fullmatch(r"(?:bytes=)?0-([1-9]\d{0,17})", status.headers.get("Range", ""))
        stored = min(int(last[1]) + 1, self.blob.size) if last else 0
        if stored > self.stored:
            self.fruitless_resumes = 0
        self.stored = stored
        return stored

    def _send_rest(self) -> None:
        """Sends the bytes that the registry lacks, and closes the upload."""
        if self.stored < self.blob.size:
            headers = dict(_BINARY)
            if self.stored:
                headers["Content-Range"] = f"{self.stored}-{self.blob.size - 1}"
            body = _Body(self.file, self.stored, self.blob.size, self.report)
            self._take_location(self._send("PATCH", data=body, headers=headers))
            self.stored = self.blob.size
        # A request of its own, since the token may have expired while the data were sent.
        self._send("PUT", params={"digest": self.blob.digest}, headers=_BINARY)

    def _send(self, method: str, **options: object) -> requests.Response:
        expect = (201, 202, 204, 400, 404)
        response = self.client.request(method, str(self.location), expect=expect, **options)
        if response.ok:
            return response
        if not re.search("DIGEST_INVALID|BLOB_UPLOAD_(UNKNOWN|INVALID)", response.text):
            raise self.client.failure(response)
        self.location = None
        raise TemporaryError(
            f"{self.client.reference.host} lost the upload, or it arrived damaged.",
            evidence=failures.describe(response),
            fix="check that nothing writes to the image while it is pushed, then try again.",
            tries=FEW_TRIES,
        )

    def _take_location(self, response: requests.Response) -> None:
        """Notes the URL that the registry gives for the upload's next request."""
        if "Location" not in response.headers:
            raise failures.not_a_registry(self.client.reference.host, "It gave no place to upload.")
        self.location = urljoin(response.url, response.headers["Location"])


@dataclass(frozen=True)
class _Body:
    """A span of a file, which requests can send more than once."""

    file: BinaryIO
    start: int
    end: int
    report: Callable[[int], None]

    def __len__(self) -> int:
        return self.end - self.start

    def __iter__(self) -> Iterator[bytes]:
        position = self.file.seek(self.start)
        while position < self.end:
            if not (block := self.file.read(min(BLOCK_BYTES, self.end - position))):
                raise Error("the image shrank while it was pushed.", fix="push it again.")
            yield block
            position += len(block)
            self.report(position)
