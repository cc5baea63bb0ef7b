"""The wordings by which causes show in logs.

A phrase is matched within one line, in any letter case, and `*` stands for any text. A line belongs
to the first signature that matches it, so the exact come before the general.
"""

from tfcontainer.node.logs.signatures import cluster, cuda, programs

SIGNATURES = [
    programs.MOOT,
    *programs.OWN_REPORTS,
    *programs.HARMLESS,
    *cluster.JOB_SCRIPTS,
    *cluster.SLURM,
    *cluster.CONTAINERS,
    *cuda.DRIVER,
    *cuda.GPUS,
    *cuda.LIBRARIES,
    *programs.PYTHON,
    *cluster.FILES,
    *cluster.NETWORK,
    *programs.GENERAL,
]
