"""Runs in an image. Repeats some of `check`'s probes, and diagnoses with a healthy node's facts.

reprobe.py FILE          saves the facts of a quick check
reprobe.py FILE FACT...  probes the host and each FACT again, and prints as `check --json` does
"""

import pickle
import sys
from dataclasses import asdict
from pathlib import Path

from tfcontainer.diagnosis.findings import as_json
from tfcontainer.node import isolation
from tfcontainer.node.facts import Request
from tfcontainer.node.gather import TIMEOUT_SECONDS, gather, read_gpu_code
from tfcontainer.node.probes import build, driver, host, libraries, surroundings, toolkit
from tfcontainer.node.rules import diagnose


def save(file):
    node = host.probe()
    request = Request(cpu="cuda" not in node.image, quick=True, python=sys.executable)
    facts = gather(request, node)
    assert diagnose(facts) == []
    file.write_bytes(pickle.dumps(facts))


def repeat(file, names):
    facts = pickle.loads(file.read_bytes())
    facts.host = host.probe()
    probes = {
        "build": [build.probe],
        "driver": [driver.probe],
        "nvml": [driver.probe_nvml],
        "libraries": [libraries.probe, facts.build],
        "toolkit": [toolkit.probe, facts.build],
        "surroundings": [surroundings.probe, facts.build],
    }
    for name in names:
        outcome = isolation.run(*probes[name], timeout=TIMEOUT_SECONDS)
        assert not outcome.failure, outcome.failure
        setattr(facts, name, outcome.result)
    facts.gpu_code = read_gpu_code(facts, TIMEOUT_SECONDS)
    print(as_json(diagnose(facts), asdict(facts)))


if __name__ == "__main__":
    file, *names = sys.argv[1:]
    if names:
        repeat(Path(file), names)
    else:
        save(Path(file))
