"""Reads the [tool.poetry] tables of pyproject.toml."""

from typing import Any

from packaging.utils import canonicalize_name

from tfcontainer.host.errors import Error
from tfcontainer.packages import indexes
from tfcontainer.resolve.readers.metadata import DeclaredSource, Line, Metadata
from tfcontainer.resolve.readers.toml_tables import Table

_FORM = 'a version such as "^1.2", or a table that Poetry accepts'


def parse(poetry: Table, *, completes: bool) -> Metadata:
    """With `completes`, [project] lists the dependencies, and these tables say where they are."""
    metadata = Metadata(poetry.path, name=poetry.text("name"))
    main = poetry.table("dependencies")
    optional: dict[str, list[Line]] = {}
    for name in main:
        if name == "python":
            metadata.python = Line(main.place(name), _pythons(main))
            continue
        for entry in _alternatives(main, name):
            line = _line(poetry, main, name, entry, metadata)
            if completes and " @ " in line.text:
                url, _, marker = line.text.partition(" @ ")[2].partition(" ; ")
                source = DeclaredSource(canonicalize_name(name), line.place, url=url, marker=marker)
                metadata.sources.append(source)
            if isinstance(entry, dict) and entry.get("optional"):
                optional.setdefault(canonicalize_name(name), []).append(line)
            else:
                metadata.dependencies.append(line)
    extras = poetry.table("extras")
    for extra in extras:
        names = map(canonicalize_name, extras.texts(extra))
        lines = [line for name in names for line in optional.get(name, ())]
        metadata.extras[canonicalize_name(extra)] = lines
    groups = [(name, poetry.table("group", name, "dependencies")) for name in poetry.table("group")]
    for group, table in [("dev", poetry.table("dev-dependencies")), *groups]:
        for name in table:
            entries = _alternatives(table, name)
            lines = [_line(poetry, table, name, entry, metadata) for entry in entries]
            metadata.groups.setdefault(canonicalize_name(group), []).extend(lines)
    metadata.options += _index_options(poetry)
    return metadata


def with_login(url: str, source_name: str) -> str:
    return indexes.with_login(url, source_name, "POETRY_HTTP_BASIC")


def _url(source: Table) -> str:
    """Returns the source's URL. The one that is called PyPI has none."""
    url = source.text("url")
    return with_login(url, source.text("name")) if url else indexes.pypi()


def _priority(source: Table) -> str:
    """Returns "primary", "supplemental" or "explicit"; or "" for an old file's unmarked source."""
    priority = source.text("priority")
    if source.values.get("default") or priority == "default":
        return "primary"
    if source.values.get("secondary") or priority == "secondary":
        return "supplemental"
    return priority


def _index_options(poetry: Table) -> list[Line]:
    """Returns the sources in Poetry's order. A primary one turns PyPI off, unless that is named."""
    sources = [source for source in poetry.tables("source") if _priority(source) != "explicit"]
    supplemental = [source for source in sources if _priority(source) == "supplemental"]
    first = [source for source in sources if source not in supplemental]
    own = [source for source in first if not indexes.is_pypi(_url(source))]
    replaces_pypi = own == first and any(map(_priority, own))
    options = [("--extra-index-url", source) for source in own]
    if replaces_pypi:
        options[-1] = ("--index-url", own[-1])
    for source in supplemental:
        if replaces_pypi or not indexes.is_pypi(_url(source)):
            options.append(("--supplemental-index", source))
    lines = [Line(s.place(s.text("url")), f"{option} {_url(s)}") for option, s in options]
    if own and own == first and not replaces_pypi:
        # Poetry 2 would not ask PyPI at all, and Poetry 1 would. So PyPI gets the other names.
        lines.append(Line(str(poetry.path), f"--index-strategy {indexes.FIRST_INDEX}"))
    elif any(option == "--supplemental-index" for option, _ in options):
        lines.append(Line(str(poetry.path), f"--index-strategy {indexes.FIRST_MATCH}"))
    return lines


def _page(poetry: Table, source_name: str, package: str, place: str) -> str:
    """Returns the package's page in the named source, or "" if PyPI is the only one."""
    sources = poetry.tables("source")
    for source in sources:
        if source.text("name").lower() == source_name.lower():
            return indexes.page(_url(source), package)
    if source_name.lower() == "pypi":
        return indexes.page(indexes.pypi(), package) if sources else ""
    raise Error(
        f"{place} takes {package} from the source {source_name!r}, which is not defined.",
        fix="add a [[tool.poetry.source]] with that name and its url.",
    )


def _alternatives(table: Table, name: str) -> list[Any]:
    value = table.values[name]
    return value if isinstance(value, list) else [value]


def _pythons(main: Table) -> str:
    from poetry.core.constraints.version import parse_constraint  # slow to import

    try:
        return str(parse_constraint(main.text("python")))
    except ValueError as error:
        raise main.wrong("python", _FORM) from error


def _line(poetry: Table, table: Table, name: str, entry: Any, metadata: Metadata) -> Line:
    """Returns one dependency as pip would have it, and adds its source to `metadata`."""
    from poetry.core.constraints.version import VersionUnion
    from poetry.core.factory import Factory  # slow to import

    place = table.place(name)
    try:
        dependency = Factory.create_dependency(name, entry, root_dir=table.path.parent.absolute())
        allowed = dependency.constraint
        if isinstance(allowed, VersionUnion) and "||" in dependency.to_pep_508():
            dependency.constraint = allowed.ranges[-1]
            metadata.notes.append(f"{place}: pip has no 'or', so {name} takes the newest range.")
        line = Line(place, dependency.to_pep_508())
        source_name = (dependency.source_name or "").strip()
    except Exception as error:  # Poetry checks its schema first, so this call checks nothing
        raise table.wrong(name, _FORM) from error
    if isinstance(entry, dict) and entry.get("develop"):
        metadata.editable.append(line.text)
    if source_name and (page := _page(poetry, source_name, dependency.name, place)):
        marker = str(dependency.marker)
        metadata.sources.append(DeclaredSource(dependency.name, place, page=page, marker=marker))
    return line
