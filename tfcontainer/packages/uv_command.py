"""Runs uv, to resolve or to build a wheel: with the site's settings, and in a folder of ours."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import uv

from tfcontainer.host import process
from tfcontainer.packages import settings
from tfcontainer.packages.indexes import Indexes


def run(
    arguments: process.Command,
    folder: Path,
    indexes: Indexes,
    variables: Mapping[str, str],
    options: Sequence[str] = (),
) -> process.Result:
    """Runs uv in `folder`, which gets its cache. `options` are pip's, from the user's files."""
    # uv asks the interpreter about itself, and a host module's PYTHONHOME would answer instead.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env |= {**settings.for_uv(options), **indexes.for_uv(), **variables}
    env |= {"UV_CACHE_DIR": str(folder / "uv"), "UV_NO_WRAP": "1"}
    env = {name: value for name, value in env.items() if value or not name.startswith("UV_")}
    command = [uv.find_uv_bin(), *arguments, "--no-sources", "--system-certs", "--color=never"]
    if not indexes.urls:
        command.append("--no-index")
    return process.run(command, env=env, cwd=folder)


def out_of_tree(folder: Path, project: Path | None = None) -> dict[str, str]:
    """Returns the variables that make build backends write in `folder`, and not in the user's.

    `project` is the one whose wheel is wanted. setuptools would otherwise work in its `build`, and
    pack what earlier builds left there. With no `project`, only metadata is wanted, of any.
    """
    config, egg_base = folder / "setuptools.cfg", folder / "egg-info"
    egg_base.mkdir(exist_ok=True)
    text = f"[build]\nbuild_base = {folder}/build\n" if project else ""
    if not (project and (project / "PKG-INFO").exists()):  # an sdist needs its own egg-info
        text += f"[egg_info]\negg_base = {egg_base}\n"
    config.write_text(text.replace("%", "%%"), encoding="utf-8")
    if project:
        # This path leads to the file only from the project. Build requirements may be built from
        # source too, and what they left in a shared folder would end up in the project's wheel.
        real = project.resolve()
        config = Path("..", real.name, os.path.relpath(config.resolve(), real))
    return {
        "DIST_EXTRA_CONFIG": str(config),
        "CARGO_TARGET_DIR": str(folder / "cargo"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
