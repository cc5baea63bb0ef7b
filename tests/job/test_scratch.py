"""Folders whose names are known only in the job."""

import pytest

from tests.support.commands import TFCONTAINER, run, tfcontainer
from tests.support.launching import runtimes_arguments


@pytest.fixture
def place(scratch):
    (scratch / "work").mkdir()
    (scratch / "local").mkdir()
    (scratch / "local/staged").touch()
    return scratch


def test_data_staged_by_ones_own_batch_script_is_there(cluster, toy_image, place):
    script = f"""#!/bin/bash
        export SLURM_TMPDIR={place}/local
        "$@" run --check=off {toy_image} -- sh -c 'ls "$SLURM_TMPDIR"' >listed
    """
    (place / "job").write_text(script)
    cluster.run("sbatch", "--wait", place / "job", *TFCONTAINER, cwd=place / "work")
    assert (place / "work/listed").read_text() == "staged\n"


def test_a_variable_is_expanded_on_each_node(submit, toy_image, place):
    for node in ("node1", "node2"):
        (place / f"local/{node}").mkdir()
        (place / f"local/{node}/on-{node}").touch()
    options = ["-N2", "--check=off", f"--bind={place}/local/$SLURMD_NODENAME:/srv", toy_image]
    log = submit(*options, "--", "ls", "/srv", cwd=place / "work")
    assert {"0: on-node1", "1: on-node2"} <= set(log.splitlines())


@pytest.mark.parametrize(
    ("options", "env"),
    [
        (["--bind=$SCRATCH::ro"], {}),
        (["--bind={}::ro"], {}),
        ([], {"APPTAINER_BIND": "{0}:{0}:ro"}),
    ],
)
def test_a_bind_that_was_asked_for_outranks_the_scratch_folders(toy_image, place, options, env):
    env = {name: value.format(place) for name, value in env.items()}
    env |= dict.fromkeys(["SLURM_TMPDIR", "SCRATCH"], f"{place}/local")
    command = ["--check=off", *(option.format(place) for option in options), toy_image]
    command += ["--", "sh", "-c", 'touch "$SCRATCH/new"']
    printed = tfcontainer("run", *command, cwd=place / "work", env=env, status=1).stderr
    assert ("Read-only" in printed, "WARNING" in printed) == (True, False)


def test_a_bind_inside_a_scratch_folder_outranks_it_too(toy_image, place):
    (place / "local/data").mkdir()
    command = ["--check=off", "--bind=$SCRATCH/data::ro", toy_image, "--", "sh", "-c"]
    command.append('cd "$SCRATCH"; touch new data/new')
    tfcontainer("run", *command, cwd=place / "work", env={"SCRATCH": place / "local"}, status=1)
    assert list(place.rglob("new")) == [place / "local/new"]


@pytest.mark.parametrize(("name", "options"), [("SCRATCH", []), ("DATA", ["--bind=$DATA"])])
def test_a_variable_that_names_a_link_in_a_bound_folder(toy_image, place, name, options):
    (place / "home").mkdir()
    (place / "home/link").symlink_to(place / "local")
    command = ["--check=off", f"--bind={place}/home", *options, toy_image]
    command += ["--", "sh", "-c", f'ls "${name}/"']
    result = tfcontainer("run", *command, cwd=place / "work", env={name: place / "home/link"})
    assert (result.stdout, "WARNING" in result.stderr) == ("staged\n", False)


@pytest.mark.parametrize("name", ["a b", 'a,b:c"d', "$(touch owned) `touch owned` *"])
def test_a_variables_value_is_a_path_and_never_code(toy_image, place, name):
    (place / "local").rename(place / name)
    command = ["--check=off", "--bind=${DATA}:/srv", toy_image, "--", "ls", "/srv"]
    result = tfcontainer("run", *command, cwd=place / "work", env={"DATA": place / name})
    assert result.stdout == "staged\n"
    assert not list(place.rglob("owned"))


@pytest.mark.parametrize(
    ("bind", "status", "message"),
    [
        ("$ABSENT/data", 255, "--bind needs ABSENT, which is not set in the job."),
        ("$DATA/absent", 255, "cannot bind /usr/absent, which does not exist."),
        ("$DATA", 255, "would hide the image's own /usr."),
        ("$DATA/$(touch owned)", 255, "cannot bind /usr/$(touch owned), which"),
        ("$(touch owned)", 2, "does not exist"),
    ],
)
def test_a_variable_that_cannot_be_bound(toy_image, place, bind, status, message):
    command = [f"--bind={bind}", toy_image, "--", "true"]
    printed = tfcontainer("run", *command, cwd=place, env={"DATA": "/usr"}, status=status).stderr
    assert (message in printed, "--check off" in printed) == (True, False)
    assert not list(place.rglob("owned"))


def test_a_folder_with_a_dollar_in_its_name_is_still_bound(work):
    (work / "$a").mkdir()
    script = tfcontainer("script", "--bind=$a", "gpu", "--", "true").stdout
    assert f"{work}/$a:{work}/$a" in runtimes_arguments(script)


def test_a_sites_variables_serve_modules_and_may_be_unset(toy_image, place):
    (place / "site.toml").write_text('binds = ["$DATA:/srv", "/scratch/$ABSENT"]')
    tfcontainer("module", toy_image, "--root=m", "--site=site.toml", "--program=ls", cwd=place)
    (ls,) = place.glob("m/.wrappers/*/ls")
    env = {"DATA": place / "local", "SLURM_TMPDIR": place / "local"}
    listed = run(ls, "/srv/staged", place / "local/staged", cwd=place / "work", env=env).stdout
    assert listed.count("staged") == 2
