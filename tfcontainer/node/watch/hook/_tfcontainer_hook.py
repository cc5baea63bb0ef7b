"""Runs inside the user's Python, and tells the watcher what cannot be seen from outside.

It starts no thread, and but for `_tfcontainer_training` replaces no function and calls nothing of
TensorFlow's. At the start it imports only what is built into Python, so that no file of the user's
can be run in its place.
"""

import atexit
import faulthandler
import os
import sys

STACKS_SIGNAL = 61
"""A real-time signal that nothing common uses. It makes Python print each thread's stack."""
_LONGEST_NOTE = 16000
_CRASH_DESCRIPTOR = 1000  # so high that a program which closes it will hardly get it again


def install() -> None:
    if "TFCONTAINER_WATCH_NOTES" in os.environ:
        atexit.register(_at_exit, os.environ["TFCONTAINER_WATCH_NOTES"])
        faulthandler.register(STACKS_SIGNAL, file=2, all_threads=True)
        if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
            address = os.environ["TFCONTAINER_WATCH_NOTES"]
            __import__("_tfcontainer_training").install(lambda notes: _send(address, notes))
            del sys.modules["_tfcontainer_training"]
    if "TFCONTAINER_WATCH_CRASHES" in os.environ:
        _send_crashes_to(os.environ["TFCONTAINER_WATCH_CRASHES"])


def _open(address: str) -> int:
    """Opens one of the watcher's pipes, so that a write neither waits nor raises SIGPIPE."""
    inode, _, path = address.partition(":")
    if os.stat(path).st_ino != int(inode):
        raise FileNotFoundError(path)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def _send_crashes_to(address: str) -> None:
    """Sends the fault handler's output to the watcher, which reads it and copies it to the log."""
    if faulthandler.is_enabled() and not os.path.lexists(f"/proc/self/fd/{_CRASH_DESCRIPTOR}"):
        descriptor = _open(address)
        try:
            faulthandler.enable(os.dup2(descriptor, _CRASH_DESCRIPTOR, inheritable=False))
        finally:
            os.close(descriptor)


def _at_exit(address: str) -> None:
    """Sends the watcher its notes. Nothing that goes wrong here may disturb the program."""
    try:
        notes = {**_exception(), **_tensorflow()}
        _send(address, notes)
    except Exception:
        pass


def _send(address: str, notes: "dict[str, str]") -> None:
    if notes:
        text = "".join(f"\0{kind} {note}\0" for kind, note in notes.items())
        descriptor = _open(address)
        os.write(descriptor, text.encode("utf-8", "replace"))
        os.close(descriptor)


def _exception() -> "dict[str, str]":
    """Returns a note with the exception that ended the program, as Python printed it."""
    error = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1"):
        return {}
    # The user's folder may have a token.py, say.
    path, sys.path = sys.path, [os.path.dirname(os.__file__)]
    try:
        import traceback

        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    finally:
        sys.path = path
    if len(text) > _LONGEST_NOTE:
        text = f"{text[: _LONGEST_NOTE // 2]}\n{text[-_LONGEST_NOTE // 2 :]}"
    return {"exception": text.replace("\0", "")}


def _tensorflow() -> "dict[str, str]":
    """Returns notes on which GPUs TensorFlow had, if the program imported it."""
    if "tensorflow" not in sys.modules:
        return {}
    notes = {"tensorflow": ""}
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        notes["mask"] = os.environ["CUDA_VISIBLE_DEVICES"]
    # These are private, but the public calls would start the driver if the program had not.
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    physical = getattr(context, "_physical_devices", None)
    visible = getattr(context, "_visible_device_list", None)
    if physical and visible is not None and getattr(context, "_initialized", False):
        counts = (sum(d.device_type == "GPU" for d in devices) for devices in (physical, visible))
        notes["devices"] = " ".join(map(str, counts))
    return notes
