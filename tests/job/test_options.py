"""What options come to, and what the launcher refuses."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import refusal
from tests.support.texts import TEXT
from tfcontainer.host.errors import UsageError
from tfcontainer.launch import sites
from tfcontainer.launch.plan import Options, plan
from tfcontainer.slurm import options
from tfcontainer.slurm.layout import Shape
from tfcontainer.slurm.request import Requeue

ALWAYS = {"job-name=a", "open-mode=append"}


def planned(text, site="generic", **more):
    given = dict(map(options.parse, text.split()))
    profile = sites.find(site)
    return plan(Options(image=Path("gpu"), command=["a"], scheduling=given, site=profile, **more))


def spelt(job):
    return {f"{name}={value}" for name, value in job.request.directives.items()} - ALWAYS


@pytest.mark.parametrize(
    ("given", "asked", "shape"),
    [
        ("", "nodes=1 ntasks=1 gpus=1", Shape(1)),
        ("gres=gpu", "nodes=1 ntasks=1 gres=gpu:1", Shape(1)),
        ("gres=nvme:9,gpu:1g.5gb", "nodes=1 ntasks=1 gres=gpu:1g.5gb:1,nvme:9", Shape(1)),
        ("gres=gpu:0,nvme:9", "nodes=1 ntasks=1 gres=nvme:9", Shape(0)),
        ("gres=shard:1", "nodes=1 ntasks=1 gres=shard:1", Shape(1)),
        ("gpus=volta:3,kepler:1", "nodes=1 ntasks=1 gpus=volta:3,kepler:1", Shape(4)),
        ("nodes=2", "nodes=2 ntasks-per-node=1 gpus-per-node=1", Shape(1, 1, True)),
        (
            "nodes=2 gpus=a100:4",
            "nodes=2 ntasks-per-node=1 gpus-per-node=a100:2",
            Shape(2, 1, True),
        ),
        ("nodes=2-4 gres=gpu:4", "nodes=2-4 ntasks-per-node=1 gres=gpu:4", Shape(4, 1, True)),
        ("ntasks=4", "nodes=1 ntasks=4 gpus=4", Shape(1, 4, True)),
        (
            "ntasks=4 ntasks-per-node=2 gpus-per-task=2",
            "nodes=2 ntasks-per-node=2 gpus-per-node=4",
            Shape(2, 2, True),
        ),
        ("nodes=2 ntasks=3 gpus=0", "nodes=2 ntasks=3", Shape(0, 1, True)),
        ("exclusive --exclude=n1", "nodes=1 ntasks=1 gpus=1 exclusive= exclude=n1", Shape(1)),
    ],
)
def test_resources(work, given, asked, shape):
    job = planned(given)
    assert (spelt(job), job.request.shape) == (set(asked.split()), shape)


@pytest.mark.parametrize(
    ("site", "given", "asked"),
    [
        ("oxford-arc", "gpus=v100:1", "gres=gpu:v100:1 clusters=htc"),
        ("oxford-arc", "gpus=0", ""),
        ("Sheffield", "qos=mine", "gres=gpu:1 partition=gpu qos=mine"),
        ("tacc-lonestar6", "gres=gpu:3", "partition=gpu-a100"),
        ("tacc-lonestar6", "gpus=H100:1", "partition=gpu-h100"),
        ("tacc-lonestar6", "partition=gpu-a100-dev", "partition=gpu-a100-dev"),
        ("princeton", "gpus=a100:2", "gres=gpu:2 constraint=a100"),
        ("princeton", "gpus=a100:2 constraint=intel", "gres=gpu:2 constraint=intel&a100"),
        ("csc", "account=p gpus=a100:1 gres=nvme:900", "account=p gres=gpu:a100:1,nvme:900"),
    ],
)
def test_sites_are_asked_in_their_own_way(work, site, given, asked):
    assert spelt(planned(given, site)) == {"nodes=1", "ntasks=1", *asked.split()}


def test_a_default_gives_way_to_its_rivals(work):
    (work / "mine.toml").write_text('[defaults]\nmem = "8G"\ntime = 60\nexclusive = true')
    asked = {"nodes=1", "ntasks=1", "gpus=1", "mem-per-cpu=1G", "time=60", "exclusive="}
    assert spelt(planned("mem-per-cpu=1G", "mine.toml")) == asked


def test_a_sites_default_size_gives_way_however_it_is_spelt(work):
    (work / "mine.toml").write_text(
        '[defaults]\nntasks = 1\n[gpu.defaults]\ngres = "gpu:a100:1,ssd:1"'
    )
    asked = {"nodes=2", "ntasks-per-node=1", "gpus-per-node=2", "gres=ssd:1"}
    assert spelt(planned("nodes=2 gpus=4", "mine.toml")) == asked


@pytest.mark.parametrize(("time", "margin"), [("", 300), ("time=2:00:00", 300), ("time=4", 60)])
def test_the_requeue_margin_fits_the_time_limit(work, time, margin):
    assert f"signal=B:USR1@{margin}" in spelt(planned(time, requeue=Requeue()))


def test_the_default_site_is_the_environments_then_the_users_then_the_systems(work, monkeypatch):
    monkeypatch.delenv("TFCONTAINER_SITE")
    for variable, owner in (("XDG_CONFIG_DIRS", "system"), ("XDG_CONFIG_HOME", "user")):
        (work / owner / "tfcontainer/sites").mkdir(parents=True)
        for name in ("site.toml", "sites/csc.toml"):
            (work / owner / "tfcontainer" / name).write_text(f'runtime = "{owner}"')
        monkeypatch.setenv(variable, str(work / owner))
        assert sites.find(None).runtime == sites.find("csc").runtime == owner
    monkeypatch.setenv("TFCONTAINER_SITE", "sheffield")
    assert sites.find(None).name == "sheffield"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "upgrade tfcontainer"),
        ('runtme = "a"', "write 'runtime'"),
        ('setup = "module load a"', "a list of strings"),
        ('[gpu]\nrequest = "grs"', "choose gpus or"),
        ('[defaults]\ntime = "2h"', "--time cannot be '2h'"),
        ("[defaults]\ntime = 02:00:00", "quote it"),
        ('[gpu]\nnames = { a = "b\\nc" }', "cannot be"),
        ('binds = ["/scratch/$(id -un)"]', "use bind-command"),
        ('binds = ["scratch"]', "not a full path"),
        ("[defaults]\ngpus = 0", "on the CPU"),
        ('binds = ["/usr"]', "would hide"),
    ],
)
def test_a_faulty_profile_is_named(work, capsys, text, message):
    (work / "mine.toml").write_text(text)
    status, printed = refusal(capsys, "script", "--site=mine.toml", "gpu", "--", "true")
    assert (status, "mine.toml" in printed, message in printed) == (1, True, True), printed


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--gpus=1 cpu -- true", 1, "train on the CPU"),
        ("--directive=gres=gpu:1 cpu -- true", 1, "train on the CPU"),
        ("--site=tacc-lonestar6 -pgpu-a100 cpu -- true", 1, "train on the CPU"),
        ("--site=~nobody-here/a.toml gpu -- true", 1, "cannot read"),
        ("absent.sif -- true", 1, "there is no image"),
        (". -- true", 1, "neither a SIF"),
        ("gpu python train.py --time 5", 2, "Put -- before the command"),
        ("gpu --", 2, "Missing argument"),
        ("gpu -- --gpus 1 true", 2, "is not a command"),
        *(
            (f"{options} gpu -- true", 2, message)
            for options, message in {
                "--gpus=two": "--gpus cannot be 'two'",
                "--time=2h": "--time 2:00:00",
                "--mem=1.5G": "--mem 32G",
                "--mem=1G --mem-per-cpu=1G": "cannot go together",
                "--gpus=1 --gres=gpu:1": "both ask for GPUs",
                "--gpus=3 --nodes=2": "use --gpus-per-node",
                "--gpus=1 --ntasks=2": "use --gpus-per-task",
                "--ntasks=3 --nodes=2": "use --ntasks-per-node",
                "--ntasks=1 --nodes=2": "does not fit",
                "--array=1..4": "--array 0-9%2",
                "--array=1-4 --output=log.txt": "overwrite each other",
                "--dependency=afterok:1,afterany:2?singleton": "--dependency cannot be",
                "--mail-type=done": "END,FAIL",
                "--job-name=a\nb": "on one line",
                "--directive=comment=a\nb": "on one line",
                "--directive=-w": "not the long name",
                "--directive=quiet": "id is needed",
                "--directive=wrap=ls": "after --",
                "--directive=time=1 --time=2": "given twice",
                "--requeue --time=1": "as soon as it starts",
                "--requeue --directive=signal=USR2": "cannot go with --signal",
                "--max-requeues=0": "add --requeue",
                "--site=shefield": "choose sheffield",
                "--site=csc": "needs --account",
                "--site=tacc-lonestar6 -Gh100:1 -pgpu-a100": "give --partition alone",
                "--env=1=2": "NAME=VALUE",
                "--env=NOT_SET": "has no value",
                "--bind=/no/such": "does not exist",
                "--bind=/tmp:relative": "SOURCE:/DESTINATION",
                "--bind=/opt": "would hide the image's",
            }.items()
        ),
    ],
)
def test_what_would_fail_in_the_queue_is_refused(work, capsys, arguments, status, message):
    code, printed = refusal(capsys, "submit", *arguments.split(" "))
    assert (code, message in printed) == (status, True), printed


@given(indexes=st.sets(st.integers(0, 30), min_size=1))
def test_an_arrays_indexes_are_read_as_they_are_spelt(indexes):
    assert options.array_indexes(options.format_array(indexes)) == sorted(indexes)


@pytest.mark.parametrize(
    ("spelt", "indexes"), [("1-9:4%2", [1, 5, 9]), ("[0,6-7%10]", [0, 6, 7]), ("", [])]
)
def test_steps_and_limits_in_an_array(spelt, indexes):
    assert options.array_indexes(spelt) == indexes


NAMES = st.sampled_from([directive.name for directive in (options.GPUS, *options.SCHEDULING)])
VALUES = TEXT | st.from_regex(r"(gpu:)?(a:)?[0-4]k?([-,:][0-4])?", fullmatch=True)


@given(typed=st.dictionaries(NAMES, VALUES, max_size=3))
def test_any_options_give_one_line_each_or_a_clear_refusal(work, typed):
    try:
        job = plan(Options(image=Path("gpu"), command=["a"], scheduling=typed))
    except UsageError:
        return
    assert all(options.line(*pair).isprintable() for pair in job.request.directives.items())
