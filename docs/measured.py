"""Renders the manual's tables of stacks and GPUs. Run it with `./inv docs`.

They come from the stacks' own files, and from measured.json, which `./inv stacks` writes.
"""

import contextlib
import io
import json
import re
from pathlib import Path
from typing import Any

from tfcontainer import cli
from tfcontainer.diagnosis.versions import capability
from tfcontainer.node import fit
from tfcontainer.node.catalogue import NIGHTLY
from tfcontainer.resolve import stack

DATA = Path(__file__).with_suffix(".json")
Results = dict[str, Any]

_EXAMPLES = "K80 M60 P100 V100 T4 A100 A40 L40S H100 B200 B300 RTX&nbsp;5090 GB10"
_CELLS = {"HAS_CODE": "yes", "COMPILES": "first use", "CANNOT_WORK": "no"}


def read() -> dict[str, Results]:
    """By stack, in the manual's order."""
    stored = json.loads(DATA.read_text(encoding="utf-8"))
    return {name: stored[name] for name in (NIGHTLY, *stack.all_names()) if name in stored}


def record(name: str, results: Results) -> None:
    rows = (f"{json.dumps(n)}: {json.dumps(row)}" for n, row in (read() | {name: results}).items())
    DATA.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


def gpu_table() -> list[list[str]]:
    models = zip(fit.CAPABILITIES, _EXAMPLES.split(), strict=True)
    rows = [["Stack", *(f"{capability(number)} {model}" for number, model in models)]]
    for name, results in read().items():
        if "fit" in results:
            rows.append([name, *(_cell(results, str(each)) for each in fit.CAPABILITIES)])
    return rows


def _cell(results: Results, gpu: str) -> str:
    verdict, faults = _CELLS[results["fit"][gpu]], results["faults"].get(gpu)
    if faults and verdict == "no":
        return "aborts"
    return f"{verdict}, but {' and '.join(faults)} fails" if faults else verdict


def stack_table() -> list[list[str]]:
    rows = [["Stack", "SIF with zstd", "Compiles for the simulated GPUs"]]
    for name, results in read().items():
        title = f"{name} ({results['tensorflow']})" if name == NIGHTLY else name
        if not results["passed"]:
            title += " **fails these trials**"
        trials = ", ".join(results.get("simulated", ()))
        rows.append([title, f"{results['size'] / 1e9:.2f} GB", trials])
    return rows


def render() -> dict[Path, str]:
    """Returns the pages that have these tables, each with its new text."""
    gpus, tested, stacks = (DATA.with_name(f"{name}.md") for name in ("gpus", "tested", "stacks"))
    return {
        gpus: _with_table(gpus, gpu_table()),
        tested: _with_table(tested, stack_table()),
        stacks: _with_list_of_stacks(stacks),
    }


def _with_list_of_stacks(page: Path) -> str:
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        cli.tfcontainer.main(["stacks"], standalone_mode=False)
    marked = r"(?s)(<!-- [^\n]*'tfcontainer stacks'\. -->\n\n```text\n).*?(?=```)"
    return re.sub(marked, lambda old: old[1] + printed.getvalue(), page.read_text(encoding="utf-8"))


def _with_table(page: Path, rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    marked = r"(<!-- .*measured\.json.* -->\n\n)(\|.*\n)+"
    return re.sub(marked, lambda old: old[1] + "".join(lines), page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, encoding="utf-8")
