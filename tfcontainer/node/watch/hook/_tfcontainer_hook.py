"""Runs inside the user's Python, and tells the watcher what cannot be seen from outside.

It starts no thread, adds no module or finder, and calls nothing of TensorFlow's that would start a
device. At the start it imports only what is built into Python, so that no file of the user's can be
run in its place.
"""

import atexit
import errno
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:  # `typing` is slow to import, and the user's PYTHONPATH may have its own
    from typing import Any, Callable

STACKS_SIGNAL = 61
"""A real-time signal that nothing common uses. It makes Python print each thread's stack."""
_CRASH_DESCRIPTOR = 1000  # so high that a program which closes it will hardly get it again
_EPOCHS_PERIOD = 0.2
"""Epochs may take milliseconds, so those of this many seconds are sent together."""
_OTHER_FRAMEWORKS = ("cupy", "jax", "numba.cuda", "torch")
"""With one of these, a program may hide its GPU from TensorFlow, and still use it."""


def install() -> None:
    if "TFCONTAINER_WATCH_NOTES" in os.environ:
        faulthandler.register(STACKS_SIGNAL, file=2, all_threads=True)
        _take_notes(os.environ["TFCONTAINER_WATCH_NOTES"])
    if "TFCONTAINER_WATCH_CRASHES" in os.environ:
        _send_crashes_to(os.environ["TFCONTAINER_WATCH_CRASHES"])


def _take_notes(address: str) -> None:
    keras, exception = _load("_tfcontainer_keras"), _load("_tfcontainer_exception")

    held: list[str] = []
    due = 0.0

    def send_epochs() -> None:
        nonlocal held
        taken, held = held, []
        if taken:
            _send(address, {"epoch": "\n".join(taken)})

    def on_epoch(note: str, is_first: bool, is_last: bool) -> None:
        nonlocal due
        held.append(note)
        if is_first:  # a job that is killed sends nothing at its exit
            _send(address, _tensorflow(has_trained=True))
        if is_first or is_last or time.monotonic() >= due:
            due = time.monotonic() + _EPOCHS_PERIOD
            send_epochs()

    def at_exit() -> None:
        """Nothing that goes wrong here may disturb the program."""
        try:
            send_epochs()
            _send(address, _tensorflow(has_trained=False))
            error = getattr(sys, "last_value", None)
            if error is not None and not hasattr(sys, "ps1"):
                _send(address, exception.describe(error))
                _send(address, keras.model_file(error))
        except Exception:
            pass

    _send(address, {"started": ""})
    atexit.register(at_exit)
    history = ("History", lambda found: keras.follow(found, on_epoch))
    wanted = dict.fromkeys(keras.HISTORY_MODULES, history)
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        training = _load("_tfcontainer_training")
        wanted[training.TAPES_MODULE] = (
            "GradientTape",
            lambda found: training.follow(found, lambda notes: _send(address, notes)),
        )
    _await_classes(wanted)


def _load(name: str) -> "Any":
    """Imports a part of the hook, and leaves no trace of it among the modules."""
    module = __import__(name)
    del sys.modules[name]
    return module


def _await_classes(wanted: "dict[str, tuple[str, Callable[[Any], None]]]") -> None:
    """Takes a class's name and a function for each module, and calls that once the class is there.

    Each import first asks whether the module is built in, so that is where this looks. A finder of
    its own would show in sys.meta_path, and a loader in the tracebacks of failed imports.
    """
    importer: Any = sys.__loader__
    original = importer.find_spec

    def find_spec(*arguments: "Any", **keywords: "Any") -> "Any":
        for name in [name for name in tuple(wanted) if name in sys.modules]:
            module, entry = sys.modules.get(name), wanted.get(name)
            if entry and issubclass(type(module), type(sys)):
                # This does not wake a module that loads lazily.
                found = object.__getattribute__(module, "__dict__").get(entry[0])
                if found and wanted.pop(name, None) and found.__module__ == name:
                    entry[1](found)
        return original(*arguments, **keywords)

    importer.find_spec = staticmethod(find_spec)


def _open(address: str) -> int:
    """Opens one of the watcher's pipes, so that a write neither waits nor raises SIGPIPE."""
    inode, _, path = address.partition(":")
    if os.stat(path).st_ino != int(inode):
        raise OSError(errno.ENOENT, path)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def _send_crashes_to(address: str) -> None:
    """Sends the fault handler's output to the watcher, which reads it and copies it to the log."""
    if faulthandler.is_enabled() and not os.path.lexists(f"/proc/self/fd/{_CRASH_DESCRIPTOR}"):
        descriptor = _open(address)
        try:
            faulthandler.enable(os.dup2(descriptor, _CRASH_DESCRIPTOR, inheritable=False))
        finally:
            os.close(descriptor)


def _send(address: str, notes: "dict[str, str]") -> None:
    """Sends notes, unless the watcher is gone or its pipe is full."""
    text = "".join(f"\0{kind} {note}\0" for kind, note in notes.items())
    try:
        descriptor = _open(address)
        try:
            os.write(descriptor, text.encode("utf-8", "replace"))
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno is None:  # the program's own, as a TimeoutError from its signal handler
            raise


def _tensorflow(*, has_trained: bool) -> "dict[str, str]":
    """Returns notes on which GPUs TensorFlow has, if the program has imported it."""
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
        if has_trained:
            notes["trained"] = ""
    if any(name in sys.modules for name in _OTHER_FRAMEWORKS):
        notes["others"] = ""
    return notes
