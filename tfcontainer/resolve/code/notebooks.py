"""Reads a notebook's cells of code, and tells their Python from IPython's additions."""

import json
import re

_ADDITION = re.compile(
    r"^([ \t]*)(?:(?:[\w, ]+=\s*)?[!%].*|\??[\w.]+\?+|(?:pip3?|cd|ls) [\w./-].*)$"
)
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


def cells(data: bytes) -> dict[int, str]:
    """Returns the cells of code by their numbers. Raises ValueError if it is no notebook."""
    try:
        notebook = json.loads(data)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        if not language.lower().startswith("python"):
            return {}
        return {
            number: "".join(cell["source"]).replace("\r\n", "\n")
            for number, cell in enumerate(notebook["cells"], 1)
            if cell["cell_type"] == "code"
        }
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a notebook") from error


def as_python(cell: str) -> str:
    """Returns a cell with `pass` for each magic or shell command, so that lines keep numbers."""
    start = cell.lstrip()
    if start.startswith("%%") and not start.startswith(_PYTHON_CELL_MAGICS):
        return ""
    lines, is_continued = [], False
    for line in cell.split("\n"):
        addition = _ADDITION.match(line)
        if is_continued:
            lines.append("")
        else:
            lines.append(f"{addition[1]}pass" if addition else line)
        is_continued = bool(addition or is_continued) and line.endswith("\\")
    return "\n".join(lines)
