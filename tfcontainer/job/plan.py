"""Turns a user's options into a job, refusing now what would fail after hours in the queue."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfcontainer import apptainer, labels
from tfcontainer.errors import Error, UsageError
from tfcontainer.job import directives, inherited, log, nearby, resources
from tfcontainer.job.binds import Bind
from tfcontainer.job.directives import Directives
from tfcontainer.job.model import Container, Job, Requeue
from tfcontainer.job.sites import Site

MAX_REQUEUES = 10
REQUEUE_MARGIN = 300
_EARLY = 60  # Slurm may send a signal this many seconds before it is due


@dataclass(frozen=True, kw_only=True)
class Options:
    image: Path
    command: Sequence[str]
    site: Site = field(default_factory=Site)
    directives: Mapping[str, str] = field(default_factory=dict)
    scheduled: bool = True
    """False for a run on this machine, which asks nothing of Slurm."""
    check: str = "quick"
    binds: Sequence[str] = ()
    env: Sequence[str] = ()
    requeue: bool = False
    requeue_margin: int | None = None
    max_requeues: int | None = None


def plan(options: Options) -> Job:
    image, command, folder = options.image, tuple(options.command), Path.cwd()
    if not command[0] or command[0].startswith("-"):
        raise UsageError(
            f"{command[0]!r} is not a command.",
            fix="put options before the --, and the command after.",
        )
    # A script may be written before its image is built.
    held = labels.read(image).own if image.exists() else None
    shape, chosen = _schedule(options, cpu_image=bool(held and "cuda" not in held))
    requeue = _requeue(options, chosen)
    binds = tuple(dict.fromkeys([Bind(str(folder), str(folder)), *map(Bind.parse, options.binds)]))
    env = dict(map(_variable, options.env))
    asked = binds + options.site.binds
    folders = nearby.binds(folder, [*command, *env.values()], asked, own_image=held != {})
    job = Job(
        container=container(image, options.site, own_image=held != {}),
        command=command,
        folder=folder,
        shape=shape,
        check=options.check,
        python=_own_python(command, env),
        binds=binds,
        nearby=folders + nearby.certificates({**os.environ, **env}, asked + folders),
        env=env,
        directives=log.anchored({"job-name": _default_name(command), **chosen}, folder),
        requeue=requeue,
    )
    log.require_sound(job)
    return job


def container(image: Path, site: Site, *, own_image: bool) -> Container:
    pinned = apptainer.pinned_path()
    return Container(image.absolute(), site, own_image, pinned if pinned.exists() else None)


def require_runnable(container: Container) -> None:
    image, site = container.image, container.site
    found, nodes = labels.read(image), site.arch or os.uname().machine
    if found.arch not in (None, nodes):
        raise Error(
            f"{image} is for {found.arch} processors, not {nodes}. [image-wrong-arch]",
            fix=f'if your nodes have those, put arch = "{found.arch}" in the site profile.',
        )
    runtime = shutil.which(site.runtime) if site.runtime else apptainer.site_runtime()
    if found.compression == "zstd" and runtime and not apptainer.mounts_zstd(Path(runtime)):
        raise Error(
            f"{image} uses zstd, which {runtime} cannot mount. [squashfs-compression]",
            fix="build it with --compression gzip, or use Apptainer 1.4 or later.",
        )


def require_files(job: Job) -> None:
    """What must exist by the time the job starts."""
    require_runnable(job.container)
    for bind in job.binds:
        bind.require_source()
    if job.requeue and not os.access(job.folder, os.W_OK):
        raise UsageError(
            f"--requeue tells the program to stop through a file in {job.folder}.",
            fix="submit from a folder that you can write in.",
        )


def _schedule(options: Options, *, cpu_image: bool) -> tuple[resources.Shape, Directives]:
    site = options.site
    given = {name: directives.check(name, value) for name, value in options.directives.items()}
    directives.require_no_rivals(given)
    gpu = resources.wants_gpus(given, site.gpu)
    if gpu and cpu_image:
        raise Error(
            f"{options.image} has no CUDA, so the job would hold a GPU and train on the CPU.",
            fix="use a GPU image (tfcontainer build), or pass --gpus 0.",
        )
    gpu = not cpu_image if gpu is None else gpu
    if not options.scheduled:
        return resources.arrange(given, Site().gpu, gpu=gpu)
    defaults = directives.with_defaults(site.gpu.defaults if gpu else {}, site.defaults)
    defaults = resources.unless_given(defaults, given)
    # The site's default partition or constraint must not compete with a type that the user chose.
    late = {name: defaults.pop(name) for name in ("partition", "constraint") if name in defaults}
    shape, chosen = resources.arrange(directives.with_defaults(given, defaults), site.gpu, gpu=gpu)
    chosen = directives.with_defaults(chosen, inherited.defaults() | late)
    if missing := [f"--{name}" for name in site.required if name not in chosen]:
        raise UsageError(f"the site {site.name} needs {' and '.join(missing)}.", fix="add it.")
    return shape, chosen


def _requeue(options: Options, chosen: Directives) -> Requeue | None:
    """Adds the directives that requeueing needs."""
    if not options.requeue:
        if (options.requeue_margin, options.max_requeues) != (None, None):
            raise UsageError("the job is not set to requeue.", fix="add --requeue.")
        return None
    if clash := next((n for n in ("no-requeue", "open-mode", "signal") if n in chosen), None):
        raise UsageError(f"--requeue cannot go with --{clash}.", fix="leave one out.")
    time = directives.seconds(chosen.get("time", ""))
    margin = options.requeue_margin or min(REQUEUE_MARGIN, time // 4 if time else REQUEUE_MARGIN)
    if time and time <= margin + _EARLY:
        raise UsageError(
            f"with --time {chosen['time']}, the job could be told to stop as soon as it starts.",
            fix=f"give it more than {margin + _EARLY} seconds, or a smaller --requeue-margin.",
        )
    # B: only the script is signalled. A signal to all would end the SIF's FUSE mount too.
    chosen |= {"requeue": "", "open-mode": "append", "signal": f"B:USR1@{margin}"}
    return Requeue(margin, MAX_REQUEUES if options.max_requeues is None else options.max_requeues)


def _own_python(command: Sequence[str], env: Mapping[str, str]) -> str | None:
    """An environment that the command names may have another TensorFlow than the image's."""
    if re.fullmatch(r".*/python[\d.]*", command[0]):
        return command[0]
    for text in (*command, env.get("PATH", "")):
        for prefix in re.findall(r"([^\s=:;&|'\"]+)/bin\b", text):
            if any(os.path.exists(f"{prefix}/{mark}") for mark in ("pyvenv.cfg", "conda-meta")):
                return f"{prefix}/bin/python"
    return None


def _default_name(command: Sequence[str]) -> str:
    program = next((word for word in command if word.endswith(".py")), command[0])
    return re.sub(r"[^\w.-]+", "_", Path(program).stem)[:40] or "tfcontainer"


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise UsageError(f"--env cannot be {text!r}.", fix="write NAME=VALUE.")
    if not equals and name not in os.environ:
        raise UsageError(
            f"--env {name} has no value, here or in your shell.", fix="write NAME=VALUE."
        )
    return name, value if equals else os.environ[name]
