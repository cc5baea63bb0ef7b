"""The one place that talks to Docker, or to Podman through DOCKER_HOST."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound
from docker.utils import parse_repository_tag

from tfcontainer.host import http, process
from tfcontainer.host.errors import Error

ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
_TIMEOUT_SECONDS = 3600  # the engine says nothing while it commits a layer of gigabytes
_FAILURES = (DockerException, *http.FAILURES)


@functools.cache
def client() -> docker.DockerClient:
    try:
        return docker.from_env(timeout=_TIMEOUT_SECONDS)
    except _FAILURES as error:
        raise Error(
            "no Docker or Podman engine answers.",
            evidence=str(error),
            fix="start one, or set DOCKER_HOST. A SIF needs no engine: tfcontainer build",
        ) from error


def has(image: str) -> bool:
    return labels(image) is not None


def labels(image: str) -> dict[str, str] | None:
    """Returns the image's labels, or None if the engine has no such image."""
    with _reporting(f"cannot look for the image {image}."):
        try:
            return dict(client().images.get(image).labels)
        except ImageNotFound:
            return None


def build(context: Iterator[bytes], **options: Any) -> str:
    """Builds from a tar stream, and returns the image's id."""
    with _reporting("the engine could not build the image."):
        options |= {"fileobj": context, "custom_context": True, "rm": True, "forcerm": True}
        # The client's proxy settings, credentials included, would be kept in the image's history.
        events = list(_checked(client().api.build(decode=True, use_config_proxy=False, **options)))
        printed = "".join(event.get("stream", "") for event in events)
        return str(re.findall(r"Successfully built (\w+)", printed)[-1])


def tag(image: str, name: str) -> None:
    with _reporting(f"cannot tag the image as {name}."):
        client().api.tag(image, *parse_repository_tag(name), force=True)


def remove(image: str) -> None:
    with suppress(*_FAILURES):
        client().api.remove_image(image)


def execute(image: str, command: Sequence[str]) -> process.Result:
    with _reporting("the engine cannot run the image."):
        container = client().containers.create(image, list(command), network_mode="none")
        try:
            container.start()
            status = container.wait()["StatusCode"]
            return process.Result(status, container.logs().decode("utf-8", "replace"))
        finally:
            container.remove(force=True)


def push(name: str, credentials: dict[str, str] | None) -> Iterator[dict[str, Any]]:
    """Pushes an image, and yields the engine's reports of progress."""
    repository, version = parse_repository_tag(name)
    with _reporting(f"the engine could not push {name}."):
        options: dict[str, Any] = {"stream": True, "decode": True, "auth_config": credentials}
        yield from _checked(client().api.push(repository, version or "latest", **options))


def _checked(events: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields the events, and then raises for any failure among them, which the SDK does not."""
    failure = None
    for event in events:  # to the end, which frees the connection
        failure = failure or event.get("error")
        yield event
    if failure:
        raise DockerException(failure)


@contextmanager
def _reporting(summary: str) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        fix = "check the message above, and the engine's free space: docker system df"
        raise Error(summary, evidence=str(getattr(error, "explanation", error)), fix=fix) from error
