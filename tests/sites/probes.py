"""Stand-ins for the check's probes. A child imports this file, so it must load quickly."""

import time

from tfcontainer.node import isolation
from tfcontainer.node.facts import Build, Run


def describe():
    yield Build(version="2.22.0", path="/absent/tensorflow")


def compile_kernels(*_):
    """Works for longer than the timeout."""
    yield isolation.Step("running matmul on GPU:0")
    deadline = time.monotonic() + 2.5
    while time.monotonic() < deadline:
        pass
    yield Run(["GPU:0"])


def spin_or_sleep(how):
    yield isolation.Step("waiting")
    while how == "spin":
        pass
    time.sleep(600)
