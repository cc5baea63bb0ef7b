"""The lines of a job's script that read Slurm's variables or call its programs."""
