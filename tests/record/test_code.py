"""A job's code stays live and a change is told; or it is frozen. On the real Slurm."""

import json
import time

from tests.record.conftest import WAIT
from tests.support.commands import until

TRAIN = "import model\nprint('rate', model.RATE)\n"


def requeue(project, job):
    (project.folder / "started").unlink()
    project.user.cluster.run("scontrol", "requeue", job)

    until(lambda: project.run("squeue", "-h", f"-j{job}", "-o%t").stdout == "PD\n")
    time.sleep(2)  # a launch in the second of the requeue has its credential refused
    project.user.cluster.run("scontrol", "update", f"job={job}", "StartTime=now", status=None)
    until((project.folder / "started").exists)


def test_an_edit_while_a_job_waits_runs_and_is_told_in_every_view(project):
    project.write({"train.py": TRAIN, "model.py": "RATE = 0.1\n"})
    job = project.submit()
    project.write({"model.py": "RATE = 0.2\n"})
    log = project.finish(job)
    assert "rate 0.2" in log
    assert "model.py changed. [code-changed]" in log
    assert project.listed(job)["verdict"] == "code-changed"
    for view in (["explain", job], ["explain", f"slurm-{job}.out"], ["report", job]):
        assert "model.py changed. [code-changed]" in project.tfcontainer(*view).stdout
    assert "\n-RATE = 0.1\n+RATE = 0.2\n" in project.tfcontainer("show", job).stdout

    # The verdict outlives the log, and a rerun takes the code that ran.
    (project.folder / f"slurm-{job}.out").unlink()
    assert project.show(job)["verdict"] == "code-changed"
    project.write({"model.py": "RATE = 0.3\n"})
    again = project.rerun(job)
    assert "rate 0.2" in project.wait(again)
    assert project.listed(again)["verdict"] == "ok"
    live = project.rerun(job, "--live", "--job-name=today")
    assert "rate 0.3" in project.wait(live)
    difference = project.tfcontainer("show", again, live).stdout
    assert "\n-RATE = 0.2\n+RATE = 0.3\n" in difference
    assert "\n  + --job-name today\n" in difference


def test_an_edit_between_requeues_is_told_and_every_attempt_counts(project):
    project.write({"train.py": TRAIN + WAIT, "model.py": "RATE = 0.1\n"})
    job = project.submit()
    project.start(job)
    time.sleep(2)
    project.write({"model.py": "RATE = 0.2\n"})
    requeue(project, job)
    project.go_on()
    assert "Edited before restart 1: model.py" in project.wait(job)
    shown = project.show(job)
    first, second = shown["attempts"]
    assert shown["verdict"] == "code-changed"
    assert first["sources_digest"] != second["sources_digest"]
    assert shown["restarts"] == 1
    assert shown["seconds"] >= first["seconds"] + second["seconds"] - 1 >= 1
    assert ", 1 restart " in project.tfcontainer("jobs", "--limit=1").stdout


def test_a_plain_job_that_was_requeued_has_all_its_time_too(project):
    project.write({"train.py": WAIT})
    job = project.run("sbatch", "--parsable", "-H", "--wrap=python3 train.py").stdout.split(";")[0]
    project.start(job := job.strip())
    time.sleep(3)
    requeue(project, job)
    project.go_on()
    project.wait(job)
    assert project.listed(job)["restarts"] == 1
    assert project.listed(job)["seconds"] >= 3


def test_a_frozen_job_runs_what_was_submitted_whatever_is_checked_out(project):
    files = {
        "run.sh": "#!/bin/sh\necho script one\npython train.py\n",
        "train.py": TRAIN + "import json, old.part\nprint(json.load(open('stats.json')))\n",
        "model.py": "RATE = 0.1\n",
        "old/__init__.py": "",
        "old/part.py": "print('old part')\n",
        ".gitignore": "stats.json\n__pycache__\ntf.sif\n",
    }
    project.write(files)
    (project.folder / "run.sh").chmod(0o755)
    project.git("init", "-q")
    project.git("add", "-A")
    project.git("commit", "-qm", "one")
    job = project.submit("--frozen", "--nodes=2", command=["./run.sh"])
    project.git("mv", "old", "new")
    project.git("mv", "train.py", "main.py")
    project.write({"run.sh": "#!/bin/sh\necho script two\n", "model.py": "RATE = 0.2\n"})
    project.write({"json.py": "raise SystemExit('hides the library')\n", "stats.json": "[7]"})
    project.git("add", "-A")
    project.git("commit", "-qm", "two")
    log = project.finish(job)
    for line in ("script one", "rate 0.1", "old part", "[7]"):
        assert log.count(f": {line}\n") == 2
    assert project.listed(job)["verdict"] == "ok"
    assert project.git("status", "--porcelain") == ""
    assert not (project.folder / "old").exists()
    assert project.run("python3", "-c", "import model; print(model.RATE)").stdout == "0.2\n"


