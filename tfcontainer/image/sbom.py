"""Lists an image's packages, as a table and as a CycloneDX bill of materials."""

from dataclasses import asdict
from typing import Any
from urllib.parse import quote, urlencode

from tfcontainer import __version__
from tfcontainer.host.errors import Error
from tfcontainer.image.inspection import Inspected
from tfcontainer.packages.lock import Lock


def packages(lock: Lock | None) -> list[dict[str, str]]:
    """Returns a row for each of an image's packages."""
    sources = {"conda": lock.conda, "pypi": lock.pypi} if lock else {}
    return [{"source": source, **asdict(p)} for source, listed in sources.items() for p in listed]


def cyclonedx(image: Inspected) -> dict[str, Any]:
    """Returns the image's bill of materials, ready to be written as JSON."""
    description = image.description
    if not image.lock:
        raise Error(
            f"{image.name} does not list its packages.",
            fix="use an image from 'tfcontainer build' or 'tfcontainer pull'.",
        )
    subject = {
        "type": "container",
        "name": "tensorflow",
        "version": description.own["tensorflow"],
        "properties": [
            {"name": f"tfcontainer:{k}", "value": v} for k, v in description.own.items()
        ],
    }
    tool = {"type": "application", "name": "tfcontainer", "version": __version__}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"tools": {"components": [tool]}, "component": subject},
        "components": [_component(package) for package in packages(image.lock)],
    }


def _component(package: dict[str, str]) -> dict[str, Any]:
    purl = f"pkg:{package['source']}/{quote(package['name'])}@{quote(package['version'])}"
    if qualifiers := _qualifiers(package):
        purl += f"?{urlencode(qualifiers)}"
    hashes = [{"alg": "SHA-256", "content": package["sha256"]}] if package["sha256"] else []
    named = {"name": package["name"], "version": package["version"]}
    return {"type": "library", "bom-ref": purl, **named, "purl": purl, "hashes": hashes}


def _qualifiers(package: dict[str, str]) -> dict[str, str]:
    """Returns the fields of a package URL that say which file it is, and where it is from."""
    if package["source"] == "conda":
        subdir, _, file = package["build"].partition("/")
        archive = "tar.bz2" if file.endswith(".tar.bz2") else "conda"
        build, channel = file.removesuffix(f".{archive}"), package["origin"] or "conda-forge"
        return {"build": build, "channel": channel, "subdir": subdir, "type": archive}
    if not package["origin"]:
        return {}
    if package["sha256"]:
        return {"download_url": package["origin"]}
    return {"vcs_url": package["origin"]}
