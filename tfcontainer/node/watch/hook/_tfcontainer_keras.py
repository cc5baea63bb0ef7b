"""Tells the watcher each epoch's metrics, and which model file Keras could not load.

Every Keras gives each `fit` a History, whatever `verbose` is. So the metrics are read where it gets
them, and the program's callbacks stay as they are. Nothing here computes, or waits for a GPU.
"""

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:  # `typing` is slow to import, and the user's PYTHONPATH may have its own
    from types import FrameType
    from typing import Any, Callable

HISTORY_MODULES = (
    "keras.src.callbacks.history",  # Keras 3
    "tf_keras.src.callbacks",
    "keras.src.callbacks",  # 2.13 to 2.15
    "keras.callbacks",  # 2.4 to 2.12, and before 2.3
    "keras.callbacks.callbacks",  # 2.3
    "tensorflow.python.keras.callbacks",  # tf.keras before 2.6
)
_PACKAGES = ("keras", "tf_keras", "tensorflow")
_MOST_METRICS = 40
_LONGEST_NAME = 60


def follow(history: "Any", on_epoch: "Callable[[str, bool, bool], None]") -> None:
    """Has the class History call `on_epoch` with a note, and `is_first` and `is_last`."""
    original = vars(history).get("on_epoch_end")
    if original is None:  # some other package of that name
        return

    def on_epoch_end(self: "Any", epoch: int, logs: "Any" = None) -> None:
        original(self, epoch, logs)
        is_first = len(self.epoch) == 1
        if type(epoch) is int and isinstance(logs, dict):
            planned = (getattr(self, "params", None) or {}).get("epochs")
            is_stopped = getattr(getattr(self, "model", None), "stop_training", False) is True
            is_last = is_stopped or type(planned) is not int or epoch + 1 >= planned
            fields = [f"{os.getpid()}.{get_ident()}", str(int(is_first)), str(epoch + 1)]
            on_epoch("\t".join(fields + _numbers(logs)), is_first, is_last)

    for name in ("__module__", "__qualname__", "__doc__"):
        setattr(on_epoch_end, name, getattr(original, name))
    vars(on_epoch_end).update(vars(original), __wrapped__=original)
    history.on_epoch_end = on_epoch_end


def _numbers(logs: "dict[Any, Any]") -> "list[str]":
    """Returns NAME=VALUE for each plain number, the loss first. Texts and arrays may be data."""
    numpy = sys.modules.get("numpy")
    kinds = (float, numpy.floating, numpy.integer) if numpy else (float,)
    numbers = []
    for name, value in sorted(logs.items(), key=lambda item: item[0] != "loss"):
        is_number = isinstance(value, kinds) or type(value) is int
        if is_number and type(name) is str and name.isprintable():
            numbers.append(f"{name[:_LONGEST_NAME]}={value}")
    return numbers[:_MOST_METRICS]


def model_file(error: BaseException) -> "dict[str, str]":
    """If Keras raised this as it loaded a model, notes its version and the file's path."""
    entry = error.__traceback__
    while entry:
        frame, entry = entry.tb_frame, entry.tb_next
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        path = _path_being_loaded(frame) if package in _PACKAGES else ""
        if os.path.isfile(path):
            running = "2" if package != "keras" else sys.modules[package].__version__
            return {"model": f"{running}\t{os.path.abspath(path)}"}
    return {}


def _path_being_loaded(frame: "FrameType") -> str:
    variables = frame.f_locals
    if frame.f_code.co_name == "load_model":
        return str(variables.get("filepath"))
    # Keras 2 hides its own frames, but for that of the decorator which does so.
    if getattr(variables.get("fn"), "__name__", "") == "load_model" and variables.get("args"):
        return str(variables["args"][0])
    return ""
