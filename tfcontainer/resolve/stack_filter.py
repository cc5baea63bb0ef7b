"""Lists the stacks that run on a GPU and a driver."""

import re
from dataclasses import dataclass

from tfcontainer.host.errors import UsageError
from tfcontainer.node import catalogue, gpu_models
from tfcontainer.node.fit import Fit
from tfcontainer.resolve import stack


@dataclass(frozen=True)
class Matches:
    stacks: list[stack.Stack]
    """The newest first."""
    needs_compiling: bool = False
    """Whether no stack has code for the GPU, so that the driver must compile some."""


def matching(gpu: str | None, driver: str | None) -> Matches:
    """Returns the stacks for this GPU and driver. None stands for any."""
    if gpu and not gpu_models.generation(gpu):
        fix = f"give its capability, such as 8.0, or one of {', '.join(gpu_models.GENERATIONS)}."
        raise UsageError(f"the GPU {gpu!r} is not known.", fix=fix)
    if driver and not re.fullmatch(r"\d{3}(\.\d+){0,2}", driver):
        raise UsageError(f"--driver cannot be {driver!r}.", fix="copy nvidia-smi's Driver Version.")
    stacks = [stack.find(name) for name in stack.all_names()]
    if not (gpu or driver):
        return Matches(stacks)

    capabilities = gpu_models.capabilities(gpu) if gpu else []
    nightly = stack.find(catalogue.NIGHTLY)
    needs_compiling = any(
        catalogue.fit_of(nightly.summary(), capability) is Fit.COMPILES
        for capability in capabilities
    )
    if needs_compiling:
        stacks.append(nightly)
    fitting = [each for each in stacks if catalogue.fits(each.summary(), capabilities, driver)]
    return Matches(fitting, needs_compiling)
