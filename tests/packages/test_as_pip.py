"""Packages that are odd, editable or compiled work as they do after a plain `pip install`."""

import hashlib
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import indexes, packages, servers
from tests.support.commands import need, run, tfcontainer
from tfcontainer.host.errors import Error

# The toy's Python has no headers. This PyModuleDef is as the stable ABI lays it out.
EXTENSION = """
static struct { long head[5]; const char *name, *doc; long size; void *rest[5]; } module =
    {{1}, "fast", NUMPY, -1};
void *PyModule_Create2(void *, int);
void *PyInit_fast(void) { return PyModule_Create2(&module, 3); }
"""
SETUP = """
import importlib.metadata, setuptools
numpy = "".join(each.version for each in importlib.metadata.distributions(name="numpy"))
fast = setuptools.Extension("{name}.fast", ["fast.c"], define_macros=[("NUMPY", f'"{{numpy}}"')])
setuptools.setup(
    name="{name}", version="1", packages=["{name}"], package_dir={{"": "{root}"}},
    ext_modules=[fast], entry_points={{"console_scripts": ["{name} = {name}:main"]}},
)
"""
TWICE = "[console_scripts]\ntwice = twice:first\ntwice = twice:last\n[other]\na = b\na = c\n"
USES = "lib; python -c 'import lib.added, lib.fast; print(lib.__file__)'"


def compiled_project(folder, name, root, *needs):
    """Its extension's docstring is the version of NumPy that it was built with."""
    (folder / root / name).mkdir(parents=True)
    (folder / root / name / "__init__.py").write_text("def main(): print('as built')")
    (folder / "fast.c").write_text(EXTENSION)
    (folder / "setup.py").write_text(SETUP.format(name=name, root=root))
    (folder / "pyproject.toml").write_text(f"[build-system]\nrequires = {['setuptools', *needs]}")


def edit(library):
    (library / "src/lib/__init__.py").write_text("def main(): print('after an edit')")
    (library / "src/lib/added.py").touch()


@pytest.fixture(scope="module")
def built(big, toy_stack, toy_image, inside):
    """One image with a package of each kind. Its editable package is edited after the build."""
    need("gcc", install="gcc")
    folder = big / "as-pip"
    compiled_project(folder, "own", ".", "oldest-supported-numpy")  # as StarDist asks
    compiled_project(big / "as-pip-lib", "lib", "src", "numpy")
    packages.project(folder / "plain", "plain")
    module = "def first(): print('first')\ndef last(): print('last')"
    files = {"twice.py": module, "twice-1.0.dist-info/entry_points.txt": TWICE}
    twice = packages.wheel(folder, "twice", files=files)
    packages.channel(folder / "channel", "scripted", {"bin/.scripted-post-link.sh": "exit 0"})
    channels = [toy_stack.with_name("channel").as_uri(), (folder / "channel").as_uri()]
    pip = ["-e ../as-pip-lib", "-e ./plain", f"./{twice.name}"]
    environment = {"channels": channels, "dependencies": ["scripted", {"pip": pip}]}
    lines = [f"{key}: {json.dumps(value)}" for key, value in environment.items()]
    (folder / "environment.yml").write_text("\n".join(lines))
    options = [f"--stack={toy_stack}", "--project=.", "--install-project", "--json"]
    result = tfcontainer("build", *options, cwd=folder)
    edit(big / "as-pip-lib")

    def shell(script):
        options = [f"--bind={big}", f"--pwd={folder}"]
        return inside(folder / "tf.sif", "bash", "-ec", script, options=options)

    return SimpleNamespace(folder=folder, wheel=twice, result=result, shell=shell)


@pytest.fixture(scope="module")
def with_pip(built, big):
    """Runs a script after the same installs by pip, in a virtual environment."""
    library = big / "as-pip-copy"
    compiled_project(library, "lib", "src")
    run(sys.executable, "-m", "venv", "--without-pip", big / "as-pip-venv")
    programs = big / "as-pip-venv/bin"
    pip = [sys.executable, "-m", "pip", f"--python={programs}/python"]
    run(*pip, "install", "-e", library, built.wheel)
    edit(library)

    def shell(script):
        printed = run("bash", "-ec", f". {programs}/activate; {script}").stdout
        return printed.replace("as-pip-copy", "as-pip-lib")

    return shell


