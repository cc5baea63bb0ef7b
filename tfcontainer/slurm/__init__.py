"""Everything on the host that speaks to Slurm or knows its words, from version 20.11.

A `ResourceRequest` goes in, as the `#SBATCH` lines of a script. `Record`s come back.
"""
