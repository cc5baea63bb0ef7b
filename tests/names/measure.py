"""Measures a stack's names, and the NumPy releases that it trains with.

Its Python packages go into a plain environment, where NumPy and Keras are quick to replace.
"""

import functools
import json
import os
import subprocess
from contextlib import contextmanager

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from tests.support.commands import ROOT
from tfcontainer.host import paths
from tfcontainer.packages import core, indexes, links, tools, uv_command
from tfcontainer.packages.user_requirements import UserRequirements
from tfcontainer.resolve import stack

# For the releases that bring no Keras. From 2.4, the package only passes tf.keras on.
STANDALONE_KERAS = {
    "1.15": ["2.1.6", "2.2.4", "2.2.5", "2.3.1"],
    "2.0": ["2.3.1"],
    "2.1": ["2.3.1"],
    "2.2": ["2.4.3"],
    "2.3": ["2.4.3"],
    "2.4": ["2.4.3"],
}
FIRST_FOR_AMPERE = Version("2.4")
"""--tf1-compat is of no use on an earlier release, which runs on the same GPUs as 1.15."""
OLDEST_NUMPY = Version("1.16")
TRIAL = "import {0}; from tfcontainer.node import small_fit; small_fit.{1}({2})"


class Environment:
    def __init__(self, folder, python):
        self.folder, self.python = folder, folder / "env/bin/python"
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "env"], check=True)

    def install(self, *arguments):
        command = ["pip", "install", f"--python={self.python}", *arguments]
        result = uv_command.run(command, self.folder, indexes.configured(), {})
        assert result.status == 0, result.output

    def run(self, *arguments, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        env |= {"HOME": str(self.folder), "PYTHONPATH": str(ROOT), **variables}
        env["PYTHONPYCACHEPREFIX"] = str(self.folder / "bytecode")
        command = [self.python, *arguments]
        return subprocess.run(command, env=env, cwd=self.folder, capture_output=True, text=True)

    def describe(self, *libraries, **variables):
        """Returns what probe.py finds."""
        output = self.folder / "description.json"
        result = self.run("-m", "tests.names.probe", output, *libraries, **variables)
        assert result.returncode == 0, result.stderr
        return json.loads(output.read_text())

    def passes(self, trial, library="tensorflow"):
        """Whether a function of node/small_fit.py works with this library's Keras."""
        keras = "tensorflow.keras" if library == "tensorflow" else library
        return self.run("-c", TRIAL.format(library, trial, keras)).returncode == 0

    def declared_numpy(self, tensorflow):
        """Returns the releases of NumPy that the installed TensorFlow says that it accepts."""
        name = tensorflow.name.replace("-", "_")
        [metadata] = self.folder.glob(f"env/lib/*/site-packages/{name}-*.dist-info/METADATA")
        lines = metadata.read_text().splitlines()
        declared = [line for line in lines if line.startswith("Requires-Dist: numpy")]
        return Requirement(declared[-1].removeprefix("Requires-Dist: ")).specifier


@contextmanager
def environment_for(lock):
    """Yields an empty environment of the lock's Python."""
    with tools.python_for(lock) as python, paths.temporary_with_locks("names") as folder:
        yield Environment(folder, python)


@contextmanager
def installed(lock):
    """Yields an environment with the lock's Python and its wheels."""
    pins = {package.name: f"{package.name}=={package.version}" for package in lock.pypi}
    with environment_for(lock) as environment:
        environment.install("--no-deps", *pins.values(), "wrapt")  # some have conda's wrapt
        yield environment


def of_release(release):
    """Returns a description for each column of each table, and what trains and saves."""
    lock = stack.find(f"{release}-cpu").lock()
    standalone = STANDALONE_KERAS.get(release, [])
    legacy = {"TF_USE_LEGACY_KERAS": "1"} if lock.version("tf-keras") else {}
    with installed(lock) as environment:
        own = environment.describe("tensorflow", *([] if standalone else ["keras"]))
        tables = {"tensorflow": {release: own}, "keras": {} if standalone else {release: own}}
        if Version(release) >= FIRST_FOR_AMPERE:
            tables["tf1-compat"] = {release: environment.describe("--tf1-compat", **legacy)}
        if legacy:
            tables["tf_keras"] = {release: environment.describe("tf_keras", **legacy)}
        saves = environment.passes("save")
        for keras in standalone:
            environment.install(f"keras=={keras}", f"numpy=={lock.version('numpy')}")
            tables["keras"][f"{release}+{keras}"] = environment.describe("keras")
        return {"tables": tables, "saves": saves, "numpy": _numpy_bounds(environment, lock)}


def _numpy_bounds(environment, lock):
    """Works inwards from each end, since a failure is quick and the first success ends the search.

    The upper end is sought past what TensorFlow declares, as its earlier patches declare less.
    """
    locked = Version(core.series(lock.version("numpy")))
    available = numpy_releases(lock.version("python"))
    upper = lower = ""
    for series in sorted((each for each in available if each > locked), reverse=True):
        environment.install("--no-deps", f"numpy=={max(available[series])}")
        if environment.passes("fit"):
            break
        upper = f"<{series}"
    tensorflow = next(package for package in lock.pypi if package.name in core.TENSORFLOW)
    declared = environment.declared_numpy(tensorflow)
    accepted = [series for series in sorted(available) if any(declared.filter(available[series]))]
    for series in accepted:
        oldest = min(declared.filter(available[series]))
        environment.install(f"numpy=={oldest}", f"{tensorflow.name}=={tensorflow.version}")
        if environment.passes("fit"):
            lower = f">={series}" if series != accepted[0] else ""
            return ",".join(filter(None, [lower, upper]))
    raise AssertionError("it trains with no NumPy")


def of_numpy():
    """Returns a description of each series of NumPy, by its name."""
    locks = {}
    for release in reversed(stack.releases()):
        lock = stack.find(f"{release}-cpu").lock()
        locks.setdefault(core.series(lock.version("python")), lock)
    described, earlier_names = {}, {}
    for python, lock in locks.items():
        with environment_for(lock) as environment:
            for series, versions in sorted(numpy_releases(python).items()):
                if series < OLDEST_NUMPY or str(series) in described:
                    continue
                environment.install(f"numpy=={max(versions)}")
                found = environment.describe("numpy", EARLIER_NAMES=json.dumps(earlier_names))
                described[str(series)] = found
                for entry in found["objects"]:
                    if entry["kind"] == "module" and entry["home"].count(".") < 2:
                        known = {*earlier_names.get(entry["home"], ()), *entry.get("members", ())}
                        earlier_names[entry["home"]] = sorted(known)
    return {"tables": {"numpy": described}}


@functools.cache
def numpy_releases(python):
    """Returns the releases of NumPy that have wheels for this Python, by their series."""
    interpreter = "cp" + core.series(python).replace(".", "")
    source = links.usual_sources("numpy", indexes.configured())[0]
    found = {}
    for link in links.of_source(source, links.client_for(UserRequirements())):
        if link.is_yanked or not link.filename.endswith("x86_64.whl"):
            continue
        _, version, _, tags = parse_wheel_filename(link.filename)
        fits = any(
            t.interpreter == interpreter and t.platform.startswith("manylinux") for t in tags
        )
        if fits and not version.is_prerelease:
            found.setdefault(Version(core.series(str(version))), set()).add(version)
    return found
