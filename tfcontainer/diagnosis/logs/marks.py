"""The marks by which our own lines are known in a log. A finding's mark is its [cause-id].

The rest of each line may be reworded freely. Earlier releases print these too, so they must stay.
"""

PREFIX = "watch| "
"""Starts each line of the watcher's that is not part of a finding."""
SAMPLES = "Samples: "
"""After the prefix, this names a recording."""
BUSY = "% busy"

# How a program ended, in the watcher's summary, or a rank, in launch/launch.sh.
FINISHED = "ended without error"
FAILED = "failed with exit status"
SIGNALLED = "terminated by signal"
RESTARTED = ": the job was requeued, and starts again."
NEW_JOB = "starts here. The lines above are another job's."

# The last line of a passed check.
PASSED = "OK: "
COMPUTES_ON = f"{PASSED}TensorFlow computes correctly on"
GPUS_READY = "GPU(s) ready. A quick check computes nothing."
CPU_READY = "A quick CPU check computes nothing."
