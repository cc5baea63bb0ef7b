"""Chooses the versions and files of packages, with `conda` and `pypi` as the two solvers.

`pins` locks a stack alone, and `joint` locks a stack together with a user's requirements,
from `conda_half` and `pypi_half`.
"""
