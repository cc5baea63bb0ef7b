"""A job's files among those of other users, of the site, and of git. On the real Slurm."""

import json

from tests.record.conftest import Project
from tests.support.commands import TFCONTAINER
from tests.support.sites import Site

PROLOG = """\
printf '#!/bin/sh\\necho print Charged to your project\\n' >prolog; chmod 755 prolog
echo "TaskProlog=$PWD/prolog" >>slurm.conf"""


def test_both_users_of_a_groups_folder_get_reports(project, cluster):
    project.folder.chmod(0o2775)
    submit = ["submit", "--wait", "--parsable", "--check=off", "tf.sif", "--", "true"]
    cluster.run(*TFCONTAINER, *submit, cwd=project.folder, umask=0o022)
    job = project.tfcontainer(*submit).stdout.strip()
    report = json.loads(project.tfcontainer("report", "--json", job).stdout)
    assert [task["job"] for task in report["facts"]["tasks"]] == [job]


def test_a_log_with_a_fixed_name_loses_the_last_job_and_keeps_the_prolog(at_site, toy_image):
    with at_site(Site(setup=PROLOG)) as user:
        project = Project(user, toy_image)
        project.write({"train.out": "an old line\n"})
        options = ["-otrain.out", "--check=off", "tf.sif", "--", "echo"]
        project.tfcontainer("submit", "--wait", *options, "first")
        log = (project.folder / "train.out").read_text()
        assert log.startswith("Charged to your project\n")
        assert "old line" not in log
        assert "another job's" not in log

        script = project.tfcontainer("script", *options, "second").stdout
        project.run("sbatch", "--wait", input=script)
        log = (project.folder / "train.out").read_text()
        assert log.startswith("Charged to your project\n")
        assert "\nfirst\n" not in log


def test_git_stages_nothing_of_ours(project):
    project.write({"sub dir/train.py": "print(1)\n", "logs/notes.md": ""})
    project.git("init", "-q")
    for options in (["--env=KEY=secret"], ["--array=1", "-ologs/%x-%A_%a.out"], ["-ofixed"]):
        project.finish(project.submit(*options, command=["true"]))
    project.git("add", "-A")
    staged = project.git("ls-files").splitlines()
    assert staged == ["logs/notes.md", "sub dir/train.py"]


def test_the_space_of_records_is_shown_and_freed(project):
    env = {"XDG_STATE_HOME": project.folder / ".state"}
    project.write({"train.py": "print('first')\n"})
    ended = project.submit(env=env)
    project.run("scancel", ended)
    project.write({"train.py": "print('second')\n"})
    waiting = project.submit("--frozen", env=env)
    assert "Jobs' records take" in project.tfcontainer("cache", "--forget-jobs=0", env=env).stdout
    found = project.run("grep", "-rl", "(.first.)", ".state", status=None)
    assert found.stdout == ""
    assert not json.loads(project.tfcontainer("show", "--json", ended, env=env).stdout)[
        "has_record"
    ]
    project.write({"train.py": "print('third')\n"})
    assert "\nsecond\n" in project.finish(waiting)
