"""What an exception's class, frames and words say of its cause, where no signature knows it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.logs import missing_names
from tfcontainer.diagnosis.logs.signatures.kinds import Signature, shows, suggests
from tfcontainer.diagnosis.logs.signatures.programs import SAVED_BY_KERAS_2

_LIBRARY = re.compile(
    r"[/\\](site|dist)-packages[/\\]|/lib(64)?/python\d|^<frozen |^/opt/tf/|^/\.tfcont"
    r"|\.px[di]$|\.pyx$"  # Cython gives paths from its package's source tree
)
_PACKAGE = re.compile(r"-packages/(\w+)/")
# The machine or the installation is likelier to be behind these than the program is.
_NOT_THE_PROGRAMS = re.compile(
    r"(Internal|Unknown|Unavailable|Aborted|Cancelled|DeadlineExceeded|XlaRuntime|JaxRuntime)Error$"
)
# The same, where a plain class carries the status of XLA or of one of NVIDIA's libraries.
_LIBRARY_STATUS = re.compile(
    r"\bINTERNAL: |CUDA_ERROR_|CU[A-Z]+_STATUS_|\b(?:cuDNN|NCCL)[ \w]* error|nccl\w+ failed"
)
_NO_SUCH_PROGRAM = shows(Cause.COMMAND_NOT_FOUND)
_OUT_OF_MEMORY = shows(Cause.SLURM_OOM_KILL)
_OUT_OF_GPU_MEMORY = shows(Cause.GPU_OUT_OF_MEMORY)
_TWO_INSTALLATIONS = suggests(
    [Cause.USER_SITE_LEAK],
    note="The failed import mixes packages from ~/.local with those of another installation.",
    weight=5,
)
_NO_GPU_TO_INDEX = suggests(
    [Cause.NO_GPU_REQUESTED, Cause.CUDA_LIBRARY_MISSING, Cause.CPU_ONLY_BUILD], weight=1
)
_BROKEN_IMPORT = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH],
    note="An installed package failed while it was being imported.",
    weight=0.5,
)
_LACKS_A_NAME = re.compile(
    r"AttributeError: (?:module '|'module' )|ImportError: cannot import name "
)
_MISSING_NAME = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH],
    note="An installed package uses a name that another one does not have.",
    weight=2,
)
_OBJECT_LACKS_A_NAME = re.compile(r"AttributeError: '(?!NoneType)[A-Z_]\w+' object has no attr")
_OTHER_OBJECT = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH, Cause.PROGRAM_ERROR],
    note="An installed package was given an object that it does not know, as from another version.",
    weight=0.5,
)
_REFUSES_ARGUMENT = re.compile(r"(?i)TypeError: .*(?:unexpected keyword|multiple values for)")
_CALLS_TENSORFLOW = re.compile(
    r"\b(?:tf|tensorflow|keras)\.[\w.]+\(|\.(?:compile|fit|(?:load|save)_weights)\("
)
# A program's own frame does not show whose module lacks the name, so go by the module's name.
_OF_A_COMMON_PACKAGE = re.compile(
    r"(?:module|from) '(?:scipy|pandas|sklearn|skimage|matplotlib|PIL|cv2|h5py|torch\w*|gym)\b"
)
_OTHER_ARGUMENTS = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH, Cause.PROGRAM_ERROR],
    note="A function refused an argument, which another version of its package may take.",
    weight=2,
)
_OTHER_H5PY = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH],
    note="Keras before TensorFlow 2.4 expects bytes where h5py 3 gives text.",
    fix="Go back to h5py 2: {install:h5py<3}",
)
_OTHER_SAVER = suggests(
    [Cause.SAVED_MODEL_MISMATCH, Cause.PROGRAM_ERROR],
    note="Keras could not rebuild a saved model, as when another version of it saved the file.",
)
_OTHER_PYTHONS_CODE = shows(
    Cause.SAVED_MODEL_MISMATCH,
    summary="The model's file holds compiled code, as of a Lambda layer, from another Python.",
    fix="Build the model from its code, and call load_weights with that file. Or load it with the "
    "version of Python that saved it.",
)
_OWN_OBJECT = re.compile(
    r"Unknown (?!dtype)\w[\w ]*: ?'?(?!Functional|\w+OpLambda)\w|Could not locate class"
)
_NEEDS_OWN_OBJECT = shows(
    Cause.PROGRAM_ERROR,
    summary="The saved model has a layer or function that Keras does not know by its name.",
    fix="Pass it to load_model, as in custom_objects=dict(NAME=NAME). For a loss or a metric, "
    "compile=False does too, if you only predict.",
)
_OF_KERAS_3 = re.compile(r"/keras/src/(?:legacy/|ops/|layers/layer\.py|models/model\.py)")
_PYTHON = re.compile(r"/lib(?:64)?/python(\d\.\d+)/")
_TWO_PYTHONS = shows(
    Cause.PYTHONPATH_LEAK, summary="This Python loaded a package of another version of Python."
)
_RUN_AS_A_MODULE = shows(
    Cause.PROGRAM_ERROR,
    summary="A file with relative imports was started as a script.",
    fix="Start it as a module, from the folder above its package: python -m PACKAGE.MODULE",
)
_OWN_MISTAKES = (
    *("NameError", "UnboundLocalError", "IndexError", "KeyError", "ZeroDivisionError"),
    *("SyntaxError", "IndentationError"),
)
_OTHER_OPS = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH],
    note="A library of ops failed to load, as when it was built for another TensorFlow.",
    weight=0.5,
)
_OTHER_PROTOBUF = suggests(
    [Cause.PROTOBUF_MISMATCH], note="Code that protoc generated failed while it was being imported."
)
_BOTH_KERASES = suggests(
    [Cause.KERAS3_MISMATCH],
    note="The failed call passed through both tf_keras, which is Keras 2, and Keras 3.",
    weight=3,
    fix="Use one Keras throughout: tf_keras with TF_USE_LEGACY_KERAS=1, or keras without it.",
)

_RESTORES = ("restore", "load_weights", "load_state_dict", "set_weights", "from_state_dict")
_SAYS_MISFIT = re.compile(r"(?i)shape|mismatch|do(?:es)? not match|incompatible")
_MISFIT = suggests(
    [Cause.WEIGHTS_MISMATCH], note="Shapes or names differed while weights were restored.", weight=2
)

# Whoever wrote it, a message about another version, a damaged file or a missing file uses much the
# same words. Each of these hints weighs less than any signature.
_SAYS_OTHER_VERSION = re.compile(
    r"(?i)\bno longer (?:supported|available)|\b(?:is|was|been) (?:deprecated|removed|renamed)\b"
    r"|\brequires? [\w -]{1,30}(?:version|[<>]=? ?\d+\.\d)|\bplease (?:up|down)grade\b"
)
_OTHER_VERSION = suggests(
    [Cause.PACKAGE_VERSION_MISMATCH],
    note="The message speaks of another version, or of something that was removed.",
    weight=0.5,
)
_SAYS_DAMAGED = re.compile(
    r"(?i)^[\w.]*(?:BadGzipFile|UnidentifiedImageError|tarfile\.ReadError)\b"
    r"|\bcorrupt(?:ed)?\b|\b(?:file|data) (?:is|was) truncated|\bmagic (?:number|bytes|string)"
)
_DAMAGED = suggests(
    [Cause.FILE_DAMAGED], note="A reader refused a file's contents, or its format.", weight=0.5
)
_A_FILE = r"\b(?:file|directory|dir|folder|path|checkpoint)s?\b"
_SAYS_MISSING_FILE = re.compile(
    rf"(?i){_A_FILE}.{{0,200}}(?:does(?: not|n't) exist|not found|not a valid checkpoint)"
    rf"|\b(?:no|(?:cannot|can't|could not|couldn't|unable to) find)(?: \w+){{0,2}} {_A_FILE}"
)
_MISSING_FILE = suggests(
    [Cause.FILE_NOT_FOUND], note="The message speaks of a missing file.", weight=0.5
)


class Frame(NamedTuple):
    path: str
    number: int
    function: str | None
    """None for the line that a syntax error is in."""
    code: str = ""
    module: str = ""
    """Its top-level package, if the process recorded that."""

    @property
    def is_own(self) -> bool:
        """Whether this is the user's code, and not a library's."""
        return not _LIBRARY.search(self.path.replace("\\", "/"))

    @property
    def package(self) -> str:
        installed = _PACKAGE.findall(self.path.replace("\\", "/"))
        return self.module or (installed[-1] if installed else "")


class Raised(NamedTuple):
    """An exception, as a process recorded it."""

    name: str
    """As Python prints it, such as KeyError or pandas.errors.ParserError."""
    message: str
    frames: list[Frame]
    """The outermost first."""
    cause: Raised | None = None

    def __str__(self) -> str:
        lines = ["Traceback (most recent call last):"]
        if self.cause:
            chained = "The above exception was the direct cause of the following exception:"
            lines = [str(self.cause), chained, *lines]
        for frame in self.frames:
            function = f", in {frame.function}" if frame.function else ""
            lines += [f'  File "{frame.path}", line {frame.number}{function}', f"    {frame.code}"]
        return "\n".join([*lines, f"{self.name}: {self.message}" if self.message else self.name])


def is_own_mistake(name: str, frames: list[Frame]) -> bool:
    """Whether it is a plain bug in the user's code, which no earlier message explains."""
    return name in _OWN_MISTAKES and bool(frames) and frames[-1].is_own


