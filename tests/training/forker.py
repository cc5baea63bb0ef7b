"""Imports TensorFlow once, in an image, and then runs programs in forks of itself.

Each line of input is a JSON list of programs to run together. The answer is their exit statuses.
"""

import atexit
import json
import os
import runpy
import signal
import sys

status = [1]
atexit.register(lambda: (sys.stdout.flush(), sys.stderr.flush(), os._exit(status[0])))  # is last

import tensorflow as tf  # noqa: E402

assert tf.keras.Model


def serve():
    """Returns only in a child, with its request."""
    for line in iter(sys.stdin.readline, ""):
        children = []
        for request in json.loads(line):
            children.append(os.fork())
            if not children[-1]:
                return request
        endings = [os.waitpid(child, 0)[1] for child in children]
        statuses = [-os.WTERMSIG(e) if os.WIFSIGNALED(e) else os.WEXITSTATUS(e) for e in endings]
        print(json.dumps(statuses), flush=True)
    os._exit(0)


request = serve()
signal.alarm(600)  # only against a hang
log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.dup2(log, 1)
os.dup2(log, 2)
os.chdir(request["folder"])
os.environ.update(request["env"])
sys.argv, sys.path[0] = request["command"], request["folder"]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
    status[0] = 0
except SystemExit as leaving:
    status[0] = leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code))
    raise
