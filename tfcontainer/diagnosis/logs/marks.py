"""The marks by which our own lines are known in a log."""

PREFIX = "watch| "
"""Starts each line of the watcher's that is not part of a finding."""
SAMPLES = "Samples: "
"""After the prefix, this names a recording. `tfcontainer report` looks for it in logs."""

# The last line of a passed check. Images of earlier releases print these too, so they must stay.
COMPUTES_ON = "OK: TensorFlow computes correctly on"
GPUS_READY = "GPU(s) ready. A quick check computes nothing."
CPU_READY = "A quick CPU check computes nothing."
