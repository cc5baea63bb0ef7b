"""A job as a bash script: its header, its settings, and then `launch.sh`, which explains those."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from tfcontainer.host import bash, paths
from tfcontainer.launch import placeholders
from tfcontainer.launch.binds import VARIABLE, Bind
from tfcontainer.launch.job import Container, Job
from tfcontainer.runtime.labels import ImageKind

LAUNCH_SH = Path(__file__).with_name("launch.sh")
_PATH_HOOK = paths.IMAGES / "rootfs/opt/tf/etc/tfcontainer/pythonpath"

Mode = Literal["job", "run", "module", "kernel", "verify"]
Settings = dict[str, str | int | Path | list[str] | tuple[Bind, ...] | None]
"""launch.sh's variables, without their prefix. A list has words, and a tuple has binds."""


def render(job: Job) -> str:
    """Returns the script for sbatch, or for bash on this machine."""
    header = [*job.request.header(), "# Written by tfcontainer."]
    if job.container.kind is ImageKind.CURRENT:
        header[-1] += " It runs without tfcontainer installed."
    return _script(header, _settings(job, "job" if job.is_batch else "run"))


def render_wrapper(job: Job, mode: Mode, comment: str) -> str:
    """Returns a script that runs in its caller's folder, with whatever GPUs that node has."""
    gpus = "auto" if job.request.shape.gpus_per_task else 0
    return _script([comment], _settings(job, mode) | {"folder": None, "gpus": gpus})


def runs_image(script: str, image: Path) -> bool:
    """Whether a script of this release, or of an earlier one, starts the image."""
    return bool(re.search(rf"[ =]{re.escape(bash.quote(str(image)))}\s", script))


def _settings(job: Job, mode: Mode) -> Settings:
    request, shape = job.request, job.request.shape
    values: Settings = {
        "mode": mode,
        "command": placeholders.with_variables(job.command, job.grid),
        "grid": [f"{name}={value}" for name, its in job.grid.values.items() for value in its],
        "folder": job.folder,
        "gpus": shape.gpus_per_task,
        "env": [name if value is None else f"{name}={value}" for name, value in job.env.items()],
        "binds": job.binds,
    }
    packs = [(bind.source, bind.packed_folder) for bind in job.binds if bind.packed_folder]
    values["packs"] = [path for pair in packs for path in pair]
    if job.check != "off" and job.command[:1] != ("check",):
        values |= {"check": job.check, "python": job.python}
    if job.watch:
        values["watch"] = "strict" if job.watch.strict else "report"
        values["time_limit_seconds"] = request.time_limit or None
        if job.watch.idle_minutes:
            values["idle_minutes"] = f"{job.watch.idle_minutes:g}"
    if shape.several_tasks:
        values["ranks_per_node"] = shape.tasks_per_node
    if request.requeue:
        values |= {"requeue_margin": request.requeue.margin, "max_requeues": request.requeue.limit}
        values["requeue_signal"] = request.requeue.signal
    if request.empties_log:
        values["empty_log"] = "yes"
    if job.is_frozen:
        values["frozen"] = "yes"
    return values | _container_settings(job.container)


def _container_settings(container: Container) -> Settings:
    site, network = container.site, container.site.network
    values: Settings = {
        "image": container.image,
        "image_kind": container.kind.value,
        "image_has_folders": "yes" if container.has_other_folders else None,
        "runtime": site.runtime,
        "fallback_runtime": container.fallback_runtime,
        "site_setup": list(site.setup),
        "site_binds": site.binds,
        "site_bind_command": site.bind_command,
        "network_interface": network.interface,
        "nccl_libraries": network.libraries,
        "nccl_variables": list(network.variables),
    }
    if container.kind is not ImageKind.CURRENT:
        values["package"] = paths.PACKAGE
    if container.kind in (ImageKind.EARLIER, ImageKind.THIRD_PARTY):
        values["path_hook"] = _PATH_HOOK
    return values


def _script(header: Iterable[str], values: Settings) -> str:
    lines = ["#!/bin/bash", *header, ""]
    for name, value in values.items():
        if value in (None, "", [], ()):
            continue
        if isinstance(value, list):
            lines.append(f"tfc_{name}=({bash.array(value)})")
        elif isinstance(value, tuple):
            lines += [f"tfc_{name}=(", *(f"    {_bind_words(bind)}" for bind in value), ")"]
        else:
            lines.append(f"tfc_{name}={bash.quote(str(value))}")
    _, _, body = LAUNCH_SH.read_text("utf-8").partition("\n")
    return "\n".join([*lines, "", body])


def _bind_words(bind: Bind) -> str:
    """Returns SOURCE TARGET OPTIONS. A variable is written ${NAME}, and any other $ is doubled."""

    def escape(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name and bind.has_variables:
            return f"${{{name}}}"
        return "$" + match[0]

    dollar = re.compile(rf"{VARIABLE.pattern}|\$", re.ASCII)
    source, target = dollar.sub(escape, bind.source), dollar.sub(escape, bind.destination)
    return bash.array([source, target, bind.options])
