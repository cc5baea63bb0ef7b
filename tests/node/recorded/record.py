"""Records what `check --quick` sees of a real GPU: healthy, and in faults that a user can stage.

    python3 record.py apptainer tf.sif /usr/local/cuda > NAME.json

Run it outside Slurm, as an ordinary user, on a node with one GPU. The last argument is a CUDA
toolkit, for its stub and its compatibility driver.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

MASKS = ["0", "", "1", "-1", "NoDevFiles", "0,1", "1,0", "0,0", " 0", "0 1", "GPU-0"]


def check(*options, arguments=(), **env):
    runtime, image = sys.argv[1:3]
    command = [runtime, "run", *options, image, "check", "--quick", "--json", *arguments]
    result = subprocess.run(command, env={**os.environ, **env}, stdout=subprocess.PIPE, cwd="/tmp")
    return json.loads(result.stdout)["facts"]


@contextmanager
def holding_memory(*, leaving_mib):
    cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    size = ctypes.c_size_t(free.value - (leaving_mib << 20))
    assert cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    yield
    cuda.cuDevicePrimaryCtxRelease_v2(0)


def scenes():
    yield "healthy", check("--nv")
    yield "contained", check("--nv", "--containall")
    yield "without --nv", check()
    yield "two GPUs wanted", check("--nv", arguments=["--gpus=2"])
    yield "job without GPUs", check("--nv", SLURM_JOB_ID="7", CUDA_VISIBLE_DEVICES="")
    for mask in MASKS:
        yield f"mask {mask!r}", check("--nv", CUDA_VISIBLE_DEVICES=mask)
    for name in ("lib64/stubs", "compat"):
        with tempfile.TemporaryDirectory() as folder:
            os.symlink(f"/mnt/{name}/libcuda.so", f"{folder}/libcuda.so.1")
            binds = f"--bind={sys.argv[3]}:/mnt,{folder}:/media"
            yield f"{name} first", check("--nv", binds, "--env=LD_LIBRARY_PATH=/media")
    for name, mib in (("little memory left", 4000), ("no memory left", 64)):
        with holding_memory(leaving_mib=mib):
            yield name, check("--nv")


def changes(facts, healthy):
    if not (isinstance(facts, dict) and isinstance(healthy, dict)):
        return facts
    return {k: changes(v, healthy.get(k)) for k, v in facts.items() if v != healthy.get(k, ...)}


def as_text(recorded):
    """One scene a line. All but the first hold only what differs from it."""
    first = recorded["healthy"]
    short = {name: changes(facts, first) for name, facts in recorded.items()} | {"healthy": first}
    return "{\n" + ",\n".join(json.dumps({k: v})[1:-1] for k, v in short.items()) + "\n}"


if __name__ == "__main__":
    print(as_text(dict(scenes())))
