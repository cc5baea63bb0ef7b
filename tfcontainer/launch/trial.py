"""Runs the commands that verify an image, through the script that starts every job."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from tfcontainer.host import bash, paths, process
from tfcontainer.launch import local, plan, sites
from tfcontainer.launch.binds import Bind
from tfcontainer.launch.job import Job
from tfcontainer.launch.script import render_wrapper
from tfcontainer.launch.sites import Site
from tfcontainer.runtime import apptainer
from tfcontainer.slurm import client, interactive, layout, request

_JOB = {"time": "20", "mem": "4G"}


@dataclass(frozen=True)
class SiteLauncher:
    """Starts an image with the site's runtime, set-up and binds. It is a `verify.Launcher`."""

    site: Site
    choice: str | None = None
    """The value of --site, for the commands that are suggested."""

    @classmethod
    def of(cls, choice: str | None) -> "SiteLauncher":
        return cls(sites.find(choice), choice)

    @property
    def has_runtime(self) -> bool:
        return self.site.has_runtime

    def mounts_zstd(self) -> bool:
        from tfcontainer.image import trial_image  # slow to import

        runtime = apptainer.site_runtime(self.site.runtime)
        return runtime is not None and trial_image.starts(runtime, "zstd")

    def job_options(self) -> list[str]:
        options = ["--site", self.choice] if self.choice else []
        if client.is_installed():
            rules, values = self.site.rules, dict(_JOB)
            for name in rules.required:
                if name not in rules.defaults:
                    values.setdefault(name, name.upper())
            for name, value in values.items():
                options += [f"--{name}", value]
        return options

    def execute(self, image: Path, command: Sequence[str]) -> process.Result:
        container = plan.with_runtime(plan.container(image, self.site))
        if self.site.runtime:  # where this machine lacks it, ours must not stand in
            container = replace(container, fallback_runtime=None)
        # An empty folder, so that neither the user's modules nor their settings are imported.
        with paths.temporary("verify") as folder:
            words = ("env", f"HOME={folder}", f"TMPDIR={folder}", *command)
            bind = Bind(str(folder), str(folder))
            job = Job(container, words, folder, check="off", binds=(bind,))
            (folder / ".script").write_bytes(os.fsencode(render_wrapper(job, "verify", "")))
            return process.run(["bash", ".script"], cwd=folder)


def on_a_node(arguments: Sequence[str], site: Site, scheduling: Mapping[str, str]) -> NoReturn:
    """Replaces this process with a job of one task, which runs tfcontainer with these arguments."""
    given = interactive.one_task(scheduling)
    gpu = bool(layout.wants_gpus(given, site.rules.gpu))
    asked = request.for_the_queue(given, site.rules, gpu=gpu, name="verify", folder=Path.cwd())
    local.restore_signals()
    interactive.srun(bash.join([sys.executable, "-m", "tfcontainer", *arguments]), asked)
