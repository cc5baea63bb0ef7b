"""Runs a command in an image: options -> `plan` -> `Job` -> `script` -> Slurm, or this machine."""
