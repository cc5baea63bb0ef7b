"""Converts a script's file for this machine, and checks that the result can run here."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import webencodings
from packaging.utils import canonicalize_name

from tfcontainer.host import process, shell, textfile
from tfcontainer.host.errors import Error
from tfcontainer.launch import binds as job_binds
from tfcontainer.launch import sites
from tfcontainer.launch.convert import Contents, Conversion, Target, convert
from tfcontainer.launch.convert.programs import PYTHON
from tfcontainer.runtime import apptainer, labels

_ORDER = "name the image, and then the script: tfcontainer convert tf.sif job.sbatch"
_IMAGE_PROGRAMS = "opt/tf/bin"
_SYSTEM_PATH = ("/bin", "/usr/bin", "/usr/local/bin")
_RESETS_PATH = re.compile(
    r"\A#!.* (-l|--login)\b|^#.*--export[= ]NONE|^[^#\n]*\b(module|ml) .*\b(purge|reset)\b", re.M
)
_LOADS_RUNTIME = re.compile(r"^[^#\n]*(\b(module|ml) |PATH=).*(apptainer|singularity)", re.M | re.I)


def convert_file(
    script: Path, image: Path, site: str | None, binds: tuple[str, ...]
) -> tuple[Conversion, list[str]]:
    """Returns the converted script, and warnings of what could stop its job."""
    if image.exists() and not labels.is_image(image):
        raise Error(f"{image} is neither a SIF nor a folder image.", fix=_ORDER)
    text = _read(script)
    # A script may be written before its image is built.
    description = labels.read(image) if image.exists() else labels.Description({})
    has_cuda = not description.is_cpu_only
    options, contents = _options(site, binds), _contents(image, description)
    target = Target(_launcher(), str(image.absolute()), has_cuda, options, contents)
    conversion = convert(text, target)
    _require_valid_bash(text, conversion.script, script)

    warnings = []
    if not image.exists():
        warnings.append(f"there is no image {image} yet. Build it before you submit the script.")
    if conversion.asks_for_gpus and not has_cuda:
        warnings.append(f"{image} has no CUDA, so the job would hold a GPU and train on the CPU.")
    if conversion.in_image:
        warnings += _start_warnings(target, sites.find(site), text)
    return conversion, warnings


def _contents(image: Path, description: labels.Description) -> Contents:
    """Returns what the image has. Only tfcontainer's images list their packages."""
    lock = description.lock(image)
    if not lock:
        return Contents(description.own.get("tensorflow", ""))
    packages = {str(canonicalize_name(each.name)): each.version for each in lock.packages}
    programs, tools = set(), set()
    for name, is_python in _programs(image):
        if is_python:
            programs.add(name)
        elif not PYTHON.fullmatch(name) and not shutil.which(name, path=":".join(_SYSTEM_PATH)):
            tools.add(name)
    return Contents(description.own["tensorflow"], packages, frozenset(programs), frozenset(tools))


def _programs(image: Path) -> list[tuple[str, bool]]:
    """Returns each program's name and whether it is Python; none if the image cannot start."""
    count = ["grep", "-IRc", "--max-count=1", "^#!.*python"]
    runtime = apptainer.site_runtime() or apptainer.pinned_path()
    if image.is_dir():
        result = process.run([*count, "--", image / _IMAGE_PROGRAMS])
    elif runtime.exists():
        with tempfile.TemporaryDirectory() as work:
            command = [*count, f"/{_IMAGE_PROGRAMS}"]
            result = apptainer.execute(runtime, image.absolute(), command, work=Path(work))
    else:
        return []
    rows = re.findall(rf"{_IMAGE_PROGRAMS}/([^/\n]+):([01])$", result.output, re.MULTILINE)
    return [(name, matches == "1") for name, matches in rows]