def cause_of(name: str, message: str, frames: list[Frame]) -> Cause:
    """Returns the cause to give for an exception if no signature names a better one."""
    if name == "KeyboardInterrupt":
        return Cause.JOB_CANCELLED
    in_library = bool(frames) and not frames[-1].is_own
    if name == "ImportError" and not frames:
        return Cause.UNKNOWN
    if _NOT_THE_PROGRAMS.search(name) or _LIBRARY_STATUS.search(message):
        return Cause.UNKNOWN
    if in_library and name in ("ImportError", "SyntaxError"):
        return Cause.UNKNOWN
    return Cause.PROGRAM_ERROR


def signature_of(name: str, message: str, frames: list[Frame]) -> Signature | None:
    """Returns what an exception's frames show or suggest, or else its message's words."""
    if len({version for frame in frames for version in _PYTHON.findall(frame.path)}) > 1:
        return _TWO_PYTHONS
    in_user_site = {"/.local/lib/python" in f.path for f in frames if "-packages/" in f.path}
    is_import = name in ("ImportError", "ModuleNotFoundError")
    if is_import and in_user_site == {True, False} and not frames[-1].is_own:
        return _TWO_INSTALLATIONS
    if "attempted relative import with no known parent package" in message:
        return _RUN_AS_A_MODULE
    return (
        _while_loading(message, frames)
        or _of_missing_name(message, frames)
        or _by_frames(name, message, frames)
        or _by_wording(message)
    )


