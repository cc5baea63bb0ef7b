"""Pulls an image: finds it, downloads its blobs, and has Apptainer unpack a Docker image's."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tfcontainer.host import paths, progress
from tfcontainer.host.errors import Error
from tfcontainer.host.wording import file_size
from tfcontainer.registry import blob_cache, credentials, manifest, mirrors
from tfcontainer.registry.blob_cache import Piece
from tfcontainer.registry.client import Client
from tfcontainer.registry.manifest import Descriptor, Image
from tfcontainer.registry.reference import Reference
from tfcontainer.runtime import apptainer, labels


@dataclass(frozen=True)
class RemoteImage:
    """An image in a registry, ready to be downloaded."""

    reference: Reference
    digest: str
    """The digest of the manifest that the address names, which may be an index."""
    image: Image
    client: Client

    @property
    def missing_bytes(self) -> int:
        return self.image.size - blob_cache.cached_bytes(self.image.blobs)

    def download_sif(self, destination: Path, *, link: bool, pieces: Sequence[Piece] = ()) -> None:
        """Downloads the SIF but for `pieces`, and checks that it is one.

        `link` allows a hard link into the cache, for a file that is private and temporary.
        """
        self._download(lambda _: destination, link=link, pieces=pieces)
        try:
            labels.read(destination)
        except labels.LaterFormatError as error:
            summary = error.summary.replace(str(destination), self.reference.name)
            raise Error(summary, fix=error.fix) from error
        except Error as error:
            self.forget()
            raise Error(
                f"{self.reference.name} arrived as it was pushed, but is not a sound SIF.",
                fix="check the name and the tag, or have it pushed again.",
            ) from error

    def forget(self) -> None:
        """Deletes what the cache has of the image."""
        blob_cache.remove(self.image.blobs)

    def unpack(self, folder: Path, *, work: Path) -> None:
        """Makes `folder`, with the files of a SIF or a Docker image."""
        if self.image.sif:
            self.download_sif(work / "pulled.sif", link=True)
            with progress.step("Unpacking the image"):
                apptainer.unpack(work / "pulled.sif", folder)
            (work / "pulled.sif").unlink()
            return
        # Apptainer copies a layout into its cache. Writing it there saves that copy.
        layout = work / "cache/blob"
        store = _start_layout(layout, self.image)
        self._download(lambda blob: store / blob.hex, link=True)
        with progress.step("Unpacking the image"):
            source = f"oci:{layout.relative_to(work)}"
            build = ["build", "--sandbox", "--fix-perms", str(folder), source]
            apptainer.call(apptainer.provision(), build, work=work).require(
                f"Apptainer cannot unpack {self.reference.name}.",
                fix="check that it is a container image for Linux.",
            )
        paths.remove(layout)

    def _download(
        self, destination: Callable[[Descriptor], Path], *, link: bool, pieces: Sequence[Piece] = ()
    ) -> None:
        """Downloads each blob to the path that `destination` gives for it."""
        total, done = self.image.size, 0
        if cached := blob_cache.cached_bytes(self.image.blobs):
            progress.note(f"Resuming: {_percent_of(cached, total)} is here from an earlier pull.")
        try:
            with progress.step(f"Pulling {self.reference.name}") as report:

                def report_blob(position: int) -> None:
                    report(done + position, total)

                for blob in self.image.blobs:
                    blob_cache.download(
                        self.client, blob, destination(blob), report_blob, link=link, pieces=pieces
                    )
                    done += blob.size
        except Error as error:
            if cached := blob_cache.cached_bytes(self.image.blobs):
                share = _percent_of(cached, total)
                resume = f"{share} is kept, and the same command goes on from there."
                error.evidence = f"{error.evidence}\n{resume}".strip()
            raise


@contextmanager
def pulling(
    reference: Reference, *, plain_http: bool, arch: str | None = None
) -> Iterator[RemoteImage]:
    """Finds an image. What is downloaded of it stays in the cache unless the block succeeds."""
    with ExitStack() as cleanup:
        client = cleanup.enter_context(closing(Client(reference, plain_http=plain_http)))
        digest, image = manifest.find(client, arch)
        if not image.sif:
            _require_docker_layers(reference, image)
            client = _mirror_with(image, reference, cleanup) or client
        yield RemoteImage(reference, digest, image, client)
        blob_cache.remove(image.blobs)


def unpack(address: str, folder: Path, *, work: Path, plain_http: bool) -> None:
    """Makes `folder`, with the files of the SIF or the Docker image at an address."""
    with pulling(Reference.parse(address), plain_http=plain_http) as source:
        source.unpack(folder, work=work)


def _require_docker_layers(reference: Reference, image: Image) -> None:
    kinds = {layer.media_type for layer in image.layers}
    if not kinds or not all(".image." in kind and ".tar" in kind for kind in kinds):
        raise Error(
            f"{reference.name} is neither a SIF nor a Docker image.",
            evidence=f"It holds: {', '.join(sorted(kinds)) or 'nothing'}.",
            fix="check the name and the tag.",
        )


def _mirror_with(image: Image, reference: Reference, cleanup: ExitStack) -> Client | None:
    """Returns a client for the first of the site's mirrors that has the image."""
    for mirror in mirrors.find(reference):
        # The login in the environment is meant for the registry that the user named.
        client = Client(
            mirror.reference, plain_http=mirror.plain_http, find_login=credentials.stored
        )
        cleanup.callback(client.close)
        try:
            manifest.fetch(client, image.digest)
        except Error as error:
            progress.note(f"Not using the mirror: {error.summary}")
        else:
            return client
    return None


def _start_layout(layout: Path, image: Image) -> Path:
    """Writes an OCI image layout without its blobs, and returns the folder for those."""
    store = layout / "blobs/sha256"
    layout.parent.mkdir(mode=0o700, exist_ok=True)  # Apptainer warns of any other mode
    store.mkdir(parents=True, exist_ok=True)
    entry = Descriptor(image.media_type, len(image.manifest), image.digest)
    (store / entry.hex).write_bytes(image.manifest)
    index = {"schemaVersion": 2, "manifests": [entry.as_json()]}
    (layout / "index.json").write_text(json.dumps(index), "utf-8")
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}), "utf-8")
    return store


def _percent_of(part: int, whole: int) -> str:
    return f"{100 * part // whole}% of {file_size(whole)}"
