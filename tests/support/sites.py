"""Sites as they really differ, each with a Slurm and a runtime of its own, and an ordinary user.

    with at_site(Site(setuid=True, user_namespaces=False)) as user:
        user.run("tfcontainer", "submit", "--wait", toy_image, "--", "true")

The setuid program and /dev/fuse exist only in the site's namespaces. The machine is not changed.
"""

import re
import shlex
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import slurm
from tests.support.caches import with_apptainer
from tests.support.commands import run
from tests.support.users import User, give
from tfcontainer.host import paths
from tfcontainer.packages import conda, tools

NO_USER_NAMESPACES = (sys.executable, "-IS", Path(__file__).with_name("no_user_namespaces.py"))
"""Goes before a command of root's."""


@dataclass(frozen=True)
class Site:
    """The default has an Apptainer that is not setuid, and so mounts a SIF with FUSE."""

    runtime: str | None = "apptainer"
    """The runtime on PATH: apptainer, or the name of a fixture such as `singularity`."""
    setuid: bool = False
    """Only for Apptainer: conda-forge's SingularityCE is compiled without it."""
    settings: str = ""
    """Lines for the runtime's configuration file. Each replaces its key's, but for a bind path."""
    fuse: bool = True
    user_namespaces: bool = True
    megabytes_per_core: int | None = None
    setup: str = ""
    """Shell lines that root runs in the site's namespaces. They may mount, but not write."""
    node_setup: str = ""
    """The same, for the compute nodes alone. The user's home is ./home."""


def _install_runtime(original, folder, site):
    """Returns the program of a copy that has the site's settings. Most of its files are links."""
    # Were the source a link, cp would copy that, and the original would be changed through it.
    name, source = original.name, original.parents[1].resolve()
    prefix = folder / "runtime"
    programs = {
        path: (source / path).read_bytes()
        for path in (f"bin/{name}", f"libexec/{name}/bin/starter")
    }
    if site.setuid:
        # It then works only from the prefix that it was compiled for. One as long can replace that.
        compiled = re.search(r"(?m)^PREFIX=(.*)", run(original, "buildcfg").stdout)[1]
        prefix = Path(str(prefix).ljust(len(compiled), "_"))
        for path, data in programs.items():
            programs[path] = data.replace(compiled.encode(), bytes(prefix))
    run("cp", "--recursive", "--symbolic-link", source, prefix)
    paths.remove(prefix / "etc")
    shutil.copytree(source / "etc", prefix / "etc", symlinks=True)
    for path, data in programs.items():
        (prefix / path).unlink()
        (prefix / path).write_bytes(data)
        (prefix / path).chmod(0o755)

    settings = prefix / f"etc/{name}/{name}.conf"
    replaced = set(re.findall(r"(?m)^(.*?) *=", site.settings)) - {"bind path"}
    kept = [
        line for line in settings.read_text().splitlines() if line.split(" =")[0] not in replaced
    ]
    settings.write_text("\n".join([*kept, site.settings, ""]))
    return prefix / "bin" / name


def _peculiarities(site, runtime):
    setup = [site.setup]
    if site.setuid:
        starters = shlex.quote(str(runtime.parents[1] / "libexec/apptainer/bin"))
        setup += [
            "mkdir private/starters",
            f"install -m 755 {starters}/starter private/starters/starter",
            f"install -m 4755 {starters}/starter private/starters/starter-suid",
            f"mount --bind private/starters {starters}",
        ]
    if not site.fuse:
        setup.append("chmod 600 private/fuse")
    memory = slurm.MEMORY_UNLIMITED
    if site.megabytes_per_core:
        memory = slurm.MEMORY_LIMITED.format(megabytes=site.megabytes_per_core)
    wrapper = () if site.user_namespaces else NO_USER_NAMESPACES
    return slurm.Peculiarities("\n".join(setup), site.node_setup, wrapper, memory)


@pytest.fixture(scope="session")
def oldest_singularity(downloads, big):
    """The oldest that conda-forge has, of those that read a SIF."""
    prefix = big / "oldest-singularity"
    tools.install(conda.resolve(["singularity ==3.8.6"]), prefix, prefix=prefix)
    return prefix / "bin/singularity"


@pytest.fixture(scope="session")
def users_cache(big, runtime):
    """Variables for the user's cache, at every site. It has Apptainer, and the tests' is shared."""
    settings = with_apptainer(big / "users-cache")
    give(big / "users-cache")
    return settings | {"TFCONTAINER_SHARED_CACHE": paths.cache().parent}


@pytest.fixture(scope="session")
def at_site(request, big, store, driver, runtime, installation, users_cache):
    """Starts a site for the length of a `with`, and gives its `User`."""

    @contextmanager
    def at_site(site, *, accounting=False):
        with tempfile.TemporaryDirectory(prefix="", dir=big) as name:
            folder = Path(name)
            folder.chmod(0o755)
            (folder / "home").mkdir()
            program = None
            if site.runtime:
                is_pinned = site.runtime == "apptainer"
                original = runtime if is_pinned else request.getfixturevalue(site.runtime)
                program = _install_runtime(original, folder, site)
            options = {"accounting": accounting, "peculiarities": _peculiarities(site, program)}
            with slurm.running(folder, store, driver, "24.11", **options) as cluster:
                yield User(cluster, installation, program, **users_cache)

    return at_site
