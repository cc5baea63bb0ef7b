"""Whether TensorFlow is there, is the intended one, and has Python packages that fit."""

from __future__ import annotations

import shlex
from typing import Iterator

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error, finding, passed, warning
from tfcontainer.diagnosis.versions import allows, numbers
from tfcontainer.node.facts import Build, Facts

REBUILD = "Rebuild the image, and remove any bind or --env that covers /opt/tf."

_CHANGE_REQUIREMENTS = "Correct the versions in your requirements, and build the image again."
_CAUSE_BY_ROUTE = {"PYTHONPATH": Cause.PYTHONPATH_LEAK, "~/.local": Cause.USER_SITE_LEAK}
_CAUSE_BY_PACKAGE = {"numpy": Cause.NUMPY_ABI_MISMATCH, "protobuf": Cause.PROTOBUF_MISMATCH}


def is_in_our_image(facts: Facts) -> bool:
    """Whether the TensorFlow under test is the one in a tfcontainer image, which is read-only."""
    path = facts.build.path if facts.build else None
    return bool(facts.host.image) and (not path or path.startswith("/opt/tf/"))


def pip_install(facts: Facts, *requirements: str) -> str:
    """Returns the command line that installs these into the Python under test."""
    words = [facts.request.python or "python3", "-m", "pip", "install", *requirements]
    return " ".join(map(shlex.quote, words))


def findings(facts: Facts) -> Iterator[Finding]:
    build = facts.build
    if not facts.host.has_avx:
        yield error(Cause.CPU_NO_AVX)
    if not build:
        return
    if not build.path:
        summary = f"{facts.request.python} (Python {build.python}) has no TensorFlow."
        yield error(Cause.TENSORFLOW_MISSING, summary=summary)
        return
    hidden = list(_hidden_packages(facts, build))
    yield from hidden
    if not facts.request.cpu and not build.has_cuda and passed(hidden):
        summary = f"This TensorFlow {build.version} was built without CUDA, so it uses no GPU."
        yield error(Cause.CPU_ONLY_BUILD, f"It is in {build.path}.", summary=summary)
    if build.version:
        yield from _mismatches(facts, build)
        yield from _unfit_add_ons(facts, build, build.version)
    if build.has_cuda and not facts.request.cpu:
        yield from _overwritten_wheels(facts, build)
    legacy = facts.host.environment.get("TF_USE_LEGACY_KERAS", "").lower() in ("1", "true")
    if legacy and build.python and all(package.name != "tf_keras" for package in build.packages):
        yield warning(Cause.TF_KERAS_MISSING, "TF_USE_LEGACY_KERAS is set.")


def _hidden_packages(facts: Facts, build: Build) -> Iterator[Finding]:
    """Reports packages from PYTHONPATH or ~/.local that hide the environment's own."""
    for route, cause in _CAUSE_BY_ROUTE.items():
        hiding = [package for package in build.packages if package.hides_own_copy_through == route]
        if hiding:
            names = [package.name for package in hiding]
            # In our image, PYTHONPATH comes first only where the user has asked for that.
            is_mistake = facts.host.image and route != "PYTHONPATH" and "tensorflow" in names
            yield finding(
                "error" if is_mistake else "warning",
                cause,
                *(f"{package.name} comes from {package.path}" for package in hiding),
                summary=f"{route} hides this environment's own {', '.join(names)}.",
            )


def _mismatches(facts: Facts, build: Build) -> Iterator[Finding]:
    """Warns of a NumPy or protobuf that TensorFlow does not allow.

    These are not errors, since some such pairs work. A full check tries the import.
    """
    for package in build.packages:
        wanted = package.wanted
        # These releases came out before the versions that break them, and so set no upper bound.
        if package.name == "protobuf" and numbers(build.version) < (2, 10) and "<" not in wanted:
            wanted = f"{wanted},<3.21".lstrip(",")
        if package.name == "numpy" and numbers(build.version) < (2, 18) and "<" not in wanted:
            wanted = f"{wanted},<2".lstrip(",")
        if (
            package.name in _CAUSE_BY_PACKAGE
            and package.version
            and not allows(wanted, package.version)
        ):
            yield warning(
                _CAUSE_BY_PACKAGE[package.name],
                f"It is in {package.path}.",
                summary=f"TensorFlow {build.version} needs {package.name} {wanted}, "
                f"and this is {package.version}.",
                fix=pip_install(facts, package.name + wanted),
            )


def _unfit_add_ons(facts: Facts, build: Build, version: str) -> Iterator[Finding]:
    """Warns of add-ons for another TensorFlow. The program may never import them."""
    if "dev" in version:
        return  # no release of an add-on names a nightly
    for add_on in build.add_ons:
        if not any(allows(wanted, version) for wanted in add_on.wants):
            # With TensorFlow pinned, pip picks the release that fits it.
            install = pip_install(facts, "--upgrade", add_on.name, f"tensorflow=={version}")
            yield warning(
                Cause.PACKAGE_VERSION_MISMATCH,
                summary=f"{add_on.name} {add_on.version} is for TensorFlow {add_on.wants[0]}, "
                f"and this is {version}.",
                fix=_CHANGE_REQUIREMENTS if is_in_our_image(facts) else install,
            )


def _overwritten_wheels(facts: Facts, build: Build) -> Iterator[Finding]:
    """Warns of NVIDIA wheels that install the same file.

    This is not an error, since TensorFlow's own copy may be the one that was written last.
    """
    if not build.shared_files:
        return
    suffix = f"-cu{(build.cuda or '').partition('.')[0]}=="
    own = [wheel for file in build.shared_files for wheel in file.wheels if suffix in wheel]
    fix = ""
    if is_in_our_image(facts):
        fix = _CHANGE_REQUIREMENTS
    elif own:
        restore = pip_install(facts, "--force-reinstall", "--no-deps", *own)
        fix = f"Move what needs the other CUDA to an environment of its own, then: {restore}"
    evidence = (f"{' and '.join(f.wheels)} each install {f.path}" for f in build.shared_files)
    yield warning(Cause.CUDA_WHEEL_CONFLICT, *evidence, fix=fix)
