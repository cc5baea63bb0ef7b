"""A job, `run`, a module and a kernel show one program the same files and variables."""

import json
import re
import shlex

from tests.support.commands import ROOT, TFCONTAINER, need, tfcontainer

PROGRAM = """
import hashlib, json, os, sys
def contents(path):
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None
mounts = [line.split()[4:6] for line in open("/proc/self/mountinfo")]
seen = {f"mount {path}": options[:2] for path, options in mounts if path != os.getcwd()}
files = ["ipykernel.py", "../data/file", "/mnt/site/file", "/etc/os-release"]
for path in [*files, os.environ["SSL_CERT_FILE"]]:
    seen[f"file {path}"] = contents(path)
seen.update(os.environ, folder=os.getcwd(), python=os.path.realpath(sys.executable))
with open(f"../{open('../way').read().strip()}.json", "w") as file:
    json.dump(seen, file)
"""
SITE = """
setup = ["export FROM_SITE=yes"]
binds = ["{}/data:/mnt/site:ro"]
[network]
variables = ["NCCL_CROSS_NIC=1"]
"""
# The runtime's list of its binds, the shells' own, a watcher's pipe, and what describes a command.
BOOKKEEPING = {"APPTAINER_BIND", "SINGULARITY_BIND", "SHLVL", "OLDPWD", "_", "PROMPT_COMMAND"}
BOOKKEEPING |= {"TFCONTAINER_WATCH_NOTES", "TFCONTAINER_COMMAND_DIGEST", "TFCONTAINER_PASSED"}


def documented_differences(way):
    """The variables that the manual's table names for a way of starting the container."""
    (row,) = re.findall(rf"(?m)^\| {way} \|.*", (ROOT / "docs/jobs.md").read_text())
    return set(re.findall(r"`([A-Z_]+)`", row))


def test_each_way_sees_the_same(cluster, gpu_image, scratch):
    """All four run in one GPU job, so that Slurm's variables are the same too."""
    need("update-ca-certificates", install="ca-certificates")
    work = scratch / "work"
    for folder in (work, scratch / "data", scratch / "code"):
        folder.mkdir()
    (scratch / "data/file").write_text("data")
    (work / "ipykernel.py").touch()
    (work / "ipykernel_launcher.py").write_text(PROGRAM)
    (scratch / "site.toml").write_text(SITE.format(scratch))
    env = {"TFCONTAINER_SITE": scratch / "site.toml", "JUPYTER_DATA_DIR": scratch}
    env |= {"SSL_CERT_FILE": "/etc/ssl/certs/ca-certificates.crt", "APPTAINER_USERNS": 1}
    # A random path may have the job's id in it, and would then pass for a scratch of the job's own.
    env |= {"PYTHONPATH": scratch / "code", "SCRATCH": "..", "TMPDIR": scratch}

    command = [str(gpu_image), "--", "python3", "ipykernel_launcher.py"]
    (scratch / "job").write_text(tfcontainer("script", *command, cwd=work, env=env).stdout)
    tfcontainer("module", gpu_image, "--root=../m", "--version=1", cwd=work, env=env)
    tfcontainer("kernel", gpu_image, "--name=k", cwd=work, env=env)
    kernel = json.loads((scratch / "kernels/k/kernel.json").read_text())["argv"]
    ways = {
        "job": ["bash", "../job"],
        "run": [*TFCONTAINER, "run", *command],
        "module": ["../m/.wrappers/TensorFlow-1/python3", "ipykernel_launcher.py"],
        "kernel": [word.format(connection_file="connection.json") for word in kernel],
    }
    lines = [f"echo {way} >../way; {shlex.join(words)}" for way, words in ways.items()]
    script = "\n".join(["#!/bin/bash -e", *lines])
    cluster.run("sbatch", "--wait", "--gpus=1", "-o../log", input=script, cwd=work, env=env)

    seen = {way: json.loads((scratch / f"{way}.json").read_text()) for way in ways}
    job = seen["job"]
    assert [name for name, value in job.items() if value is None] == []
    assert {"FROM_SITE", "NCCL_CROSS_NIC", "OMP_NUM_THREADS", "CUDA_CACHE_PATH"} <= set(job)
    assert job["PYTHONPATH"].partition(":")[2] == seen["module"]["PYTHONPATH"]

    def differences(way):
        return {name for name in job | seen[way] if job.get(name) != seen[way].get(name)}

    found = {way: differences(way) - BOOKKEEPING for way in ("run", "module", "kernel")}
    assert found == {
        "run": documented_differences("`run`"),
        "module": documented_differences("A module"),
        "kernel": documented_differences("A kernel"),
    }
