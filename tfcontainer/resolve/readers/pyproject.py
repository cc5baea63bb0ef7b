"""Reads pyproject.toml: the standard's tables, and what other tools add to them."""

import fnmatch
from pathlib import Path

from packaging.utils import canonicalize_name

from tfcontainer.host import textfile
from tfcontainer.packages import indexes
from tfcontainer.packages.user_requirements import name_of
from tfcontainer.resolve.readers import poetry, toml_tables, uv_project
from tfcontainer.resolve.readers.metadata import DeclaredSource, IncludedGroup, Line, Metadata
from tfcontainer.resolve.readers.toml_tables import Table


def parse(path: Path) -> Metadata:
    top = toml_tables.read(path, limit=textfile.SMALL)
    project, groups = top.table("project"), top.table("dependency-groups")
    extras = project.table("optional-dependencies")
    metadata = Metadata(
        path,
        name=project.text("name"),
        python=project.line("requires-python"),
        dependencies=project.lines("dependencies"),
        extras={canonicalize_name(name): extras.lines(name) for name in extras},
        groups={canonicalize_name(name): _group(groups, name) for name in groups},
    )
    _add_files(top.table("tool", "setuptools", "dynamic"), metadata)
    if tool := top.table("tool", "poetry"):
        metadata.fill_from(poetry.parse(tool, completes=bool(metadata.dependencies)))
    uv_project.add(top.table("tool", "uv"), metadata)
    _add_pdm_sources(top.table("tool", "pdm"), metadata)
    return metadata


def _group(groups: Table, name: str) -> list[Line | IncludedGroup]:
    entries: list[Line | IncludedGroup] = []
    for entry in groups.entries(name):
        if isinstance(entry, str):
            entries.append(Line(groups.place(entry, after=name), entry))
        elif isinstance(entry, dict) and isinstance(entry.get("include-group"), str):
            entries.append(IncludedGroup(entry["include-group"]))
        else:
            raise groups.wrong(name, 'a list of requirements and {include-group = "NAME"}')
    return entries


def _add_files(dynamic: Table, metadata: Metadata) -> None:
    """Adds the requirements files that setuptools is told to take the dependencies from."""

    def included(table: Table) -> list[Line]:
        is_single = isinstance(table.values.get("file"), str)
        names = [table.text("file")] if is_single else table.texts("file")
        return [Line(table.place(name), f"-r {name}") for name in names]

    metadata.dependencies += included(dynamic.table("dependencies"))
    extras = dynamic.table("optional-dependencies")
    metadata.extras |= {canonicalize_name(name): included(extras.table(name)) for name in extras}


def _add_pdm_sources(pdm: Table, metadata: Metadata) -> None:
    """Adds PDM's indexes. A package that one of them includes is taken from no other."""
    lists = [metadata.dependencies, *metadata.extras.values()]
    names = {name_of(line.text) for lines in lists for line in lines}
    for source in pdm.tables("source"):
        url, place = source.text("url"), source.place(source.text("url"))
        is_flat = source.text("type") == "find_links"
        if url and not indexes.is_pypi(url):
            option = "--index-url" if source.text("name") == "pypi" else "--extra-index-url"
            metadata.options.append(Line(place, f"{'--find-links' if is_flat else option} {url}"))
        for pattern in source.texts("include_packages") if url else ():
            matching = fnmatch.filter(names, canonicalize_name(pattern))
            for name in sorted(matching) if "*" in pattern else [canonicalize_name(pattern)]:
                page = url if is_flat else indexes.page(url, name)
                metadata.sources.append(DeclaredSource(name, place, page=page))
