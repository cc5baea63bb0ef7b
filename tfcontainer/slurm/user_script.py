"""Slurm's words in a script or a command that a user wrote."""

import re

LAUNCHER = "srun"
COMMANDS = (
    "sacct", "sbatch", "sbcast", "scancel", "scontrol", "seff", "sgather", "sinfo", "squeue",
    "sstat",
)  # fmt: skip
"""None of these runs a program of the user's in this job."""

DIRECTIVE_MARK = "#SBATCH"
DIRECTIVE = re.compile(rf"^{DIRECTIVE_MARK}[ \t].*", re.MULTILINE)
GPU_REQUEST = re.compile(
    r"\s(--gres[= ]+\S*(gpu|shard|mps)|--gpus|--ntasks-per-gpu|--tres-per-task\S*gpu|-G)"
)
NO_GPUS = re.compile(r"\s(--gres[= ]+(none|gpu(:\w+)?:0)|(--gpus[\w-]*[= ]|-G ?)0)(?![\w:.])")
"""In a directive, or among the options of srun."""
JOB_VARIABLE = re.compile(r"\$(SLURM_[A-Z_]+|\{SLURM_[A-Z_]+(?::?-\w*)?\})")
"""A variable that has its value only in the job."""
