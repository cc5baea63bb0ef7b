"""Says what has a name, keyword or module that a program asked for in vain."""

from __future__ import annotations

import functools
import re
import shlex

from tfcontainer.diagnosis import names
from tfcontainer.diagnosis.causes import Cause
from tfcontainer.diagnosis.logs.signatures.kinds import Signature, shows

_NO_ATTRIBUTE = re.compile(r"AttributeError: module '([\w.]+)' has no attribute '(\w+)'")
_NO_IMPORT = re.compile(r"ImportError: cannot import name '(\w+)' from '([\w.]+)'")
_NO_MODULE = re.compile(r"Error: No module named '?([\w.]+)'?$")
_NO_METHOD = re.compile(r"AttributeError: '(\w+)' object has no attribute '(\w+)'")
_GONE_FROM_NUMPY = re.compile(r"AttributeError: `np\.(\w+)` was removed")
_NO_KEYWORD = re.compile(
    r"(?:unexpected keyword argument |Argument\(s\) not recognized: \{|not understood:', )'(\w+)'"
)
_CALL = re.compile(r"\b(tf|tensorflow|keras|np)((?:\.\w+)+)\(")
_ALIASES = {"tf": "tensorflow", "np": "numpy"}
# The modules that really stand behind the public names, in one release or another.
_PUBLIC_NAMES = (
    (r"^tensorflow_core\b", "tensorflow"),
    (r"^(?:tensorflow\.python\.)?keras\.(?:api\.)?(?:_v\d|_tf_keras)\.keras\b", "tensorflow.keras"),
    (r"^tensorflow\._api\.v\d\b", "tensorflow"),
    (r"^keras\.api\b", "keras"),
)
_CLASSES = {"Sequential": "Sequential", "Functional": "Model", "Model": "Model"}
# Keras 2's weights were tf.Variables, and Keras 3's are not.
_OF_TF_VARIABLE = re.compile(r"_\w+|(?:experimental_)?ref|op|device|read_value|scatter_\w+")
_OF_TENSORFLOW = re.compile(r"tensorflow(?:_core|_estimator)?|tensorboard|(?:tf_)?keras|numpy")
_LAST_STACK_FOR_NUMPY = {"1.23": "2.15", "1.24": "2.15", "1.25": "2.15", "1.26": "2.21"}
_NOT_PACKAGES = {
    "imp": "Python 3.12 has no imp. Use importlib, or a stack with an older Python: {stack:2.15}",
    "distutils": "Python 3.12 has no distutils, but setuptools gives it: {install:setuptools}",
    "pkg_resources": "Only an older setuptools has it: {install:setuptools<81}",
    "cPickle": "That is Python 2's name. Write: import pickle as cPickle",
}


def of_name(message: str, library: str) -> Signature | None:
    """Returns which releases have the name that `message` misses, if only some do.

    `library` is the installed package that asked for the name, or "" for the user's own code.
    """
    if _OF_TENSORFLOW.fullmatch(library):  # the installation does not fit itself
        return None
    method = _NO_METHOD.search(message)
    if method and method[1].endswith("Variable") and _OF_TF_VARIABLE.fullmatch(method[2]):
        summary = f"The code uses a weight's {method[2]}, which Keras 3 no longer has."
        return shows(Cause.API_REMOVED, summary=summary, fix="Keras 2 has it: {stack:2.15}")
    if method and method[1] in _CLASSES:
        return _of(f"tensorflow.keras.{_CLASSES[method[1]]}.{method[2]}", library=library)
    attribute, imported = _NO_ATTRIBUTE.search(message), _NO_IMPORT.search(message)
    module, gone = _NO_MODULE.search(message), _GONE_FROM_NUMPY.search(message)
    if attribute:
        return _of(f"{_public(attribute[1])}.{attribute[2]}", library=library)
    if imported:
        return _of(f"{_public(imported[2])}.{imported[1]}", library=library)
    if module:
        return _of(module[1], module=module[1], library=library)
    return _of(f"numpy.{gone[1]}", library=library) if gone else None


