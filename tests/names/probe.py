"""Describes the libraries of the Python that runs it, which may be as old as 3.7.

    python -m tests.names.probe OUTPUT.json (--tf1-compat | LIBRARY...)

Modules refer to each other in circles, so the output is a graph: a list of objects, in which a
member is the index of another object. table.py makes dotted names of it.
"""

import contextlib
import importlib
import json
import os
import pkgutil
import re
import sys
import types

from tests.names import behaviours
from tfcontainer.node.imports import keywords

FAMILY = re.compile(r"tensorflow|(tf_)?keras|numpy|tensorboard\.summary")
# Other private modules are described only if TensorFlow has loaded them.
IMPORTED = re.compile(r"keras\b|tensorflow\.python\.keras\b|tensorflow\.[a-z]+$|numpy\.\w+$")
SKIPPED = re.compile(
    r"\._|[._]tests?\b|\.(conftest|contrib|setup|include|benchmarks|integration_test|api|f2py|distutils)\b"
    r"|keras\.(src\.)?tools|\.(jax|torch|openvino|mlx|theano_backend|cntk_backend)\b"
)
EARLIER_NAMES = json.loads(os.environ.get("EARLIER_NAMES", "{}"))
"""Those of an earlier NumPy, by module. A later one may give them, and keep them out of dir()."""


class Graph:
    def __init__(self):
        self.objects, self.indexes, self.waiting = [], {}, []

    def add(self, value):
        if id(value) not in self.indexes:
            self.indexes[id(value)] = (len(self.objects), value)  # which keeps the id in use
            self.objects.append({})
            self.waiting.append((self.objects[-1], value))
        return self.indexes[id(value)][0]

    def describe_waiting(self):
        while self.waiting:
            entry, value = self.waiting.pop()
            if issubclass(type(value), types.ModuleType):
                with contextlib.suppress(Exception):
                    getattr(value, "loads_a_lazy_module", None)
                entry.update(kind="module", home=vars(value).get("__name__", "tensorflow"))
            elif issubclass(type(value), type):
                entry.update(kind="class", home=str(value.__module__))
            elif callable(value):
                entry.update(kind="function", home=str(getattr(value, "__module__", "")))
            else:
                entry.update(kind="value", home="")
            if not FAMILY.match(entry["home"]):
                continue
            if entry["kind"] != "module":
                entry["keywords"] = keywords(value)
            if entry["kind"] != "function":
                entry["members"] = self.members(value)

    def members(self, owner):
        try:
            names = set(dir(owner))
        except Exception:
            return {}
        names.update(EARLIER_NAMES.get(str(vars(owner).get("__name__")), ()))
        found = {}
        for name in sorted(names):
            if name.startswith("_"):
                continue
            try:
                # Loading tf.contrib takes long, and only one stack has it.
                found[name] = self.add(None if name == "contrib" else getattr(owner, name))
            except Exception:  # it is listed, but not to be had, as tf.layers.dense on Keras 3
                continue
        return found

    def submodules(self, package, folders):
        """Yields each module's import name, and its index if it was loaded."""
        for finder, name, is_package in pkgutil.iter_modules(folders):
            path = f"{package}.{name}"
            if SKIPPED.search(path) or re.search(r"/_?api\b", finder.path):
                continue
            if IMPORTED.match(path):
                try:
                    importlib.import_module(path)
                except Exception:
                    continue
            module = sys.modules.get(path)
            yield path, None if module is None else self.add(module)
            if is_package:
                yield from self.submodules(path, [os.path.join(finder.path, name)])

    def not_importable(self, path, index, above=()):
        """Yields the modules that are attributes, but that `import` does not find by that path."""
        for name, member in self.objects[index].get("members", {}).items():
            entry, inner = self.objects[member], f"{path}.{name}"
            is_repeated = member in above or inner.count(".compat") > 1 or len(above) > 4
            if entry["kind"] != "module" or "members" not in entry or is_repeated:
                continue
            try:
                importlib.import_module(inner)
            except Exception:
                yield inner
            else:
                yield from self.not_importable(inner, member, (*above, index))


def describe_tf1_compat(graph):
    import tensorflow.compat.v1 as tf

    tf.disable_v2_behavior()
    roots = {"tensorflow": graph.add(tf)}
    graph.describe_waiting()
    failures = {"tensorflow.keras": behaviours.failures(tf.keras, tf)}
    return {"roots": roots, "behaviours": failures, "modules": {}, "not importable": []}


def describe(graph, libraries):
    """Describes the interfaces first, since importing a private module may add to them."""
    roots = {library: graph.add(importlib.import_module(library)) for library in libraries}
    graph.describe_waiting()
    failures, modules, not_importable = {}, {}, []
    for library in sorted(set(libraries) - {"numpy"}):
        import tensorflow as tf

        if library == "tensorflow":
            failures["tensorflow.keras"] = behaviours.failures(tf.keras, tf)
        else:
            failures[library] = behaviours.failures(sys.modules[library], tf)
    for library in libraries:
        folders = list(sys.modules[library].__path__)
        if library == "tensorflow" and "tensorflow_core" in sys.modules:  # up to 2.1
            folders += sys.modules["tensorflow_core"].__path__
        own = [each for each in folders if os.path.basename(each).startswith(library)]
        modules.update(graph.submodules(library, own))
    graph.describe_waiting()
    if "tensorflow" in roots:
        not_importable = list(graph.not_importable("tensorflow", roots["tensorflow"]))
    return {
        "roots": roots,
        "behaviours": failures,
        "modules": modules,
        "not importable": not_importable,
    }


def main(output, *libraries):
    graph = Graph()
    found = (
        describe_tf1_compat(graph) if "--tf1-compat" in libraries else describe(graph, libraries)
    )
    with open(output, "w") as file:
        json.dump({**found, "objects": graph.objects}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
