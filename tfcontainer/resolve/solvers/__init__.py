"""Chooses the versions and files of packages, with py-rattler and uv as the two solvers.

Start at `joint`, which locks a stack together with a user's requirements.
"""
