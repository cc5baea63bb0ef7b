"""Gives the user's code TensorFlow 1's interface, in an image that was built with --tf1-compat.

To that code `tensorflow` is `tensorflow.compat.v1` with TensorFlow 2's behaviour turned off, and
`keras` is its Keras. Libraries, which are written for TensorFlow 2, get the real modules. Only an
`import` statement tells who is asking, so `importlib.import_module` gives the real ones too.

Each Python in such an image runs `install` as it starts, so this imports nothing else then.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "TFCONTAINER_TF1_COMPAT"
"""If an image is given this variable, it gets the line below as a .pth file."""
START_LINE = f"import {__name__}; {__name__}.install()\n"
PACKAGES = "TFCONTAINER_TF1_PACKAGES"
"""Names the installed packages that are TensorFlow 1 code too, with commas between them."""

# The first defaults of these optimizers in the package keras of that time. tf.keras has others.
_KERAS_DEFAULTS = {
    "Adadelta": (1.0,),
    "Adagrad": (0.01, 0.0),
    "Adamax": (0.002,),
    "Nadam": (0.002,),
}

_real_import = builtins.__import__
_v1: Any = None


def install() -> None:
    # From 2.16, tf.layers and the RNN cells are there only with Keras 2, which is then tf_keras.
    if os.path.isdir(os.path.join(os.path.dirname(__file__), "../../tf_keras")):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    builtins.__import__ = _import


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    library, *path = name.split(".")
    is_served = level == 0 and library in ("tensorflow", "keras") and _is_users_code(globals)
    if is_served and not _is_users_copy(library):
        top = _tensorflow_1() if library == "tensorflow" else _keras_2()
        module = _find(top, path, fromlist or ())
        if module is not None:
            return module if fromlist else top
    return _real_import(name, globals, locals, fromlist, level)


def _is_users_code(namespace: Any) -> bool:
    """Whether these globals are a notebook's, `python -c`'s, or those of a file not installed."""
    name, file = (str((namespace or {}).get(key) or "") for key in ("__name__", "__file__"))
    if not file:
        return name == "__main__"  # any other is made by a library, as the wrappers of ops are
    named = os.environ.get(PACKAGES, "").replace(",", " ").split()
    return name.partition(".")[0] in named or not _is_installed(file)


def _is_users_copy(library: str) -> bool:
    """Whether the project has its own copy of the library, as some have of Keras."""
    from importlib.machinery import PathFinder

    found = PathFinder.find_spec(library)
    return bool(found and found.origin and not _is_installed(found.origin))


def _is_installed(file: str) -> bool:
    return file.startswith(f"{sys.base_prefix}/") or "/site-packages/" in file


def _tensorflow_1() -> Any:
    global _v1
    if _v1 is None:
        _v1 = _real_import("tensorflow.compat.v1").compat.v1
        _v1.disable_v2_behavior()
    return _v1


def _keras_2() -> Any:
    tensorflow = _tensorflow_1()
    keras = tensorflow.keras
    for name, defaults in _KERAS_DEFAULTS.items():
        constructor = getattr(keras.optimizers, name).__init__
        constructor.__defaults__ = defaults + constructor.__defaults__[len(defaults) :]
    if not hasattr(keras, "__version__"):
        keras.__version__ = tensorflow.__version__
    return keras


def _find(top: Any, path: list[str], members: Any) -> Any:
    """Returns the module at this path if it has the members. A private module is not there."""
    if path[:1] == ["compat"]:
        return None
    module = top
    for name in path:
        module = getattr(module, name, None)
    has_members = all(name == "*" or hasattr(module, name) for name in members)
    return module if has_members else None
