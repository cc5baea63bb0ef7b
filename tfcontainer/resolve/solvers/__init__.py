"""Chooses the versions and files of packages, with py-rattler and uv as the two solvers.

`pins` locks a stack alone, and `joint` locks a stack together with a user's requirements.
"""