def _start_warnings(target: Target, site: sites.Site, script: str) -> Iterator[str]:
    """Yields why the job might fail to start tfcontainer, or the container runtime."""
    if process.run([*target.program, "--version"], env=_bare_shell()).status:
        yield (
            "this tfcontainer starts only with your shell's settings, such as a module's Python. "
            "Keep that module loaded in the script, or install tfcontainer with another Python."
        )
    if site.runtime or site.setup:
        return
    runtime = apptainer.site_runtime()
    if runtime:
        may_leave_path = str(runtime.parent) not in _SYSTEM_PATH and _RESETS_PATH.search(script)
        if may_leave_path and not _LOADS_RUNTIME.search(script):
            yield (
                f"the script resets its PATH, and so may not find {runtime}. "
                "Load that program's module in it, or add its folder to PATH there."
            )
    elif not apptainer.pinned_path().exists():  # a compute node may have no network to fetch it
        yield (
            "there is no apptainer or singularity here. Load its module in the script, or have "
            "tfcontainer fetch one before you submit: tfcontainer run --gpus 0 IMAGE -- true"
        )


def _read(script: Path) -> str:
    """Returns the script, byte for byte. Refuses one that is empty, or is not for a shell."""
    data = textfile.read_bytes(script, fix=_ORDER)
    try:
        text: str = webencodings.decode(data, "utf-8", errors="surrogateescape")[0]
    except UnicodeDecodeError as error:
        raise Error(f"{script} is damaged UTF-16.", fix="save the file as UTF-8.") from error
    if "\0" in text:
        raise Error(f"{script} is not text.", fix=_ORDER)
    if text.partition("\n")[0].endswith("\r"):  # saved on Windows, which sbatch refuses
        text = text.replace("\r\n", "\n")
    if not text.strip():
        raise Error(
            f"{script} is empty.",
            fix="send the output to another file: the shell empties the one after > at once.",
        )
    interpreter = re.match(r"#! *(?:\S*/env +(?:-\S+ +)*)?(\S+)", text)
    if script.suffix == ".py" or (interpreter and Path(interpreter[1]).name not in shell.SHELLS):
        raise Error(
            f"{script} is not a script for bash or sh.",
            fix="put 'tfcontainer run IMAGE --' before its Python yourself, or use submit.",
        )
    return text


def _require_valid_bash(before: str, after: str, script: Path) -> None:
    """Raises an Error if bash finds a syntax error in the converted script.

    The parser that guided the changes is not bash's own, and may have misread it.
    """
    command = ["bash", "-n", "-O", "extglob"]
    result = process.run(command, stdin=after, env=_bare_shell())
    if not result.status:
        return
    original = process.run(command, stdin=before, env=_bare_shell())
    if original.status:
        original.require(f"{script} is not valid bash.", fix="correct it, and convert it again.")
    raise Error(
        f"{script} could not be converted without breaking it.",
        evidence=result.output,
        fix="put 'tfcontainer run IMAGE --' before its Python yourself.",
    )


def _launcher() -> tuple[str, ...]:
    """Returns the words that start tfcontainer, by full path: a job may lack this PATH."""
    for program in (Path(sys.argv[0]), Path(sysconfig.get_path("scripts"), "tfcontainer")):
        if program.name == "tfcontainer" and program.is_file():
            return (os.path.abspath(program),)
    return sys.executable, "-m", "tfcontainer"


def _options(site: str | None, binds: tuple[str, ...]) -> tuple[str, ...]:
    """Checks --site and --bind, and returns them as options for `run`.

    Their paths are made absolute, since the script may change folders.
    """
    options = []
    if site:
        sites.find(site)
        options += ["--site", os.path.abspath(site) if os.path.isfile(site) else site]
    for bind in binds:
        job_binds.parse(bind)
        is_expanded_later = bind.startswith(("$", "~"))
        options += ["--bind", bind if is_expanded_later else os.path.join(Path.cwd(), bind)]
    return tuple(options)


def _bare_shell() -> dict[str, str]:
    """Returns the environment of a job that has loaded no module."""
    return {"PATH": os.defpath, "HOME": os.path.expanduser("~")}