def _while_loading(message: str, frames: list[Frame]) -> Signature | None:
    """Returns why Keras could not rebuild a saved model, if that is what failed."""
    functions = {frame.function or "" for frame in frames if not frame.is_own}
    is_bad_code = "bad marshal data" in message or "unknown opcode" in message
    if is_bad_code and "get_code" not in functions:  # that reads a .pyc file
        return _OTHER_PYTHONS_CODE
    if not any(f.startswith(("load_model", "load_weights", "model_from_")) for f in functions):
        return None
    if message.endswith("'str' object has no attribute 'decode'"):
        return _OTHER_H5PY
    if not any("deserialize" in f or "from_config" in f for f in functions):
        return None
    if _OWN_OBJECT.search(message):
        return _NEEDS_OWN_OBJECT
    is_keras_3 = any(_OF_KERAS_3.search(frame.path) for frame in frames)
    if is_keras_3 and re.search(r"Unrecognized keyword|not recognized: ", message):
        return replace(_OTHER_SAVER, fix=SAVED_BY_KERAS_2.fix)
    return _OTHER_SAVER


def _of_missing_name(message: str, frames: list[Frame]) -> Signature | None:
    # A module's __getattr__, and Python's importer, raise on behalf of whoever asked for the name.
    lookups = ("__getattr__", "_getattr")  # the second is in TensorFlow's module_wrapper.py
    askers = [f for f in frames if f.function not in lookups and not f.path.startswith("<frozen")]
    own = [frame for frame in frames if frame.is_own]
    library = askers[-1].package if askers and not askers[-1].is_own else ""
    return (
        missing_names.of_name(message, library)
        or missing_names.of_keyword(message, own[-1].code if own else "")
        or missing_names.of_module(message, own[-1].path if own and not library else "")
    )


