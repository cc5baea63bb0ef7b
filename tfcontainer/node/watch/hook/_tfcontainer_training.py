"""In a task of several, describes the training as it starts, so the watcher can compare tasks.

All training in TensorFlow 2 makes a GradientTape. The first one calls `_describe`, and from then on
nothing of this is left. Where the tasks may be meant to differ, their descriptions differ too.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:  # `typing` is slow to import, and the user's PYTHONPATH may have its own
    from types import FrameType
    from typing import Any, Callable, Iterator

TAPES_MODULE = "tensorflow.python.eager.backprop"
_COORDINATORS = (
    *("byteps", "horovod", "kungfu", "mpi4py", "smdistributed"),
    *("distributed", "hyperopt", "keras_tuner", "kerastuner", "nni", "optuna", "ray"),
)
"""These packages join tasks, or hand each its own work."""
_FRAMEWORKS = ("absl", "keras", "sitecustomize", "tensorflow", "tf_keras", "tfcontainer")
_RANK_VARIABLES = (
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURMD_NODENAME"),
    *("TF_CONFIG", "PMI_RANK", "PMIX_RANK"),
)
_NOT_OF_THE_WORK = ("CUDA_VISIBLE_DEVICES", "HOSTNAME", "TMPDIR", "_")
_ONLY_SHOWN = r"(?m)^ *(#|print\(|log(ging|ger)?\.\w+\()(?!.*(;|open\()).*"
_LOOKED_UP = r"(?m)^ *(\w+) *= *(int\()?(os\.(environ|get)|socket\.gethostname)[^;\n]*$"
_DEEPEST = 3
_MOST_ITEMS = 100


def follow(tape: "Any", send: "Callable[[dict[str, str]], None]") -> None:
    """Has the class GradientTape send the description, when it is first used."""
    original = tape.__init__

    def first_init(*arguments: "Any", **keywords: "Any") -> None:
        tape.__init__ = original
        original(*arguments, **keywords)
        try:
            send(_describe())
        except Exception:  # nothing that goes wrong here may disturb the program
            return

    vars(first_init)["__wrapped__"] = original  # for whoever reads its signature
    tape.__init__ = first_init


def _describe() -> "dict[str, str]":
    """Returns a note with checksums, of which any that two tasks share shows the same work."""
    import hashlib  # TensorFlow has imported these
    import threading

    # With several GPUs, each has a thread, and `fit` is in the main one.
    frames = list(_outwards(sys._current_frames()[threading.main_thread().ident or 0]))
    fits = [f for f in frames if f.f_code.co_name == "fit" and "keras" in f.f_code.co_filename]
    if _is_shared(is_in_fit=bool(fits)):
        return {}
    own_frames = [frame for frame in frames if _is_users(frame.f_globals)]
    marks: list[object] = [path for fit in fits for path in _checkpoints(fit)]
    words = _words_that_matter({_package(frame.f_globals) for frame in own_frames})
    variables = {name: os.environ[name] for name in sorted(words) if name in os.environ}
    if not any(name in variables for name in _RANK_VARIABLES):
        scopes = [scope for frame in own_frames for scope in (frame.f_globals, _locals(frame))]
        values = [_settings(scope[name]) for scope in scopes for name in scope if name in words]
        places = [(frame.f_code.co_name, frame.f_lineno) for frame in own_frames]
        marks.append((sys.argv, os.getcwd(), variables, values, places))
    digests = (hashlib.sha256(ascii(mark).encode()).hexdigest()[:16] for mark in marks)
    return {"training": " ".join(digests)}


def _is_shared(*, is_in_fit: bool) -> bool:
    """Whether the tasks train together, or are handed their work."""
    if any(name in sys.modules for name in _COORDINATORS):
        return True
    if not is_in_fit:  # a loop of the user's own may add up its gradients anywhere
        context = sys.modules["tensorflow.python.eager.context"].context()
        return bool(context._collective_ops_server_def or context._server_def)
    strategy = sys.modules["tensorflow"].distribute.get_strategy()
    return bool(strategy.extended._in_multi_worker_mode())


def _checkpoints(fit: "FrameType") -> "list[str]":
    """Returns the files in the working folder that ModelCheckpoint writes. Others may be local."""
    callbacks = getattr(_locals(fit).get("callbacks"), "callbacks", ())
    paths = [os.path.abspath(vars(c)["filepath"]) for c in callbacks if "filepath" in vars(c)]
    return [path for path in paths if path.startswith(os.path.join(os.getcwd(), ""))]


def _words_that_matter(running: "set[str]") -> "set[str]":
    """Returns the words in the user's code, which name the variables that it may use.

    An installed package counts if it is one of those `running` the training. Printing a rank does
    not make tasks differ, nor does a variable that holds it only for that.
    """
    import re

    sources = ["/proc/self/cmdline"]  # for `python -c`
    for module in filter(_is_users, map(_namespace, list(sys.modules.values()))):
        path = str(module.get("__file__"))
        if path.endswith(".py") and ("-packages/" not in path or _package(module) in running):
            sources.append(path)
    code = ""
    for path in sources:
        if os.path.exists(path):  # a module may be in a zip file
            with open(path, encoding="utf-8", errors="replace") as file:
                code += re.sub(_ONLY_SHOWN, "", file.read())
    for assignment in re.finditer(_LOOKED_UP, code):
        if len(re.findall(rf"\b{assignment[1]}\b", code)) == 1:
            code = code.replace(assignment[0], "")
    return set(re.findall(r"\w+", code)).difference(_NOT_OF_THE_WORK)


def _settings(value: object, depth: int = 0) -> object:
    """Returns the numbers and texts in a value, but for times of day. It runs none of its code."""
    import time

    kind = type(value)
    if kind is str or kind.__module__.startswith("pathlib"):
        return None if time.strftime("%Y") in str(value) else str(value)
    if kind in (int, float, bool) or (kind.__module__ == "numpy" and "int" in kind.__name__):
        number: Any = value
        clocks = (time.time(), time.monotonic()) if kind is float else (time.time(),)
        return None if any(clock / 2 < number <= clock for clock in clocks) else number
    if depth >= _DEEPEST:
        return None
    if type(value) is list or type(value) is tuple:
        return [_settings(item, depth + 1) for item in value[:_MOST_ITEMS]]
    if kind.__name__.endswith("Namespace") or "__dataclass_fields__" in vars(kind):
        value = getattr(value, "__dict__", None)
    if type(value) is dict and len(value) <= _MOST_ITEMS:
        return [
            (key, _settings(item, depth + 1)) for key, item in value.items() if type(key) is str
        ]
    return None


def _locals(frame: "FrameType") -> "dict[str, Any]":
    """Returns a frame's variables. Before Python 3.13, looking leaves a copy that must be emptied.

    It would keep in memory what the program goes on to delete.
    """
    found = frame.f_locals
    copy = dict(found)
    is_a_function = frame.f_code.co_flags & 1  # inspect.CO_OPTIMIZED
    program_has_it = {"locals", "vars"} & set(frame.f_code.co_names)
    if is_a_function and type(found) is dict and not program_has_it:
        found.clear()
    return copy


def _outwards(frame: "FrameType | None") -> "Iterator[FrameType]":
    """Leaves out our own frames: one that held itself would keep the program's values alive."""
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _is_users(module: "dict[str, Any]") -> bool:
    """Whether a module, given by its variables, is neither Python's own nor a framework's."""
    path = str(module.get("__file__"))
    is_standard = path.startswith(os.path.dirname(os.__file__)) and "-packages/" not in path
    return not (is_standard or _package(module) in _FRAMEWORKS)


def _package(module: "dict[str, Any]") -> str:
    return str(module.get("__package__") or module.get("__name__")).partition(".")[0]


def _namespace(module: object) -> "dict[str, Any]":
    """Returns a module's variables, without waking one that loads lazily."""
    if not issubclass(type(module), type(sys)):
        return {}
    namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return namespace
