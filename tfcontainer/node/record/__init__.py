"""The part of a job's record that a node reads and writes, and what is done at each start and end.

It runs beside the container, not in it. The host's part is history/launches.py.
"""
