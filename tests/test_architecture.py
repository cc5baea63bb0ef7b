"""Imports point one way, as docs/contributing.md says, and quick commands import little."""

import ast
import re
import sys

import pytest

from tests.support.commands import ROOT, run

PACKAGE = ROOT / "tfcontainer"
SHIPPED = ["training", "env", "node", "diagnosis"]
ON_THE_HOST = [
    "cli",
    "launch",
    "history",
    "image",
    "registry",
    "resolve",
    "slurm",
    "runtime",
    "packages",
    "host",
]
ORDER = ["__main__", *ON_THE_HOST, *SHIPPED, "__init__", "__version__"]


def imports(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((start + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("part", sorted(path.stem for path in PACKAGE.glob("[a-z]*")))
def test_a_part_imports_only_those_below_it(part):
    used = {name[1] for name in imports(part) if name[0] == "tfcontainer"}
    assert used <= set(ORDER[ORDER.index(part) :])


@pytest.mark.parametrize("part", SHIPPED)
def test_what_ships_in_images_needs_nothing_that_they_may_lack(part):
    used = {name[0] for name in imports(part)} - sys.stdlib_module_names
    assert used <= {"tfcontainer", "tensorflow", "numpy"}


@pytest.mark.parametrize("arguments", [["--help"], ["script", "tf.sif", "--", "true"]])
def test_quick_commands_leave_the_slow_libraries_alone(arguments, tmp_path):
    log = run(sys.executable, "-Ximporttime", "-m", "tfcontainer", *arguments, cwd=tmp_path).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint(["rattler", "docker", "requests", "rich", "yaml", "zstandard"])


def test_on_the_host_only_one_package_knows_slurms_words():
    words = r"\bSLURMD?_[A-Z]|SBATCH|\.directives\b|\"(sbatch|squeue|sacct|scontrol|sinfo|srun)\""
    words += r"|\"(PENDING|COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL)\""
    knowing = {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for path in PACKAGE.rglob("*.py")
        if re.search(words, path.read_text())
    }
    assert knowing - set(SHIPPED) == {"slurm"}
