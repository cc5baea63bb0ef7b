"""What `node/task.sh` makes of a task's place in its job."""

import os
import subprocess

import pytest

from tests.support.commands import need, run
from tfcontainer.host import paths
from tfcontainer.launch.recording import RECORDER_SH

TASK = paths.PACKAGE / "node/task.sh"


def variables(*options, **given):
    command = ["sh", TASK, *options, "--", "env"]
    printed = subprocess.check_output(command, env={"PATH": os.defpath, **given}, text=True)
    return dict(line.split("=", 1) for line in printed.splitlines())


@pytest.mark.parametrize(
    ("mask", "own"),
    [(None, "2,3"), ("4,5,6,7", "6,7"), ("6,7", "6,7"), ("a,b,*,d", "*,d"), ("", "")],
)
def test_the_second_task_of_a_node_takes_its_part_of_the_gpus(mask, own):
    given = {} if mask is None else {"CUDA_VISIBLE_DEVICES": mask}
    options = ["--tasks-per-node", "2", "--gpus-per-task", "2"]
    found = variables(*options, SLURM_LOCALID="1", SLURM_CPUS_ON_NODE="12", **given)
    assert (found["CUDA_VISIBLE_DEVICES"], found["OMP_NUM_THREADS"]) == (own, "6")


@pytest.mark.parametrize(("tasks", "threads"), [("4(x2),3", "3"), ("1", "12"), ("16", "1")])
def test_the_tasks_of_a_users_own_srun_share_the_cores(tasks, threads):
    found = variables(SLURM_CPUS_ON_NODE="12", SLURM_STEP_TASKS_PER_NODE=tasks)
    assert found["OMP_NUM_THREADS"] == threads


def test_the_users_variables_stay():
    given = {"SLURM_CPUS_ON_NODE": "8", "OMP_NUM_THREADS": "1", "cpus": "mine", "TMPDIR": "/"}
    found = variables(**given)
    assert (found.items() >= given.items(), found["TF_NUM_INTRAOP_THREADS"]) == (True, "8")


def test_the_drivers_compile_cache_goes_to_scratch_that_outlasts_the_job(tmp_path):
    def place(scratch, **given):
        return variables(SCRATCH=scratch, SLURM_JOB_ID="987654321", **given).get("CUDA_CACHE_PATH")

    (tmp_path / "job-987654321").mkdir()
    assert place(tmp_path) == f"{tmp_path}/.nv/ComputeCache"
    assert place(tmp_path, CUDA_CACHE_PATH="/mine") == "/mine"
    assert [place(tmp_path / name) for name in ("job-987654321", "absent")] == [None, None]


def test_it_passes_shellcheck():
    need("shellcheck", install="shellcheck")
    assert run("shellcheck", TASK, RECORDER_SH).stdout == ""