def warnings(built):
    return "\n".join(json.loads(built.result.stdout)["warnings"])


def test_an_edit_to_an_editable_package_needs_no_build(built, with_pip):
    printed = built.shell(USES).stdout
    assert printed.startswith("after an edit\n")
    assert printed == with_pip(USES)


@pytest.mark.parametrize("name", ["own", "lib"])
def test_an_extension_is_built_against_the_images_numpy(built, name):
    script = f"python -c 'import {name}.fast as f, numpy; print(f.__doc__, numpy.__version__)'"
    built_with, in_image = built.shell(script).stdout.split()
    assert built_with == in_image


def test_the_verification_imports_an_editable_package(built):
    assert re.search(r"your packages import: .*\blib\b", built.result.stderr)


def test_a_job_sees_an_editable_package_outside_its_folder(built):
    assert tfcontainer("run", "tf.sif", "--", "lib", cwd=built.folder).stdout == "after an edit\n"


def test_a_backend_with_no_editable_build_gives_a_copy_and_a_warning(built):
    assert built.shell("plain").stdout == "plain\n"
    assert "plain's build backend lacks -e" in warnings(built)


def test_a_projects_source_finds_its_compiled_modules_in_the_image(built):
    script = "python -c 'import own.fast; print(own.__file__, own.fast.__file__)'"
    source, compiled = built.shell(script).stdout.split()
    assert source == str(built.folder / "own/__init__.py")
    assert compiled.startswith("/opt/tf/")


def test_of_two_entry_points_of_one_name_the_last_counts(built, with_pip):
    assert built.shell("twice").stdout == with_pip("twice") == "last\n"


def test_a_post_link_script_is_named(built):
    assert "that those make are missing: scripted" in warnings(built)


def link(wheel, algorithm):
    digest = hashlib.new(algorithm, wheel.read_bytes()).hexdigest()
    return f'<a href="{wheel.name}#{algorithm}={digest}">{wheel.name}</a>'


@pytest.fixture
def old_index(served):
    """Serves the folder `site`, where the index `old` lists MD5 hashes, and gives its address."""
    wheel = packages.wheel(Path("site/old/lab"), "lab", files={"lab.txt": "old"})
    Path("site/old/lab/index.html").write_text(link(wheel, "md5"))
    # As on PyTorch's pages, a link's text has a folder.
    Path("site/old/links.html").write_text(f'<a href="lab/{wheel.name}">lab/{wheel.name}</a>')
    with servers.mirror("site", requests=[], is_public=True) as host:
        yield f"http://{host}/old"


@pytest.mark.parametrize("options", ["-i {}", "--no-index\n-f {}/links.html"])
def test_an_index_with_no_sha256(old_index, options):
    Path("r.txt").write_text(f"{options.format(old_index)}\nlab")
    run(sys.executable, "-m", "pip", "install", "--target=pip", "-rr.txt")
    assert indexes.installed("r.txt") == {"lab": f"1.0 {Path('pip/lab.txt').read_text()}"}


def test_a_package_that_is_held_to_an_index_with_only_md5(old_index):
    text = f"""
        project.dependencies = ["lab"]
        tool.uv.sources.lab.index = "old"
        tool.uv.index = [{{name = "old", url = "{old_index}", explicit = true}}]"""
    Path("pyproject.toml").write_text(text)
    assert indexes.installed("pyproject.toml") == {"lab": "1.0 old"}


def test_a_file_that_lacks_its_md5_is_refused(old_index):
    packages.wheel(Path("site/old/lab"), "lab", files={"lab.txt": "another"})
    Path("r.txt").write_text(f"-i {old_index}\nlab")
    with pytest.raises(Error, match="lacks the md5 hash that its index lists"):
        indexes.installed("r.txt")
