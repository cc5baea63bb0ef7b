"""Run by task.sh, where NCCL may fail. Prints NAME=VALUE for each variable to export.

NCCL takes InfiniBand, RoCE or a direct way between GPUs whenever it finds one, and does not fall
back if that then fails. So this also protects a program that calls NCCL by itself.
"""

import functools
import os
import sys

from tfcontainer.node.collectives import rehearsal
from tfcontainer.node.collectives.rendezvous import Workers

workers, variables = Workers.from_environment(), {}
if sys.argv[1:] == ["--alone"] and rehearsal.has_whole_gpus():
    chosen = rehearsal.choose_for_one_task(functools.partial(rehearsal.rehearse, None, alone=True))
    print(chosen.report, file=sys.stderr)
    variables = dict(chosen.variables)
elif workers and workers.are_on_several_nodes and rehearsal.has_whole_gpus():
    # Where the site gives whole nodes, it names no GPUs, and there may be several.
    gpus = len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(","))
    rehearse = functools.partial(rehearsal.rehearse, None)
    chosen = rehearsal.choose(workers, rehearse, has_fabric=True, gpus=gpus)
    if workers.rank == 0:
        print(chosen.report, file=sys.stderr)
    variables = {**chosen.variables, rehearsal.REHEARSED: "nccl" if chosen.uses_nccl else "ring"}
print(*(f"{name}={value}" for name, value in variables.items()))
