"""Imports installed distributions, and says which do not import. A build runs this in its image.

    python -m tfcontainer.node.imports SECONDS NAME...

One child imports them in turn, so that TensorFlow loads once. After a failure, a new one goes on.
"""

from __future__ import annotations

import csv
import importlib
import json
import multiprocessing
import os
import re
import signal
import sys
import sysconfig
import tempfile
import time
import traceback
from enum import Enum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from tfcontainer.node.isolation import signal_name

MARK = "imports: "
"""Starts the one line of output, which maps each name to its `Failure`, or to null."""
# Some wheels put these beside their own package by mistake.
_STRAY_MODULES = re.compile(r"tests?|testing|docs?|examples?|benchmarks?|scripts?|setup|conftest")
_MOST_MODULES = 3
_MOST_CAUSES = 10
_WORK_AT_TOP_LEVEL = re.compile(
    rb"^((for|while|with) |[\w.]+\(|\w.*(parse_args|argv|open\(|\.(load|read|fit)))", re.MULTILINE
)
_LACKS_A_MODULE = re.compile(r"ModuleNotFoundError|qtpy\.QtBindingsNotFoundError")
_NO_GPU = re.compile(
    r"lib(cuda|nvcuvid|nvoptix)\.so|libnvidia-|(CUDA|NVIDIA) driver|cuInit|NVML Shared Library"
    r"|CUDA_ERROR_NO_DEVICE|cudaError(NoDevice|InsufficientDriver)"
    r"|\b(no|needs an?|requires an?) (CUDA[- ]\w+ |CUDA |NVIDIA )?(GPUs?|CUDA devices?)\b"
    r"|no CUDA-capable device|GPU (device )?(is )?(not (found|available)|required)"
    r"|^(Index|Assertion)Error.*(physical_devices|\bgpus\b|cuda\.is_available)",
    re.IGNORECASE | re.MULTILINE,
)


class Kind(str, Enum):
    BROKEN = "broken"
    NEEDS_GPU = "needs-gpu"
    UNDECIDED = "undecided"
    """The build machine's time or memory ran out, which says nothing about the package."""
    UNUSED = "unused"
    """What failed is nothing that a user is sure to import."""


class Failure(NamedTuple):
    kind: Kind
    message: str


class Distribution(NamedTuple):
    modules: list[str]
    """The one that a user would import, or several if that cannot be told."""
    is_dependency: bool = False
    """Whether another distribution requires it. Freezes list many that nobody imports."""


def distributions(site_packages: Path) -> dict[str, Distribution]:
    """Returns the installed distributions, by name."""
    infos = [*site_packages.glob("*.dist-info"), *site_packages.glob("*.egg-info")]
    required = {name for info in infos for name in _requirements(info)}
    found = {}
    for info in infos:
        name = _normalised(info.stem.partition("-")[0])
        if (info / "RECORD").is_file():
            with (info / "RECORD").open(encoding="utf-8", errors="replace", newline="") as file:
                top_level = _top_level_modules([row[0] for row in csv.reader(file) if row])
        elif (info / "top_level.txt").is_file():
            top_level = (info / "top_level.txt").read_text(encoding="utf-8").split()
        else:
            top_level = []
        found[name] = Distribution(_main_modules(name, top_level, site_packages), name in required)
    return found


def _requirements(info: Path) -> list[str]:
    if not (info / "METADATA").is_file():
        return []
    text = (info / "METADATA").read_text(encoding="utf-8", errors="replace")
    names = re.findall(r"(?m)^Requires-Dist: *(?!.*\bextra *==)([\w.-]+)", text)
    return [_normalised(name) for name in names]


def _main_modules(name: str, top_level: list[str], site_packages: Path) -> list[str]:
    """Returns the modules that stand for a distribution."""
    public = [module for module in top_level if "._" not in f".{module}"]
    same_name = [module for module in public if _normalised(module) == name]
    if same_name:
        return same_name
    modules = [module for module in public if not _STRAY_MODULES.fullmatch(module)]
    # As yaml is of PyYAML, and dateutil of python-dateutil.
    bare_name = re.sub(r"^(python-|py-?)|-(python|py)$", "", name)
    if bare_name in map(_normalised, modules):
        return [module for module in modules if _normalised(module) == bare_name]
    modules = [module for module in modules if not _is_script(site_packages / f"{module}.py")]
    return modules[:_MOST_MODULES]


def _is_script(file: Path) -> bool:
    """Whether importing the file would set it to work, as it would a project's train.py."""
    return file.is_file() and bool(_WORK_AT_TOP_LEVEL.search(file.read_bytes()))


