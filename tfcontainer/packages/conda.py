"""Resolves and installs conda packages, through py-rattler."""

import asyncio
import errno
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import rattler
from rattler import exceptions

from tfcontainer import paths
from tfcontainer.errors import Error
from tfcontainer.packages import addresses, settings
from tfcontainer.packages.claims import Claim, Claims
from tfcontainer.packages.lock import Package, Platform
from tfcontainer.progress import Report

CHANNEL = "conda-forge"
_TRIES = 3
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_UNSOLVABLE = (
    exceptions.SolverError,
    exceptions.GatewayError,
    exceptions.InvalidMatchSpecError,
    exceptions.InvalidChannelError,
)


@dataclass(frozen=True)
class Solved:
    package: Package
    needs: frozenset[str]

    @property
    def is_python_package(self) -> bool:
        return "python" in self.needs


def resolve(specs: Sequence[str], arch: str = "x86_64") -> tuple[Package, ...]:
    # Apptainer and the image's Python also run on the host, which may be as old as CentOS 7.
    # The image's glibc asks for a host as new as itself, but never uses the host's.
    glibc = [spec for spec in specs if spec.startswith("sysroot_")]
    rest = [spec for spec in specs if spec not in glibc]
    solved = solve(rest, Platform(arch, 17)) | solve(glibc, Platform(arch, 99))
    return tuple(solved[name].package for name in sorted(solved))


def solve(
    specs: Sequence[str],
    platform: Platform,
    *,
    constraints: Sequence[str] = (),
    channels: Sequence[str] = (CHANNEL,),
) -> dict[str, Solved]:
    versions = {"__glibc": f"2.{platform.glibc}", "__linux": "4.18", "__unix": "0"}
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in versions.items()
    ]
    try:
        names = {addresses.public(_address(name)): addresses.public(name) for name in channels}
        with _client() as client:
            solving = rattler.solve(
                [_address(name) for name in channels],
                specs,
                gateway=rattler.Gateway(paths.cache_folder("repodata"), client=client),
                platforms=[rattler.Subdir(_SUBDIRS[platform.arch]), rattler.Subdir("noarch")],
                virtual_packages=system,
                constraints=constraints,
            )
            records = asyncio.run(solving)
    except _UNSOLVABLE as error:
        fix = "correct, loosen or drop a requirement named above."
        if isinstance(error, exceptions.GatewayError):
            fix = _fix_for_full_disk(error) or "check the network, and the channel named above."
        raise Error(
            "cannot resolve the conda packages.",
            evidence="\n".join(str(error).splitlines()[:30]),
            fix=fix,
        ) from error
    return {record.name.normalized: _solved(record, names) for record in records}


def install(
    packages: Sequence[Package],
    folder: Path,
    *,
    prefix: PurePath,
    report: Report,
    channels: Sequence[str] = (),
) -> Claims:
    """Installs into `folder` what will be used at `prefix`. Downloads must match their hashes."""
    subdirs = {package.build.partition("/")[0] for package in packages} - {"noarch"}
    origins = {package.origin for package in packages}
    places = {name: _address(addresses.private(name, channels) or CHANNEL) for name in origins}
    options: dict[str, Any] = {
        "records": [_record(package, places[package.origin]) for package in packages],
        "target_prefix": folder,
        "alternative_target_prefix": prefix,
        "cache_dir": paths.cache_folder("conda"),
        "platform": rattler.Subdir(min(subdirs, default="linux-64")),
        "execute_link_scripts": False,
    }
    for tries_left in reversed(range(_TRIES)):
        reporter = _Reporter(len(packages), report)  # type: ignore[abstract]  # hooks are optional
        try:
            with _client() as client:
                asyncio.run(rattler.install(client=client, reporter=reporter, **options))
            break
        except exceptions.InstallerError as error:
            # rattler tries again only if a download fails before its first byte.
            if not (tries_left and "body" in str(error)):
                fix = _fix_for_full_disk(error) or "check the network and https_proxy; run again."
                summary = "cannot install the locked conda packages."
                raise Error(summary, evidence=str(error), fix=fix) from error
    claims = dict(_claims(folder / "conda-meta"))
    # These records hold the cache's path and the channel's address. The lock says the same without.
    shutil.rmtree(folder / "conda-meta")
    (folder / "CACHEDIR.TAG").unlink(missing_ok=True)  # backups would skip a folder image
    return claims


def _fix_for_full_disk(error: Exception) -> str | None:
    """None unless the cache's disk or quota is full. rattler tells that only in its message."""
    if any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
        return f"free some space in {paths.cache()}, or put TFCONTAINER_CACHE on scratch."
    return None


def _claims(records: Path) -> Iterator[tuple[str, Claim]]:
    for file in sorted(records.glob("*.json")):
        record = json.loads(file.read_bytes())
        for entry in record["paths_data"]["paths"]:
            is_copy = entry["path_type"] == "hardlink"
            sha256 = entry.get("sha256_in_prefix") or entry.get("sha256", "")
            yield entry["_path"], Claim(f"conda:{record['name']}", sha256 if is_copy else "")


@contextmanager
def _client() -> Iterator[rattler.Client]:
    # The system's certificates include a site's own authority; the bundled ones do not.
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    before = dict(os.environ)
    os.environ.update(settings.for_conda())
    try:
        yield rattler.Client.from_config(config)
    finally:
        os.environ.clear()
        os.environ.update(before)


def _address(channel: str) -> str:
    named = settings.channel(channel)
    return (named if "://" in named else rattler.Channel(named).base_url).rstrip("/")


def _solved(record: rattler.RepoDataRecord, channels: dict[str, str]) -> Solved:
    name, version = record.name.normalized, str(record.version)
    build = f"{record.subdir}/{record.file_name.removeprefix(f'{name}-{version}-')}"
    origin = channels.get(addresses.public(record.channel or "").rstrip("/"), CHANNEL)
    origin = "" if origin == CHANNEL else origin
    package = Package(name, version, build, (record.sha256 or b"").hex(), origin)
    return Solved(package, frozenset(spec.split()[0] for spec in record.depends))


def _record(package: Package, channel: str) -> rattler.RepoDataRecord:
    """Enough of a record to install from, so that a build needs no channel index."""
    subdir, _, tail = package.build.partition("/")
    file_name = f"{package.name}-{package.version}-{tail}"
    record = rattler.PackageRecord(
        package.name,
        package.version,
        rattler.BuildString(build_string(package)),
        0,
        subdir,
        sha256=bytes.fromhex(package.sha256),
    )
    return rattler.RepoDataRecord(record, file_name, f"{channel}/{subdir}/{file_name}", channel)


def build_string(package: Package) -> str:
    return package.build.partition("/")[2].removesuffix(".conda").removesuffix(".tar.bz2")


class _Reporter(rattler.InstallerReporter):
    def __init__(self, total: int, report: Report) -> None:
        self._done, self._total, self._report = 0, total, report

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._done += 1
        self._report(self._done, self._total)
