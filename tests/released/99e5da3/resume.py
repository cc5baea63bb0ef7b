import os
import sys
import time

from tfcontainer import training

if "SLURM_RESTART_COUNT" not in os.environ:
    print("started", flush=True)
    while not training.stop_requested():
        time.sleep(0.1)
    sys.exit(training.REQUEUE_STATUS)
print("resumed")
