"""Checks an image on each node of a partition."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tfcontainer.launch import plan
from tfcontainer.launch.job import Job
from tfcontainer.launch.script import render
from tfcontainer.launch.survey import results
from tfcontainer.launch.survey.results import Result
from tfcontainer.slurm import nodes
from tfcontainer.slurm.nodes import Node
from tfcontainer.slurm.submission import Submission, submit
from tfcontainer.slurm.survey_jobs import SurveyJobs

AT_ONCE = 8
PATIENCE_MINUTES = 5.0


@dataclass(frozen=True)
class Survey:
    options: plan.Options
    jobs: SurveyJobs
    job: Job
    """What the nodes' jobs have in common."""

    @classmethod
    def of(cls, given: plan.Options) -> "Survey":
        jobs = SurveyJobs(given.scheduling)
        command = ["check", "--json", *(["--quick"] if given.check == "quick" else [])]
        options = replace(given, command=command, scheduling=jobs.options)
        return cls(options, jobs, plan.plan(options))

    def nodes(self, *, one_of_each: bool) -> list[Node]:
        """Returns the nodes to check. With `one_of_each`, the likeliest to be free of each kind."""
        fitting = nodes.fitting(self.job.request, self.options.site.rules)
        if not one_of_each:
            return fitting
        likeliest: dict[tuple[str, ...], Node] = {}
        for node in sorted(fitting, key=lambda node: (bool(node.out_of_service), not node.is_idle)):
            likeliest.setdefault(node.kind, node)
        return [node for node in fitting if node in likeliest.values()]

    def run(
        self, chosen: list[Node], folder: Path, *, all_gpus: bool, at_once: int, minutes: float
    ) -> Generator[Result, None, None]:
        """Yields each node's result as it comes. Closing this cancels the jobs that remain."""
        kind = nodes.gpu_type(self.job.request)

        def send(node: Node) -> Submission:
            scheduling = self.jobs.options_on(
                node,
                output=f"{folder}/{node.name}.json",
                error=f"{folder}/{node.name}.log",
                gpus=f"{kind}:{node.usable_at_once(kind)}".lstrip(":") if all_gpus else "",
            )
            job = plan.plan(replace(self.options, scheduling=scheduling))
            job = replace(job, container=self.job.container)
            return submit(render(job), job.request, self.options.site.rules)

        cluster = self.job.request.clusters
        outcomes = self.jobs.run(
            chosen, send, cluster=cluster, at_once=at_once, patience=minutes * 60
        )
        with closing(outcomes):
            yield from map(results.read, outcomes)


def new_folder() -> Path:
    """Makes a folder for the jobs' logs in the working folder, which the nodes must see anyway."""
    name = time.strftime("survey-%Y%m%d-%H%M%S")
    folder, count = Path(name), 1
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        count += 1
        folder = Path(f"{name}-{count}")
