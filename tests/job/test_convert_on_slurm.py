"""An ordinary user moves an old script to an image, and finds its log and its report."""

import json

from tests.support.commands import until

OLD_SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=old
#SBATCH --output=old-%j.log
#SBATCH --time=5
set -euo pipefail
module load anaconda3 cuda/11.8
source ~/miniconda3/etc/profile.d/conda.sh
conda activate base
export DATA={data}
for fold in 1 2; do
    SEED=7 srun python train.py \\
        --fold "$fold" | tee "fold$fold.txt"
done
"""
PROGRAM = """\
import os, sys, tensorflow
data = open(os.environ["DATA"] + "/samples").read()
print(sys.prefix, os.environ["SEED"], *sys.argv[1:], data)
"""


def test_an_old_script_is_converted_run_and_found(researcher, toy_folder, scratch):
    work, data = scratch / "work", scratch / "data"
    for folder in (work, data):
        folder.mkdir()
        folder.chmod(0o777)
    (data / "samples").write_text("numbers")
    (work / "train.py").write_text(PROGRAM)
    (work / "old.sbatch").write_text(OLD_SCRIPT.format(data=data), newline="\r\n")

    def typed(line, **options):
        """In an interactive shell, where conda is active."""
        return researcher.run("bash", "-ic", line, cwd=work, **options)

    assert typed("python").stdout == "the Python of conda\n"
    typed(f"tfcontainer convert {toy_folder} old.sbatch > new.sbatch")
    job = typed("sbatch --parsable new.sbatch").stdout.strip().partition(";")[0]
    until(lambda: not researcher.run("squeue", "--noheader", f"--jobs={job}").stdout)

    log = typed("tfcontainer logs").stdout
    assert log == (work / f"old-{job}.log").read_text()
    assert "/opt/tf 7 --fold 1 numbers\n" in log, log
    assert (work / "fold2.txt").read_text() == "/opt/tf 7 --fold 2 numbers\n"
    latest = json.loads(typed("tfcontainer jobs --json").stdout)["jobs"][0]
    assert [latest[key] for key in ("job", "state", "verdict")] == [job, "COMPLETED", "ok"]
    report = typed("cd; tfcontainer report").stdout
    assert report.count(f"Job {job} on node") == report.count("ended without error") == 2
    assert "python train.py --fold 2" in report
    assert "--time 0:05:00" in report
    assert typed("tfcontainer explain").stdout.startswith("The run finished.")


def test_of_two_ranks_only_the_first_is_chief(researcher, toy_folder, scratch):
    scratch.chmod(0o777)
    (scratch / "rank.py").write_text(
        "import os, tfcontainer.training as training\n"
        "open('rank' + os.environ['SLURM_PROCID'], 'w').write(str(training.is_chief()))\n"
    )
    (scratch / "old").write_text("#!/bin/bash\n#SBATCH --nodes=2\nsrun python rank.py\n")
    line = f"tfcontainer convert {toy_folder} old > new && sbatch --parsable new"
    job = researcher.run("bash", "-ic", line, cwd=scratch).stdout.strip().partition(";")[0]
    until(lambda: not researcher.run("squeue", "--noheader", f"--jobs={job}").stdout)
    assert [(scratch / f"rank{rank}").read_text() for rank in (0, 1)] == ["True", "False"]