def _top_level_modules(paths: list[str]) -> list[str]:
    """Returns the outermost packages and modules that these files make up.

    For a namespace, such as `google`, these are the packages inside it.
    """
    names = set()
    files = set(paths)
    for path in paths:
        *folders, last = path.split("/")
        parts = [*folders, last.partition(".")[0]]
        if last.endswith((".py", ".so")) and all(map(str.isidentifier, parts)):
            depths = range(1, len(parts))
            depth = next((n for n in depths if "/".join([*parts[:n], "__init__.py"]) in files), 0)
            if depth or not folders:
                names.add(".".join(parts[: depth or 1]))
    return sorted(names, key=lambda name: (name.count("."), name))


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _failure_of(error: BaseException) -> Failure:
    """Judges by all of a chain of exceptions, each with the line that raised it."""
    messages: list[str] = []
    evidence = []
    cause: BaseException | None = error
    while cause and len(messages) < _MOST_CAUSES:
        text = "".join(traceback.format_exception_only(type(cause), cause))
        messages.append(" ".join(text.split()))
        last_lines = [frame.line or "" for frame in traceback.extract_tb(cause.__traceback__)[-1:]]
        evidence.append(" ".join([messages[-1], *last_lines]))
        cause = cause.__cause__ or cause.__context__
    kind = Kind.NEEDS_GPU if _NO_GPU.search("\n".join(evidence)) else Kind.BROKEN
    return Failure(kind, messages[0][:500])


def _import_each(modules: list[str], results: Connection) -> None:
    """Runs in the child: imports each module, and sends None or the failure."""
    with open(os.devnull, "r+") as null:
        for descriptor in (0, 1, 2):
            os.dup2(null.fileno(), descriptor)
    for name in modules:
        try:
            importlib.import_module(name)
        except BaseException as error:  # some call sys.exit
            results.send(_failure_of(error))
            return
        results.send(None)


def _import_until_failure(
    modules: list[str], seconds: float, deadline: float
) -> list[Failure | None]:
    """Imports in one child process, and returns None or the failure for each module tried.

    The last result is a failure, unless all imported or the time is up.
    """
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_import_each, args=(modules, theirs))
    child.start()
    theirs.close()
    results: list[Failure | None] = []
    while len(results) < len(modules) and not any(results) and time.monotonic() < deadline:
        if not ours.poll(seconds):
            results.append(Failure(Kind.UNDECIDED, f"it took over {seconds:g} s"))
            break
        try:
            results.append(ours.recv())
        except EOFError:
            child.join()
            status = child.exitcode or 0
            how = signal_name(-status) if status < 0 else f"exit status {status}"
            kind = Kind.UNDECIDED if status == -signal.SIGKILL else Kind.BROKEN
            results.append(Failure(kind, f"Python ended with {how}"))
    child.kill()
    child.join()
    return results


def check(asked: dict[str, Distribution], seconds: float) -> dict[str, Failure | None]:
    """Returns each distribution's failure, or None if it imports.

    Each module has `seconds`, and all together five times that.
    """
    deadline = time.monotonic() + 5 * seconds
    waiting = list(dict.fromkeys(module for each in asked.values() for module in each.modules))
    outcomes: dict[str, Failure | None] = {}
    while waiting and time.monotonic() < deadline:
        results = _import_until_failure(waiting, seconds, deadline)
        if len(results) > 1 and results[-1]:
            results.pop()  # an earlier import may be to blame, so it gets a fresh Python
        outcomes.update(zip(waiting, results))
        waiting = waiting[len(results) :]
    for module in waiting:
        outcomes[module] = Failure(Kind.UNDECIDED, "the time ran out before its turn")
    return {name: _judge(each, outcomes) for name, each in asked.items()}


def _judge(distribution: Distribution, outcomes: dict[str, Failure | None]) -> Failure | None:
    """Returns a distribution's failure, from those of its modules."""
    failures = list(filter(None, (outcomes[module] for module in distribution.modules)))
    if not failures:
        return None
    failure = failures[0]
    if failure.kind != Kind.BROKEN:
        return failure
    # matplotlib-inline comes with every IPython, and imports only where there is a matplotlib.
    lacks_optional_part = distribution.is_dependency and _LACKS_A_MODULE.match(failure.message)
    others_import = len(failures) < len(distribution.modules)
    if lacks_optional_part or others_import:
        return Failure(Kind.UNUSED, failure.message)
    return failure


def main(seconds: str, *names: str) -> None:
    installed = distributions(Path(sysconfig.get_path("purelib")))
    asked = {name: installed[name] for name in names if name in installed}
    asked = {name: distribution for name, distribution in asked.items() if distribution.modules}
    # Packages write caches as they load, and a window cannot open.
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, MPLBACKEND="Agg", NUMBA_CACHE_DIR=home, NO_GCE_CHECK="true")
        os.chdir(home)
        print(MARK + json.dumps(check(asked, float(seconds))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
