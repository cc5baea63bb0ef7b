"""Whether TensorFlow and NVIDIA's libraries have code for each GPU, or can compile it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from tfcontainer.diagnosis.causes import Cause, Setting
from tfcontainer.diagnosis.findings import Finding, error, finding, warning
from tfcontainer.diagnosis.versions import capability, numbers
from tfcontainer.node import catalogue, fit
from tfcontainer.node.facts import Build, Facts, Gpu, GpuCode
from tfcontainer.node.fit import Fit
from tfcontainer.node.rules.libraries import replace_cudnn_fix

if TYPE_CHECKING:
    from tfcontainer.diagnosis.findings import Severity

_MAX_CACHE_BYTES = 1 << 32  # the most that the driver accepts


def findings(facts: Facts, setting: Setting) -> Iterator[Finding]:
    build, gpus = facts.build, facts.gpus
    if not build:
        return
    first_of_each_type = {gpu.capability: gpu for gpu in reversed(gpus) if gpu.capability}
    for gpu in sorted(first_of_each_type.values(), key=lambda gpu: gpu.index):
        if fit.is_too_new_for_cuda(build.cuda, gpu.capability):
            yield _outdated_cuda_finding(facts, build, gpu, setting)
        else:
            yield from _for_gpu(facts, build, gpu)


def stack_fits(stack: str, setting: Setting) -> str:
    """Returns the sentence that recommends a stack."""
    if setting.tfcheck:
        return f"TensorFlow {stack} fits the node."
    return f"This fits the node: tfcontainer build --stack {stack}"


def _for_gpu(facts: Facts, build: Build, gpu: Gpu) -> Iterator[Finding]:
    libraries = _code_by_library(facts, build)
    fits = {code.library: fit.of_library(code, gpu.capability) for code in libraries}
    lacking = [code for code in libraries if fits[code.library] is Fit.CANNOT_WORK]
    essential = [code for code in lacking if code.library in fit.ESSENTIAL]
    if essential:
        yield _no_code_finding("error", facts, gpu, essential[0])
        return
    tensorflow_compiles = fits.get(fit.TENSORFLOW) is Fit.COMPILES
    if tensorflow_compiles and fit.compiler_aborts(build.version, gpu.capability):
        evidence = "It compiles some kernels as it runs, and its compiler aborts on this GPU."
        yield error(Cause.GPU_TOO_NEW, evidence, summary=_summary(facts, gpu, libraries[0]))
        return
    compiling = [
        code
        for code in libraries
        if code.library in fit.ESSENTIAL and fits[code.library] is Fit.COMPILES
    ]
    if compiling:
        yield _compiling_finding(facts, gpu, compiling)
    for code in lacking:
        if not (code.library == "NCCL" and len(facts.gpus) == 1):  # one GPU needs no NCCL
            yield _no_code_finding("warning", facts, gpu, code)


def _outdated_cuda_finding(facts: Facts, build: Build, gpu: Gpu, setting: Setting) -> Finding:
    """Names the oldest stack that fits, since code for CUDA 10 seldom runs on the newest."""
    ways_on = ["Ask for a GPU from before the A100, such as a V100 or a T4, or run on the CPU."]
    if numbers(build.version) < (2,):
        ways_on.append("To keep TensorFlow 1.15, use NVIDIA's own container of it.")
    driver_cuda = facts.driver.cuda if facts.driver else None
    stacks = catalogue.fitting(facts.capabilities, driver_cuda or "")
    if stacks:
        ways_on.append(f"Or move to a later TensorFlow. {stack_fits(stacks[-1]['name'], setting)}")
    return error(
        Cause.GPU_TOO_NEW,
        "The driver would compile the kernels for it, but they can fail or give wrong results.",
        summary=f"{_gpu_in_words(gpu)}, which CUDA {build.cuda} does not support.",
        fix=" ".join(ways_on),
    )


def _code_by_library(facts: Facts, build: Build) -> list[GpuCode]:
    """Returns each library's GPU code, with TensorFlow's first.

    If TensorFlow's binaries could not be read, its own description of the build is used.
    """
    measured = [code for code in facts.gpu_code if code.targets]
    if not build.capabilities or any(code.library == fit.TENSORFLOW for code in measured):
        return sorted(measured, key=lambda code: code.library != fit.TENSORFLOW)
    targets = [*(f"sm_{n}" for n in build.capabilities), *(f"compute_{n}" for n in build.ptx)]
    return [GpuCode(fit.TENSORFLOW, build.path or "", targets, is_complete=True), *measured]


def _no_code_finding(severity: Severity, facts: Facts, gpu: Gpu, code: GpuCode) -> Finding:
    built_for = [fit.capability_of(target) for target in code.targets]
    cause, fix = Cause.GPU_ARCH_NOT_BUILT, ""
    if gpu.capability < min(built_for):
        cause = Cause.GPU_TOO_OLD
    elif gpu.capability > max(built_for):
        cause = Cause.GPU_TOO_NEW
    evidence = []
    if code.library != fit.TENSORFLOW:
        evidence.append(f"It was loaded from {code.path}.")
    if code.library not in fit.ESSENTIAL:
        evidence.append(f"Only the ops that use {code.library} will fail.")
    if cause is Cause.GPU_TOO_NEW:
        ptx = [t for t in code.elementwise or code.targets if t.startswith("compute")]
        if ptx:
            target = ptx[-1].replace("compute", "sm")
            evidence.append(
                f"Its PTX is for {target} alone, so the driver cannot compile it for this GPU."
            )
        else:
            evidence.append("It has no PTX for the driver to compile.")
    if cause is Cause.GPU_TOO_OLD and code.library == "cuDNN" and facts.build:
        fix = replace_cudnn_fix(facts, facts.build, code.path)
    return finding(severity, cause, *evidence, summary=_summary(facts, gpu, code), fix=fix)


def _compiling_finding(facts: Facts, gpu: Gpu, libraries: list[GpuCode]) -> Finding:
    names = ", ".join(code.library for code in libraries)
    evidence = [f"The driver compiles the kernels of {names} at first use, which takes minutes."]
    evidence.extend(_cache_advice(facts))
    return warning(Cause.GPU_TOO_NEW, *evidence, summary=_summary(facts, gpu, libraries[0]))


def _cache_advice(facts: Facts) -> Iterator[str]:
    environment, surroundings = facts.host.environment, facts.surroundings
    if environment.get("CUDA_CACHE_DISABLE") == "1":
        yield "Every job will compile them again, unless you unset CUDA_CACHE_DISABLE."
    elif surroundings and not surroundings.compile_cache_is_writable:
        yield (
            f"Every job will compile them again, as {surroundings.compile_cache} cannot be "
            "written to. Set CUDA_CACHE_PATH to a folder of yours that all nodes see."
        )
    elif surroundings:
        yield f"It keeps them in {surroundings.compile_cache}, so only the first job waits."
    if "CUDA_CACHE_MAXSIZE" not in environment:
        yield f"Give that cache room: export CUDA_CACHE_MAXSIZE={_MAX_CACHE_BYTES}"


def _summary(facts: Facts, gpu: Gpu, code: GpuCode) -> str:
    versions = {
        fit.TENSORFLOW: facts.build.version if facts.build else None,
        "cuDNN": next((each.version for each in facts.libraries or [] if each.version), None),
    }
    name = " ".join(filter(None, [code.library, versions.get(code.library)]))
    built_for = ", ".join(map(capability, sorted(set(map(fit.capability_of, code.targets)))))
    return f"{_gpu_in_words(gpu)}, and {name} has code for {built_for}."


def _gpu_in_words(gpu: Gpu) -> str:
    return f"GPU {gpu.index} ({gpu.name}) has compute capability {capability(gpu.capability)}"
