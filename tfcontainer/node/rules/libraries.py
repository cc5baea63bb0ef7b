"""Which CUDA libraries are missing or wrong, and the command that fixes that."""

from __future__ import annotations

import os
import re
import shlex
from typing import TYPE_CHECKING, Iterator

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.findings import Finding, error, finding
from tfcontainer.diagnosis.versions import dotted, numbers
from tfcontainer.node.facts import Build, Facts, Library
from tfcontainer.node.rules.installation import REBUILD, is_in_our_image, pip_install

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity

# cuDNN 9.11 dropped the GPUs before Turing.
_CUDNN_WITHOUT_VOLTA, _TURING = (9, 11), 75

_WHEEL_BY_LIBRARY = {
    "cudart": "cuda_runtime",
    "cupti": "cuda_cupti",
    "nvrtc": "cuda_nvrtc",
    "cublasLt": "cublas",
    "nvJitLink": "nvjitlink",
    **{name: name for name in ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse")},
}


def findings(facts: Facts) -> Iterator[Finding]:
    build, libraries = facts.build, facts.libraries or []
    if not build:
        return
    failed = [library for library in libraries if library.error]
    required = [library for library in failed if library.required]
    if required:
        in_wheels = all(
            re.search(r"/nvidia/\w+/lib/", _copy_off_path(lib) or "") for lib in required
        )
        cause = Cause.PIP_CUDA_WHEELS_NOT_FOUND if in_wheels else Cause.CUDA_LIBRARY_MISSING
        yield _missing_finding(facts, build, required, "error", cause, "will not use the GPU")
    cupti = [library for library in failed if "cupti" in library.name]
    if cupti:
        yield _missing_finding(
            facts, build, cupti, "info", Cause.CUPTI_MISSING, "cannot profile the GPU"
        )
    for library in libraries:
        if library.version:
            yield from _unfit_cudnn(facts, build, library)


def _missing_finding(
    facts: Facts,
    build: Build,
    libraries: list[Library],
    severity: Severity,
    cause: Cause,
    effect: str,
) -> Finding:
    names = dict.fromkeys(library.missing or library.name for library in libraries)
    evidence = list(dict.fromkeys(line for library in libraries for line in _evidence(library)))
    if build.needs_from_table:
        evidence.append(f"The build does not say what it needs; CUDA {build.cuda} is assumed.")
    summary = f"Without {', '.join(names)}, TensorFlow {build.version} {effect}."
    return finding(severity, cause, *evidence, summary=summary, fix=_fix(facts, build, libraries))


def _evidence(library: Library) -> Iterator[str]:
    if not library.missing:
        yield library.error or ""
    elif _copy_off_path(library):
        yield f"{_copy_off_path(library)} exists, but is not on the library path."
    elif library.nearby:
        yield f"{library.missing} was not found. {library.nearby[0]} is the wrong version."
    else:
        yield f"{library.missing} is not on the library path, in a wheel, CUDA_HOME or conda."
    if library.missing and library.missing != library.name:
        yield f"{library.name} needs it."


def _copy_off_path(library: Library) -> str | None:
    """Returns the path of the missing file, if it exists somewhere off the library path."""
    return next((p for p in library.nearby if os.path.basename(p) == library.missing), None)


def _fix(facts: Facts, build: Build, libraries: list[Library]) -> str:
    """Returns the command that puts these libraries on the path, and installs them if need be."""
    folders = [os.path.dirname(copy) for copy in map(_copy_off_path, libraries) if copy]
    not_installed = [
        library.missing or library.name for library in libraries if not _copy_off_path(library)
    ]
    if not not_installed:
        return _export_command(folders)
    if is_in_our_image(facts):
        return REBUILD
    wheels = [
        _WHEEL_BY_LIBRARY.get(re.split(r"[._]", name[len("lib") :])[0]) for name in not_installed
    ]
    if None in wheels:
        return (
            f"Load a module, or install a conda package, that provides {', '.join(not_installed)}."
        )
    if numbers(build.cuda) < (11,):  # NVIDIA made no wheels of these
        specs = f"cudatoolkit={build.cuda} cudnn={build.library_versions.get('cudnn', '7')}"
        export = _export_command(folders, "$CONDA_PREFIX/lib")
        return f"conda install -c conda-forge {specs} && {export}"
    return _install_command(facts, build, list(dict.fromkeys(filter(None, wheels))), folders)


def _install_command(facts: Facts, build: Build, wheels: list[str], folders: list[str]) -> str:
    cuda = numbers(build.cuda)[0]
    requirements = []
    for wheel in wheels:
        versions = _cudnn_range(facts, build) if wheel == "cudnn" else ""
        requirements.append(f"nvidia-{wheel.replace('_', '-')}-cu{cuda}{versions}")
    install_folder = os.path.dirname(build.path or "")
    if facts.request.library:
        working_folder = facts.surroundings.folder if facts.surroundings else "."
        install_folder = os.path.join(working_folder, "cuda-libraries")
        requirements = ["--target", install_folder, *requirements]
    folders = [*folders, *(f"{install_folder}/nvidia/{wheel}/lib" for wheel in wheels)]
    return f"{pip_install(facts, *requirements)} && {_export_command(folders)}"


def _export_command(folders: list[str], *unquoted: str) -> str:
    """Returns the command that puts folders first on LD_LIBRARY_PATH."""
    path = ":".join([*map(shlex.quote, dict.fromkeys(folders)), *unquoted])
    return f"export LD_LIBRARY_PATH={path}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"


def _cudnn_range(facts: Facts, build: Build) -> str:
    """Returns the versions of cuDNN that fit the build and the GPUs, like >=9.3,<10."""
    built = numbers(build.cudnn)[:2]
    if not built:
        return ""
    limit: tuple[int, ...] = (built[0] + 1,)
    if _has_gpu_before_turing(facts):
        limit = min(limit, _CUDNN_WITHOUT_VOLTA)
    return f">={dotted(built)},<{dotted(limit)}"


def _has_gpu_before_turing(facts: Facts) -> bool:
    return any(capability < _TURING for capability in facts.capabilities)


def _unfit_cudnn(facts: Facts, build: Build, cudnn: Library) -> Iterator[Finding]:
    """Reports a cuDNN that loads, but is too old for TensorFlow or too new for the GPU."""
    version = numbers(cudnn.version)[:2]
    is_measured = any(code.library == "cuDNN" and code.targets for code in facts.gpu_code)
    if version < numbers(build.cudnn)[:2]:
        cause, problem = Cause.CUDNN_VERSION_MISMATCH, f"is older than TensorFlow's {build.cudnn}"
    elif not is_measured and version >= _CUDNN_WITHOUT_VOLTA and _has_gpu_before_turing(facts):
        cause, problem = Cause.GPU_TOO_OLD, "has no code for GPUs before Turing, such as this one"
    else:
        return
    summary, fix = (
        f"cuDNN {cudnn.version} {problem}.",
        replace_cudnn_fix(facts, build, cudnn.path or ""),
    )
    yield error(cause, f"It was loaded from {cudnn.path}.", summary=summary, fix=fix)


def replace_cudnn_fix(facts: Facts, build: Build, path: str) -> str:
    """Returns the fix for a cuDNN that was loaded from this path, and will not do."""
    folder = os.path.dirname(path)
    on_path = facts.host.environment.get("LD_LIBRARY_PATH", "").split(":")
    if is_in_our_image(facts) and folder.startswith("/opt/tf/"):
        wheel = f"nvidia-cudnn-cu{numbers(build.cuda)[0]}{_cudnn_range(facts, build)}"
        return f"Add {wheel} to your requirements, and build the image again."
    is_from_a_module = folder in map(os.path.normpath, on_path) and "/nvidia/" not in folder
    if is_in_our_image(facts) or is_from_a_module:
        return f"Take {folder} out of LD_LIBRARY_PATH: unload the module that adds it."
    return _install_command(facts, build, ["cudnn"], [])
