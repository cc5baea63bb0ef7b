"""A user who submits a job, reads the verdict, and does just what its fix says."""

import os
import re
import shlex
import sys
from pathlib import Path

from tests.support.commands import run

_FINDING = re.compile(r"(?m)^(?:error|warning): .* \[([a-z0-9-]+)\]\n((?:  .*\n)*)")


class Attempt:
    """One job, as the lines that its user types. A test changes those, and submits it again."""

    def __init__(self, cluster, folder, image):
        self.cluster, self.folder = cluster, folder
        self.image = image
        self.before = []
        """Shell lines that come before `submit`."""
        self.options = ["--check=off"]
        self.command = "python train.py"
        self.printed = self.finding = ""
        program = folder.with_name(f"{folder.name}-bin") / "tfcontainer"
        program.parent.mkdir()
        program.write_text(f'#!/bin/sh\nexec {sys.executable} -m tfcontainer "$@"\n')
        program.chmod(0o755)
        self._path = {"PATH": f"{program.parent}:{os.environ['PATH']}"}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def edit(self, old, new, name="train.py"):
        text = (self.folder / name).read_bytes().decode()
        assert old in text
        self.write(name, text.replace(old, new))

    def shell(self, line):
        """Runs a line on a machine that reaches the package indexes. Its image is tf.sif."""
        run("bash", "-ec", line, cwd=self.folder, env=self._path, timeout=1800)
        if (self.folder / "tf.sif").exists():
            self.image = Path("tf.sif")

    def fails(self, cause, program=None):
        """Submits the job, and requires this to be the verdict's first cause."""
        if program:
            self.write("train.py", program)
        self._submit()
        first = _FINDING.search(self.printed)
        assert first, self.printed
        assert first[1] == cause, self.printed
        self.finding = first[0]

    def says(self, pattern):
        """Returns the words of the first finding's fix that match, or their first group."""
        return _find(pattern, self.finding.partition("\n  Fix: ")[2], self.printed)

    def quotes(self, pattern):
        """The same, for the finding's summary and evidence."""
        return _find(pattern, self.finding.partition("\n  Fix: ")[0], self.printed)

    def suggests(self, option):
        """Returns an option with the value that the report gives it for next time."""
        return _find(rf"For next time:\n(?:.*\n)*?  ({option} \S+)", self.printed, self.printed)

    def replace_option(self, words):
        name = re.split("[ =]", words)[0]
        self.options = [each for each in self.options if re.split("[ =]", each)[0] != name]
        self.options.append(words)

    def succeeds(self):
        """Submits the job again, and requires it to end well, with no error and no warning."""
        status = self._submit()
        assert not _FINDING.search(self.printed), self.printed
        assert status == 0, self.printed
        assert "ended without error" in self.printed

    def _submit(self):
        submit = ["tfcontainer submit --wait", *self.options, shlex.quote(str(self.image))]
        script = "\n".join([*self.before, f"{' '.join(submit)} -- {self.command} 2>&1"])
        result = self.cluster.run(
            "bash", "-c", script, cwd=self.folder, env=self._path, status=None, timeout=600
        )
        self.printed = result.stdout + result.stderr
        return result.returncode


def _find(pattern, text, shown):
    found = re.search(pattern, text)
    assert found, f"{pattern!r} is not there:\n{shown}"
    return found[found.re.groups and 1]