def of_keyword(message: str, code: str) -> Signature | None:
    """Likewise for a keyword that was refused. `code` is the user's line that has the call."""
    keyword = _NO_KEYWORD.search(message)
    if not keyword or not re.search(rf"\b{keyword[1]} *=", code):
        return None
    for first, rest in _CALL.findall(code):
        name = _ALIASES.get(first, first) + rest
        if name.rpartition(".")[2] in message:
            return _of(name, keyword=keyword[1])
    return None


def of_module(message: str, importer: str) -> Signature | None:
    """Returns how to get a module that is missing. `importer` is the user's file that wants it.

    Only a name from the table is advised: on an index, any other may be a stranger's.
    """
    missing = _NO_MODULE.search(message)
    if not missing or missing[1] in ("tensorflow", "tf_keras"):
        return None
    module = missing[1]
    packages = names.import_names().get(module)
    if ("." in module and not packages) or module == "google.protobuf":
        return None
    summary = f"The program imports {module}, which this Python does not have."
    folder, is_inside, _ = importer.rpartition(f"/{module}/")
    if module in _NOT_PACKAGES:
        fix = _NOT_PACKAGES[module]
    elif packages:
        fix = f"Add its package: {{install:{packages[0]}}}"
    elif is_inside:
        summary = f"The project's own package {module} is not on Python's path."
        folder = re.sub(r"([{}])", r"\1\1", shlex.quote(folder))
        fix = f"Name the folder that holds it: {{export:PYTHONPATH}}={folder}"
    else:
        fix = (
            f"If {module} is your own code, name the folder that holds it: "
            "{export:PYTHONPATH}=FOLDER. Otherwise find in the project's README which package "
            "gives it, since the one of that name may be a stranger's. Then: {install:PACKAGE}"
        )
    return shows(Cause.PACKAGE_MISSING, summary=summary, fix=fix)


def _public(module: str) -> str:
    for pattern, name in _PUBLIC_NAMES:
        module = re.sub(pattern, name, module)
    return module


@functools.lru_cache(None)
def _table(library: str) -> names.Table:
    return names.Table(names.text_of(library))


def _of(name: str, module: str = "", keyword: str = "", library: str = "") -> Signature | None:
    package = name.partition(".")[0]
    if package not in ("tensorflow", "keras", "numpy"):
        return None
    table, needed = _table(package), names.entries(name, module, keyword)
    columns = table.having(needed)
    having = [column for column in table.columns if column in columns]
    if not having or having == table.columns:
        return None
    what = f"{name}({keyword}=)" if keyword else name
    uses = f"{library or 'The code'} uses {what}"
    lacking = [column for column in table.columns if column not in columns]
    if table.columns.index(lacking[-1]) < table.columns.index(having[0]):
        if package != "tensorflow":
            return None
        summary = f"{uses}, which is in TensorFlow {having[0]} and later."
        fix = f"Use a later TensorFlow: {{stack:{having[0]}}}"
        return shows(Cause.PACKAGE_VERSION_MISMATCH, summary=summary, fix=fix)
    last = [c for c in having if table.columns.index(c) < table.columns.index(lacking[-1])][-1]
    title = {"tensorflow": "TensorFlow", "keras": "Keras", "numpy": "NumPy"}[package]
    summary = f"{uses}, which this {title} no longer has."
    fix = _older(package, last, table, needed)
    if library:
        fix += f". A later release of {library} may do without it."
    return shows(Cause.API_REMOVED, summary=summary, fix=fix)


def _older(package: str, last: str, table: names.Table, needed: list[tuple[str, str]]) -> str:
    """Returns the fix for a name whose last column in this package's table is `last`."""
    if package == "numpy":
        after = table.columns[table.columns.index(last) + 1]
        stack = _LAST_STACK_FOR_NUMPY.get(last, "")
        command = f"{{stack:{stack} numpy<{after}}}" if stack else f"{{install:numpy<{after}}}"
        return f"NumPy {last} is the last that has it: {command}"
    stack, _, keras = last.partition("+")
    wanted = f"{stack} keras=={keras}" if keras else stack
    fix = f"TensorFlow {stack} is the last that has it: {{stack:{wanted}}}"
    compatible = _table("tf1-compat")
    if stack == "1.15" and package == "tensorflow":
        fix += ". That cannot use an A100 or a later GPU"
        if compatible.columns[-1] in compatible.having(needed):
            fix += ". For those, {tf1_compat}"
    return fix
