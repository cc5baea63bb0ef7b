"""Runs a program, sees what it does with its GPUs, and says so in its log.

Whatever happens to the watcher, the program must go on. So it is several processes.

    supervisor        passes signals on, and exits as the program did; it does nothing else
      the program     a Python in it loads `hook`, which also has it write its lines early
      monitor         samples `processes`, has the `writer` keep them, and prints the summary
        NVML          (in `gpus`) the only one that calls the driver, which may hang or crash

Its findings come from the pure rules of `diagnosis/`, so `explain` and `report` give the same.
"""
