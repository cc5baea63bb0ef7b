"""Finds the file that a lock names, fetches it, and checks its hash before anyone reads it."""

import configparser
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from installer.exceptions import InstallerError
from isal import igzip_lib
from packaging.utils import canonicalize_name

from tfcontainer.host import cache, paths
from tfcontainer.host.errors import Error
from tfcontainer.packages import addresses, conda, http, indexes, links, settings
from tfcontainer.packages.lock import SOURCE, Package, build_of
from tfcontainer.packages.user_requirements import Source, UserRequirements

# What the readers of archives raise. `installer` asserts that an entry point is well formed.
_MALFORMED: tuple[type[Exception], ...] = (  # type: ignore[assignment]  # isal's stub is wrong
    *(zipfile.BadZipFile, tarfile.TarError, igzip_lib.IsalError, EOFError, InstallerError),
    *(configparser.Error, ValueError, LookupError, AssertionError),
)


class Download(NamedTuple):
    file: IO[bytes]
    name: str
    """The file's name, which tells its format."""


class Downloader:
    """Downloads locked packages to temporary files in `work`. Any thread may use it."""

    def __init__(self, work: Path, requirements: UserRequirements | None = None) -> None:
        self._work = work
        self._requirements = UserRequirements() if requirements is None else requirements
        self.indexes = indexes.configured(self._requirements.options)
        self._conda = http.Client(settings.for_conda())
        self._pypi = links.client_for(self._requirements)

    def close(self) -> None:
        self._conda.close()
        self._pypi.close()

    def address(self, package: Package) -> str:
        """Returns the address that the user gave for a Python package, with its credentials."""
        address = addresses.private(package.origin, self._requirements.pip_texts)
        addresses.require_variables(address)
        return addresses.expand(address)

    @contextmanager
    def conda(self, package: Package, *, keep: bool = False) -> Iterator[Download]:
        """Yields a conda package's file.

        With `keep`, it stays in the cache. That is for the few that every build unpacks.
        """
        subdir, _, ending = package.build.partition("/")
        name = f"{package.name}-{package.version}-{ending}"
        with ExitStack() as cleanup:
            file = _cached(package, cleanup)
            if not file:
                channel = addresses.private(package.origin, self._requirements.channels)
                url = f"{conda.address(channel or conda.CHANNEL)}/{subdir}/{name}"
                file = self._fetch(self._conda, url, package, cleanup)
                if keep and not addresses.local_path(url):
                    cache.keep(Path(file.name), "downloads", package.sha256, public=not channel)
            with reading(package):
                yield Download(file, name)

    @contextmanager
    def pypi(self, package: Package) -> Iterator[Download]:
        """Yields a wheel, or an archive of a package's source."""
        with ExitStack() as cleanup:
            if package.origin:
                url = self.address(package)
                file = self._fetch(self._pypi, url, package, cleanup)
            else:
                url, file = self._fetch_from_indexes(package, cleanup)
            name = f"{package.name.replace('-', '_')}-{package.version}-{package.build}.whl"
            with reading(package):
                yield Download(file, links.file_name(url) if package.build == SOURCE else name)

    def _fetch_from_indexes(self, package: Package, cleanup: ExitStack) -> tuple[str, IO[bytes]]:
        """Returns the URL and the file from the first index that has one with the lock's hash."""
        sources, failures = self._sources(package.name), []
        for source in sources:
            try:
                for url in _candidates(links.of_source(source, self._pypi), package):
                    return url, self._fetch(self._pypi, url, package, cleanup)
            except http.NotFound:
                continue
            except Error as error:
                failures.append(error)
        if failures:
            raise failures[0]
        raise Error(
            f"no index has the file of {package.name} {package.version} with the lock's hash.",
            evidence="\n".join(addresses.shown(source.page) for source in sources),
            fix="add the index that has it; or, if the lock is yours, delete it to choose anew.",
        )

    def _sources(self, name: str) -> list[Source]:
        """Returns where to look for a package. For one that is held, that is only its source."""
        held = [links.at_this_site(s) for s in self._requirements.sources if s.name == name]
        if any(not source.marker for source in held):
            return held
        return held + links.usual_sources(name, self.indexes)

    def _fetch(
        self, client: http.Client, url: str, package: Package, cleanup: ExitStack
    ) -> IO[bytes]:
        """Downloads or opens the file, and checks that it has the lock's hash."""
        file: IO[bytes]
        if path := addresses.local_path(url):
            if not path.is_file():
                raise http.NotFound(f"{path} is gone.", fix="put it back, or delete your lock.")
            file = cleanup.enter_context(path.open("rb"))
        else:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir=self._work))
            file = cleanup.enter_context((Path(folder) / "download").open("w+b"))
            client.download(url, file)
        if (sha256 := paths.sha256(file)) != package.sha256:
            raise Error(
                f"{addresses.shown(url)} is not the file that the lock names: its hash differs.",
                evidence=f"locked: {package.sha256}\nfound:  {sha256}",
                fix="if you changed that package, delete your lock. If not, tell the "
                "administrators of the index or the mirror.",
            )
        return file


@contextmanager
def reading(package: Package) -> Iterator[None]:
    """Turns what a malformed archive raises into an Error."""
    try:
        yield
    except _MALFORMED as error:
        raise Error(
            f"{package.name} {package.version} is not a valid package: {error}.",
            fix="choose another version of it.",
        ) from error


def _cached(package: Package, cleanup: ExitStack) -> IO[bytes] | None:
    """Opens the cache's copy of the package, if it has an undamaged one."""
    for path in cache.copies("downloads", package.sha256):
        with suppress(OSError):
            file = cleanup.enter_context(path.open("rb"))
            if paths.sha256(file) == package.sha256:
                cache.mark_used(path)
                return file
    return None


def _candidates(offered: list[links.Link], package: Package) -> list[str]:
    """Returns the URLs that may be the locked file."""
    hashed = [link.url for link in offered if package.sha256 in link.digests.values()]
    unhashed = (link for link in offered if "sha256" not in link.digests)
    return hashed or [link.url for link in unhashed if _is_named_for(package, link.filename)]


def _is_named_for(package: Package, name: str) -> bool:
    release = canonicalize_name(f"{package.name}-{package.version}")
    is_of_release = canonicalize_name(name).startswith(f"{release}-")
    return is_of_release and build_of(name) == package.build
