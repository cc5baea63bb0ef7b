"""Reads setuptools' setup.cfg."""

import configparser
from pathlib import Path

from packaging.utils import canonicalize_name

from tfcontainer.host import textfile
from tfcontainer.host.errors import Error
from tfcontainer.resolve.readers.metadata import Line, Metadata


def parse(path: Path) -> Metadata:
    text = textfile.read(path, fix="check the path.", limit=textfile.SMALL)
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(text)
    except (configparser.Error, AttributeError) as error:  # the latter, for a stray indented line
        fix = "write [sections], then 'name = value', and indent the lines that continue a value."
        raise Error(f"{path} is not a valid setup.cfg.", fix=fix) from error
    line_numbers: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        line_numbers.setdefault(line.strip(), number)
        line_numbers.setdefault(line.partition("=")[2].strip(), number)

    def section(name: str) -> dict[str, str]:
        pairs = parser.items(name) if name in parser else []
        return {key.replace("-", "_"): value.strip() for key, value in pairs}

    def with_place(value: str) -> Line:
        return Line(
            f"{path} line {line_numbers[value]}" if value in line_numbers else str(path), value
        )

    def lines(value: str) -> list[Line]:
        if value.startswith("file:"):
            return [Line(with_place(value).place, f"-r {name}") for name in value[5:].split(",")]
        # On a single line, a semicolon separates requirements, unless it starts a marker.
        if any(char in value for char in "\n\"'"):
            return [with_place(line.strip()) for line in value.split("\n") if line.strip()]
        return [Line(with_place(value).place, part) for part in value.split(";") if part.strip()]

    options, extras = section("options"), section("options.extras_require")
    return Metadata(
        path,
        name=section("metadata").get("name", ""),
        python=with_place(options["python_requires"]) if options.get("python_requires") else None,
        dependencies=lines(options.get("install_requires", "")),
        extras={canonicalize_name(name): lines(value) for name, value in extras.items()},
    )
