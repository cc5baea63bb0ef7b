import json
import shutil

import pytest

from tests.support.commands import need, until
from tests.support.users import give

WAIT = """\
import os, time
open("started", "w").close()
while not os.path.exists("go"):
    time.sleep(0.05)
"""
"""Python that holds a job until the test lets it go on."""


class Project:
    """An ordinary user's folder on the cluster, with a SIF that FUSE mounts."""

    def __init__(self, user, image):
        self.user, self.folder = user, user.folder()
        shutil.copy(image, self.folder / "tf.sif")
        give(self.folder)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        give(self.folder)

    def run(self, *command, **options):
        return self.user.run(*command, cwd=self.folder, **options)

    def tfcontainer(self, *arguments, **options):
        return self.run("tfcontainer", *arguments, **options)

    def git(self, *arguments):
        need("git", install="git")
        return self.run("git", "-c", "user.name=A", "-c", "user.email=a@b.c", *arguments).stdout

    def submit(self, *options, command=("python", "train.py"), image="tf.sif", **keywords):
        """Returns the id of a held job."""
        arguments = ["--parsable", "--check=off", "--directive=hold", *options, image, "--"]
        return self.tfcontainer("submit", *arguments, *command, **keywords).stdout.strip()

    def rerun(self, *arguments, **keywords):
        return self.tfcontainer("rerun", "--parsable", *arguments, **keywords).stdout.strip()

    def release(self, job):
        self.user.cluster.run("scontrol", "release", job)

    def start(self, job):
        """Releases a job whose program begins with WAIT, and waits until it has come there."""
        self.release(job)
        until((self.folder / "started").exists)

    def go_on(self):
        (self.folder / "go").touch()

    def is_active(self, job):
        return bool(self.user.cluster.run("squeue", "--noheader", f"--jobs={job}").stdout)

    def wait(self, job):
        """Returns the job's log, once it has ended."""
        until(lambda: not self.is_active(job))
        return self.log(job)

    def finish(self, job):
        self.release(job)
        return self.wait(job)

    def log(self, job):
        return "".join(log.read_text() for log in sorted(self.folder.glob(f"slurm-{job}[._]*out")))

    def show(self, *jobs):
        return json.loads(self.tfcontainer("show", "--json", *jobs).stdout)

    def listed(self, job):
        jobs = json.loads(self.tfcontainer("jobs", "--json", "--limit=4").stdout)["jobs"]
        return next(each for each in jobs if each["job"] == job)


@pytest.fixture
def project(researcher, toy_image):
    project = Project(researcher, toy_image)
    yield project
    researcher.run("scancel", "--me")
    shutil.rmtree(project.folder, ignore_errors=True)