def test_an_edit_that_may_have_reached_a_frozen_program_is_told(project):
    project.write({"train.py": WAIT + TRAIN, "model.py": "RATE = 0.1\n"})
    job = project.submit("--frozen")
    project.start(job)
    project.write({"model.py": "RATE = 0.2\n"})
    project.go_on()
    assert "Edited while it ran: model.py" in project.wait(job)
    assert project.listed(job)["verdict"] == "code-changed"


def test_rerun_takes_only_the_failed_elements_and_the_secret_anew(project):
    program = """\
import json, os, sys
index = int(os.environ["SLURM_ARRAY_TASK_ID"])
print("part", index, "of", os.environ["SLURM_ARRAY_TASK_COUNT"], len(os.environ["TOKEN"]))
json.dump({"index": index}, open("config.json", "w"))
sys.exit(index == 1 and not os.path.exists("mended"))
"""
    project.write({"train.py": program, "config.json": "{}"})
    job = project.submit("--array=0-2%2", "--env=TOKEN", env={"TOKEN": "first-secret"})
    assert "code-changed" not in project.finish(job)
    (project.folder / "mended").touch()
    assert "export TOKEN" in project.tfcontainer("rerun", job, "--failed", status=2).stderr
    again = project.rerun(job, "--failed", env={"TOKEN": "second"})
    assert [line for line in project.wait(again).splitlines() if "part" in line] == [
        "part 1 of 3 6"
    ]
    assert project.show(again)["options"]["array"] == "1%2"
    refusal = project.tfcontainer("rerun", again, "--failed", env={"TOKEN": "x"}, status=1)
    assert "nothing of job" in refusal.stderr
    state = project.user.home / ".local/state/tfcontainer/jobs"
    assert project.run("grep", "-r", "first-secret", state, status=1).stdout == ""
    assert project.run("find", state, "-perm", "/077", "!", "-type", "l").stdout == ""


def test_rerun_opens_a_shell_in_the_jobs_setting(project):
    project.write({"train.py": TRAIN, "model.py": "RATE = 0.1\n"})
    job = project.submit("--env=WHO=ada", "--array=4-5", "--requeue")
    project.run("scancel", job)
    (project.folder / "model.py").unlink()
    typed = "python train.py; echo $WHO $SLURM_ARRAY_TASK_ID\n"
    printed = project.user.run("tfcontainer", "rerun", job, "--shell", input=typed).stdout
    assert printed == "rate 0.1\nada 4\n"
    assert not (project.folder / "model.py").exists()


def test_a_state_folder_that_takes_nothing_costs_only_the_record(project):
    project.write({"train.py": "print('ran')\n"})
    closed = {"XDG_STATE_HOME": "/proc/closed"}
    submit = ["submit", "--check=off", "--wait", "tf.sif", "--", "python", "train.py"]
    assert "cannot keep the job's record" in project.tfcontainer(*submit, env=closed).stderr
    frozen = project.tfcontainer("submit", "--frozen", *submit[1:], env=closed, status=1)
    assert "no job can be frozen" in frozen.stderr
    assert frozen.stdout == ""


def test_a_node_that_cannot_write_the_record_still_tells_a_change(project):
    project.write({"train.py": TRAIN, "model.py": "RATE = 0.1\n"})
    env = {"XDG_STATE_HOME": project.folder / ".state"}
    job = project.submit(env=env)
    project.run("chmod", "-R", "u-w", ".state")
    project.write({"model.py": "RATE = 0.2\n"})
    log = project.finish(job)
    assert "this start is not added to the job's record" in log
    assert "model.py changed. [code-changed]" in log
    shown = json.loads(project.tfcontainer("show", "--json", job, env=env).stdout)
    assert shown["state"] == "COMPLETED"
    assert shown["verdict"] == "code-changed"
