"""The marks by which our own lines are known in a log."""

PREFIX = "watch| "
"""Starts each line of the watcher's that is not part of a finding."""
SAMPLES = "Samples: "
"""After the prefix, this names a recording. `tfcontainer report` looks for it in logs."""
