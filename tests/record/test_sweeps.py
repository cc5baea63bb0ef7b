"""A sweep on the real Slurm, from its submission to its best run."""

import json
import re

TRAIN = """\
import os, sys
settings, name = open(sys.argv[1]).read(), sys.argv[2]
loss = float(settings) + len(name)
print(f"Epoch 1/1\\n9/9 - 1s - loss: {loss:.4f}")
sys.exit(loss < 2 and not os.path.exists("mended"))
"""
NAME = "it's $(a) b,c"


def report(project, *jobs, status=0):
    return json.loads(project.tfcontainer("report", "--json", *jobs, status=status).stdout)["facts"]


def test_a_sweep_is_shown_repeated_compared_and_exported(project):
    project.write({"train.py": TRAIN, "names": f"{NAME}\nx\n", "low.txt": "0.5"})
    options = ["--grid=set=low", "--grid=name=@names", "--array=%2"]
    job = project.submit(*options, command=["bash", "-c", "python train.py {set}.txt {name}"])
    project.finish(job)
    project.write({"names": "other\n", "mended": ""})
    shown = project.tfcontainer("show", job).stdout
    assert re.search(rf"{job}_0 +COMPLETED +set=low name={re.escape(NAME)}\n", shown)
    assert "low.txt" in project.show(job)["sources"]
    assert [row["failed"] for row in report(project, job, status=1)["elements"]] == [True, False]

    again = project.rerun(job, "--failed")
    project.wait(again)
    assert f"tfcontainer report {job} {again}\n" in project.tfcontainer("report", again).stdout
    together = report(project, job, again, "--html", "page.html")
    losses = {row["job"]: row["metrics"]["loss"]["last"] for row in together["elements"]}
    assert losses == {f"{again}_1": 1.5, f"{job}_0": 0.5 + len(NAME)}
    assert together["best"]["job"] == f"{again}_1"
    assert project.show(job)["content_digest"] in (project.folder / "page.html").read_text()

    project.tfcontainer("show", again, "--export", "export")
    (project.folder / "export/tf.sif").symlink_to("../tf.sif")
    theirs = project.run("export/tfcontainer-job.sh", "--parsable", "--directive=hold").stdout
    (element,) = project.show(theirs.strip())["elements"]
    assert element["values"] == {"set": "low", "name": "x"}


def test_a_grid_past_the_sites_largest_array_is_refused(project):
    project.write({"values": "\n".join(map(str, range(1002)))})
    arguments = ["submit", "--grid=x=@values", "tf.sif", "--", "echo", "{x}"]
    assert "has 1,001 (MaxArraySize)" in project.tfcontainer(*arguments, status=2).stderr
