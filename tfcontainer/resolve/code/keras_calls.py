"""Recognises the calls of Keras whose arguments only some of its releases take."""

import ast
import re
from collections.abc import Mapping

from tfcontainer.resolve.behaviours import Behaviour

Paths = Mapping[str, ast.expr]
"""The values of the variables that may hold a file's name."""

_MODEL_FILES = (".keras", ".h5", ".hdf5")


def of_function(name: str, call: ast.Call, paths: Paths) -> Behaviour | None:
    """Returns what a call of one of Keras's own functions or classes relies on."""
    function = name.rpartition(".")[2]
    if function == "Input":
        shape = _argument(call, 0, "shape")
        if isinstance(shape, ast.Constant) and isinstance(shape.value, int):
            return Behaviour.NUMBER_AS_SHAPE
    if function in ("load_model", "save_model"):
        path = _path(call, 0 if function == "load_model" else 1, paths)
        if _has_other_ending(path, _MODEL_FILES):
            return Behaviour.MODEL_AT_ANY_PATH
    if function == "ModelCheckpoint":
        path, weights_only = _path(call, 0, paths), _argument(call, 4, "save_weights_only")
        if isinstance(weights_only, ast.Constant) and weights_only.value:
            if _has_other_ending(path, (".weights.h5",)):
                return Behaviour.CHECKPOINT_OF_WEIGHTS_AT_ANY_PATH
        elif _has_other_ending(path, (".keras", ".h5")):
            return Behaviour.CHECKPOINT_AT_ANY_PATH
    return None


def of_method(method: ast.Attribute, call: ast.Call, paths: Paths) -> Behaviour | None:
    """Returns what a call relies on, if it is of a method that a model or a layer has."""
    first = _path(call, 0, paths)
    if method.attr == "save_weights" and _has_other_ending(first, (".weights.h5",)):
        return Behaviour.WEIGHTS_AT_ANY_PATH
    if method.attr == "add_weight" and isinstance(first, ast.Constant | ast.JoinedStr):
        return Behaviour.NAME_BEFORE_SHAPE
    if method.attr == "save" and _ending(_argument(call, 3, "save_format")) == "tf":
        return Behaviour.MODEL_AT_ANY_PATH
    # Images, plots and arrays have `save` too.
    is_model = re.search("model$", _last_name(method.value), re.IGNORECASE)
    if method.attr == "save" and is_model and re.fullmatch(r"(.*/)?[\w -]*", _ending(first) or "."):
        return Behaviour.MODEL_AT_ANY_PATH
    return None


def is_path(node: ast.expr) -> bool:
    """Whether the code shows how a path ends, if it is one."""
    return bool(_ending(node))


def asks_for_accuracy(call: ast.Call) -> bool:
    """Whether it has `metrics=["accuracy"]`, which only early releases report as "acc"."""
    for keyword in call.keywords:
        if keyword.arg == "metrics" and isinstance(keyword.value, ast.List):
            return "accuracy" in map(_ending, keyword.value.elts)
    return False


def is_optimizers_lr(attribute: ast.Attribute) -> bool:
    """Whether it is as `model.optimizer.lr`."""
    owner = attribute.value
    return (
        attribute.attr == "lr"
        and isinstance(owner, ast.Attribute)
        and owner.attr == "optimizer"
        and _last_name(owner.value) == "model"
    )


def is_dimension_value(attribute: ast.Attribute) -> bool:
    """Whether it is as `x.shape[1].value` or `x.get_shape()[1].value`."""
    if attribute.attr != "value" or not isinstance(attribute.value, ast.Subscript):
        return False
    shape = attribute.value.value
    return _last_name(shape.func if isinstance(shape, ast.Call) else shape).endswith("shape")


def _argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((each.value for each in call.keywords if each.arg == keyword), None)


def _path(call: ast.Call, position: int, paths: Paths) -> ast.expr | None:
    path = _argument(call, position, "filepath")
    return paths.get(path.id) if isinstance(path, ast.Name) else path


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _has_other_ending(path: ast.expr | None, endings: tuple[str, ...]) -> bool:
    """Whether the path surely ends in none of these. `name + ".h5"` may end in .weights.h5."""
    known = _ending(path)
    if not known or known.endswith(endings):
        return False
    return isinstance(path, ast.Constant) or not any(ending.endswith(known) for ending in endings)


def _ending(path: ast.expr | None) -> str:
    """Returns the literal text with which a path ends, which may be none. A number is 0."""
    if isinstance(path, ast.Constant) and isinstance(path.value, str):
        text = re.sub(r"\{[^{}]*:[\d.]*[def]\}|%[\d.]*[def]", "0", path.value)
        return re.split(r"\}|%s", text)[-1]
    if isinstance(path, ast.FormattedValue):
        return "0" if _ending(path.format_spec).endswith(("d", "e", "f")) else ""
    if isinstance(path, ast.JoinedStr) and path.values:
        return _ending(path.values[-1])
    if isinstance(path, ast.BinOp):
        return _ending(path.left if isinstance(path.op, ast.Mod) else path.right)
    if isinstance(path, ast.Call) and isinstance(path.func, ast.Attribute):
        if path.func.attr == "format":
            return _ending(path.func.value)
        if path.func.attr == "join" and len(path.args) > 1:
            return _ending(path.args[-1])
    return ""
