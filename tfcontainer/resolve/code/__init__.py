"""Reads a project's `.py` files, notebooks and README, and never runs them.

Start at `project`, which lists the `files`, parses each `source` and groups them into programs.
`fit` tells which of their names a release lacks.
"""
