"""Judges a ptxas that is not the image's own, for adapt.sh: python -m THIS_MODULE PTXAS.

Prints "sound", or else a sentence that says why it is not.
"""

from __future__ import annotations

import signal
import sys

from tfcontainer.node import ptxas
from tfcontainer.node.facts import Build
from tfcontainer.node.probes import driver, host, toolkit

# A driver that hangs must not keep the container from starting, or `check` from saying so.
_TIMEOUT_SECONDS = 30


def why_unsound(path: str) -> str | None:
    """Returns why XLA must not compile with this ptxas in this image, or None if it may."""
    image = host.probe().image
    build = Build(version=image["tensorflow"], cuda=image["cuda"])
    found = toolkit.describe_ptxas(path)
    if not found.ptxas_version:
        return f"{path} does not run."
    # Starting the driver is the slow part, so first see whether it is unsound for every GPU.
    problem = ptxas.problem(found, build, None) or ptxas.problem(found, build, driver.describe())
    return problem.summary if problem else None


if __name__ == "__main__":
    signal.alarm(_TIMEOUT_SECONDS)
    print(why_unsound(sys.argv[1]) or "sound")
