"""Run by task.sh on nodes with InfiniBand or RoCE. Prints NAME=VALUE for each variable to export.

NCCL takes such a network whenever it finds one, and does not fall back if it then fails. So this
also protects a program that calls NCCL by itself.
"""

import functools
import sys

from tfcontainer.node.collectives import rehearsal
from tfcontainer.node.collectives.rendezvous import Workers

workers = Workers.from_environment()
if workers and workers.are_on_several_nodes and rehearsal.has_whole_gpus():
    chosen = rehearsal.choose(workers, functools.partial(rehearsal.rehearse, None), has_fabric=True)
    if workers.rank == 0:
        print(chosen.report, file=sys.stderr)
    variables = {**chosen.variables, rehearsal.REHEARSED: "nccl" if chosen.uses_nccl else "ring"}
    print(*(f"{name}={value}" for name, value in variables.items()))
