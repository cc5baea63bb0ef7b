"""Turns what probe.py finds into the tables that diagnosis/names.py reads."""

import collections
import itertools
import re
import textwrap
from dataclasses import dataclass, field

from tfcontainer.diagnosis.names import IMPORT
from tfcontainer.resolve.behaviours import Behaviour
from tfcontainer.resolve.names import behaviour_entry

HEADER = "# Measured by './inv stacks'. Do not edit. tfcontainer/diagnosis/names.py has the format."
# Most other classes inherit from these, and would only repeat their differences.
_WITH_METHODS = re.compile(
    r"tensorflow(\.compat\.v[12])?\.data\.Dataset"
    r"|(tensorflow\.|tf_)?keras\.((models\.)?(Model|Sequential)|layers\.Layer|metrics\.Metric)"
)
_PRIVATE = re.compile(
    r"^tensorflow(_core|_estimator)?\.(python(?!\.\w+\.api)|core|compiler|tools|dtensor|security|tsl)\b"
    r"|keras\.src\b"
)
_FAMILY = re.compile(r"tensorflow|(tf_)?keras|numpy|tensorboard")
# Of other modules, the table says only whether they exist.
_WITH_MEMBERS = re.compile(
    r"keras\b|numpy\.\w+$|tensorflow\.python\.ops\.(?!gen_)\w+$"
    r"|tensorflow\.python\.(keras|framework|client|platform|layers|training|util)\b"
)
_WITHOUT_MEMBERS = re.compile(r"\.(raw_ops|api)$|\.compat\..*compat\.v\d$|numpy\.core$")
_NOT_OWN = ("absolute_import", "division", "print_function", "annotations", "f2py", "distutils")


@dataclass
class Column:
    """The dotted names of one installed library."""

    names: set[str] = field(default_factory=set)
    own: set[str] = field(default_factory=set)
    """Those of the names that are worth a line, and not, say, a module's `os`."""
    listed: set[str] = field(default_factory=set)
    """Those whose members are all among the names."""
    keywords: dict[str, set[str]] = field(default_factory=dict)
    """Of the functions and classes whose signatures tell."""
    not_importable: set[str] = field(default_factory=set)
    behaviours: set[str] = field(default_factory=set)

    def entries(self, library):
        """Returns each parent and member that may be worth a line."""
        entries = {tuple(name.rsplit(".", 1)) for name in self.own}
        entries.update((name, IMPORT) for name in self.not_importable)
        for name, keywords in self.keywords.items():
            entries.update((name, f"{keyword}=") for keyword in keywords)
        if self.behaviours:
            entries.update((library, behaviour_entry(each)) for each in Behaviour)
        return entries

    def has(self, parent, member):
        """Whether the library may have this member of a name that it has."""
        if member == IMPORT:
            return parent not in self.not_importable
        if member.startswith("["):
            return member in self.behaviours
        if member.endswith("="):
            return parent not in self.keywords or member[:-1] in self.keywords[parent]
        return parent not in self.listed or f"{parent}.{member}" in self.names


def column(description, library):
    found, objects = Column(), description["objects"]
    is_generated = library in ("tensorflow", "tf_keras")

    def add_members(path, entry, above, *, is_interface):
        if "members" not in entry or _WITHOUT_MEMBERS.search(path):
            return
        found.listed.add(path)
        # The package keras, and NumPy, have most of their interfaces in plain modules.
        is_public = is_interface or re.fullmatch(r"(keras|numpy)\.(?!src)\w+", path)
        for name, index in entry["members"].items():
            member, inner = objects[index], f"{path}.{name}"
            found.names.add(inner)
            if entry["kind"] == "class":
                is_own = member["kind"] == "function"  # a release may set others on instances
            elif is_interface:
                is_own = name not in _NOT_OWN
            else:
                is_defined = member["kind"] != "module" and _FAMILY.match(member["home"])
                is_own = is_defined and _WITH_MEMBERS.match(path)
            if is_own:
                found.own.add(inner)
            if member.get("keywords") is not None and (is_public or entry["kind"] == "class"):
                found.keywords[inner] = set(member["keywords"])
            is_part = member["kind"] == "module" and not _PRIVATE.search(member["home"])
            if _WITH_METHODS.fullmatch(inner):
                add_members(inner, member, above, is_interface=False)
            elif is_generated and is_interface and is_part and index not in above:
                add_members(inner, member, (*above, index), is_interface=True)

    root = description["roots"][library]
    add_members(library, objects[root], (root,), is_interface=True)
    for path, index in description["modules"].items():
        if path.startswith(f"{library}."):
            found.names.add(path)
            found.own.add(path)
            if index is not None and path not in found.listed:
                add_members(path, objects[index], (), is_interface=False)
    if library == "tensorflow":
        found.not_importable = set(description["not importable"]) & found.listed
    failures = description["behaviours"].get(
        "tensorflow.keras" if library == "tensorflow" else library
    )
    for behaviour in Behaviour if failures else ():
        if failures[behaviour.name.lower()] is None:
            found.behaviours.add(behaviour_entry(behaviour))
    return found


def library_of(table):
    return "tensorflow" if table == "tf1-compat" else table


def texts(columns):
    """Returns each table's text, from its columns in order, by their labels."""
    entries = {}
    for table, found in columns.items():
        entries[table] = set().union(*(each.entries(library_of(table)) for each in found.values()))
    # Code may ask any Keras for what another has, and tensorflow.compat.v1 for all of TensorFlow.
    of_keras = _moved(entries["keras"], "keras", "tensorflow.keras")
    entries["tensorflow"] |= {entry for entry in of_keras if entry[1].endswith("=")}
    asked = entries["tensorflow"] | of_keras
    asked = {(parent, member) for parent, member in asked if member != IMPORT}
    entries["tf1-compat"] |= {entry for entry in asked if ".compat.v" not in entry[0]}
    entries["tf_keras"] |= _moved(asked, "tensorflow.keras", "tf_keras")
    return {table: _text(library_of(table), columns[table], entries[table]) for table in columns}


def _moved(entries, old, new):
    """Returns the names and keywords that are under one module, as if they were under another."""
    return {
        (new + parent.removeprefix(old), member)
        for parent, member in entries
        if f"{parent}.".startswith(f"{old}.") and not member.startswith("[")
    }


def _text(library, columns, entries):
    members, labels = collections.defaultdict(list), tuple(columns)
    for parent, member in sorted(entries):
        members[parent].append(member)

    def lines(parent, with_parent):
        groups, below = collections.defaultdict(list), []
        for member in members[parent]:
            with_member = tuple(each for each in with_parent if columns[each].has(parent, member))
            if with_member != with_parent:
                groups[_ranges(with_member, labels)].append(member)
            if with_member:
                below += lines(f"{parent}.{member}", with_member)
        for ranges, group in sorted(groups.items()):
            for part in textwrap.wrap(" ".join(group), 160, break_long_words=False):
                yield f"{parent} {ranges}: {part}"
        yield from below

    return "\n".join([HEADER, " ".join(labels), *lines(library, labels), ""])


def _ranges(chosen, labels):
    """Returns a text such as `1.15,2.4-2.10`."""
    runs = [list(run) for is_in, run in itertools.groupby(labels, chosen.__contains__) if is_in]
    return ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) or "none"