def _by_wording(message: str) -> Signature | None:
    if _SAYS_DAMAGED.search(message):
        return _DAMAGED
    if _SAYS_MISSING_FILE.search(message):
        return _MISSING_FILE
    return _OTHER_VERSION if _SAYS_OTHER_VERSION.search(message) else None


def _by_frames(name: str, message: str, frames: list[Frame]) -> Signature | None:
    if name == "MemoryError":
        return _OUT_OF_GPU_MEMORY if "device memory" in message else _OUT_OF_MEMORY
    if not frames:
        return _version_mismatch(message)
    code = frames[-1].code
    if name == "FileNotFoundError" and frames[-1].function == "_execute_child":
        return _NO_SUCH_PROGRAM
    if name == "IndexError" and re.search(r"(?i)(gpu|physical_device)\w*(\(.*\))?\[0\]", code):
        return _NO_GPU_TO_INDEX
    importing = [frame.path for frame in frames[-3:] if frame.function == "<module>"]
    if any(path.endswith("_pb2.py") for path in importing):
        return _OTHER_PROTOBUF
    if {"keras", "tf_keras"} <= {frame.package for frame in frames}:
        return _BOTH_KERASES
    in_libraries = {frame.function or "" for frame in frames if not frame.is_own}
    if in_libraries.intersection(_RESTORES) and _SAYS_MISFIT.search(message):
        return _MISFIT
    if frames[-1].is_own:
        uses_library = _CALLS_TENSORFLOW.search(code) or _OF_A_COMMON_PACKAGE.search(message)
        return _version_mismatch(message) if uses_library else None
    return None if name == "KeyboardInterrupt" else _raised_in_library(message, frames)


def _raised_in_library(message: str, frames: list[Frame]) -> Signature | None:
    # A module's __getattr__ raises on behalf of whoever asked for the name.
    mismatch = _version_mismatch(message)
    if mismatch and all(frame.function != "__getattr__" for frame in frames):
        return mismatch
    if _OBJECT_LACKS_A_NAME.search(message):
        return _OTHER_OBJECT
    if frames[-1].function == "load_op_library":
        return _OTHER_OPS
    # A program's own top level is the first such frame, also after `python -m`.
    top_levels = [frame for frame in frames if frame.function == "<module>"]
    return _BROKEN_IMPORT if any(not frame.is_own for frame in top_levels[1:]) else None


def _version_mismatch(message: str) -> Signature | None:
    """Recognises Python's errors for code that was written for another version of a package."""
    if _LACKS_A_NAME.search(message):
        return _MISSING_NAME
    return _OTHER_ARGUMENTS if _REFUSES_ARGUMENT.search(message) else None
