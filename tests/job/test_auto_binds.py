"""Data outside the working folder is bound without being asked for."""

import os
from pathlib import Path

import pytest

from tests.support.commands import tfcontainer
from tfcontainer import cli
from tfcontainer.job import auto_binds
from tfcontainer.job.binds import Bind
from tfcontainer.job.plan import Options, plan


def binds(*arguments, **options):
    return auto_binds.search(*arguments, **options).binds


def test_links_and_paths_lead_where_they_do_on_the_host(toy_image, scratch):
    for name in ("real/project/sub", "real/data", "lustre/a,b", "lustre/set", "far", "out"):
        (scratch / name).mkdir(parents=True)
        (scratch / name / "file").write_text(f"{name}\n")
    (scratch / "alias").symlink_to("real/project")
    (scratch / "mount").symlink_to("lustre")
    project = scratch / "real/project"
    (project / "one").symlink_to("../../lustre/a,b")
    (project / "sub/two").symlink_to(scratch / "mount/set/file")
    (project / "loop").symlink_to("loop")
    program = 'cat one/file sub/two "$1" "$FAR/file"; pwd; mkdir -p "${2#*=}"'
    arguments = ["../data/file", f"--out={scratch}/out/new/run"]
    options = ["--check=off", f"--env=FAR={scratch}/far", toy_image]
    here = {"cwd": scratch / "alias", "env": {"PWD": scratch / "alias"}}

    result = tfcontainer("run", *options, "--", "sh", "-ec", program, "sh", *arguments, **here)

    assert result.stdout.split() == ["lustre/a,b", "lustre/set", "real/data", "far", str(project)]
    assert (scratch / "out/new/run").is_dir()


@pytest.mark.parametrize(
    "word", ["/", "/usr/bin/python3", "/etc/hosts", "/mnt/x", "/app/run.py", "a/b", "/" + "a" * 999]
)
def test_the_images_own_paths_are_not_covered(tmp_path, word):
    assert binds(tmp_path, [word], ["/mnt"]) == ()


def test_a_new_folder_at_the_top_is_bound_only_in_our_own_images(tmp_path):
    assert binds(tmp_path, ["--out=/mnt/new"], []) == (Bind("/mnt", "/mnt"),)
    assert binds(tmp_path, ["--out=/mnt/new"], [], own_image=False) == ()


@pytest.mark.parametrize("count", [50, 1500])
def test_a_link_for_each_sample_makes_one_bind(tmp_path, count):
    (tmp_path / "work").mkdir()
    for number in range(count):
        (tmp_path / f"samples/{number}").mkdir(parents=True)
        (tmp_path / f"work/{number}").symlink_to(tmp_path / f"samples/{number}")
    assert [bind.source for bind in binds(tmp_path / "work", [], [])] == [f"{tmp_path}/samples"]


def test_links_are_found_among_more_files_than_are_searched_below(tmp_path, monkeypatch):
    monkeypatch.setattr(auto_binds, "_MOST_ENTRIES", 10)
    work = tmp_path / "work"
    work.mkdir()
    for number in range(6000):
        (work / str(number)).touch()
    for name in "abcdefgh":
        (tmp_path / name).mkdir()
        (work / name).symlink_to(tmp_path / name)
    search = auto_binds.search(work, [], [])
    assert [bind.source for bind in search.binds] == [f"{tmp_path}/{name}" for name in "abcdefgh"]
    assert search.warnings == ()


def test_a_search_that_stops_short_says_where(work, monkeypatch, capsys):
    monkeypatch.setattr(auto_binds, "_MOST_ENTRIES", 10)
    (work / "data").mkdir()
    for number in range(20):
        (work / f"data/{number}").touch()
    cli.tfcontainer.main(["script", "gpu", "--", "true"], standalone_mode=False)
    assert f"the search stopped in {work}/data. If a link" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "bound"),
    [
        (["bash", "-c", "cd .; python train.py --data '{}/far/set' >log"], "far"),
        (["{}/venv/bin/python", "train.py"], "venv"),
        (["sh", "-c", ". {}/venv/bin/activate && python train.py"], "venv"),
    ],
)
def test_paths_in_a_line_of_shell_and_whole_environments(work, scratch, command, bound):
    for name in ("far/set", "venv/pyvenv.cfg", "venv/bin/python"):
        (scratch / name).parent.mkdir(exist_ok=True)
        (scratch / name).touch()
    job = plan(Options(image=Path("gpu"), command=[word.format(scratch) for word in command]))
    folders = [bind.source for bind in job.auto_binds if not bind.read_only]
    assert folders == [f"{scratch}/{bound}"]


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "PIP_CERT"])
def test_the_hosts_certificates_are_those_that_the_command_reads(
    toy_image, scratch, tmp_path, name
):
    (scratch / "site.pem").write_text("a site's authority")
    for bundle in filter(
        os.path.exists, ["/etc/ssl/certs/ca-certificates.crt", scratch / "site.pem"]
    ):
        command = ["--check=off", toy_image, "--", "sh", "-c", f'cat "${name}"']
        result = tfcontainer("run", *command, cwd=tmp_path, env={name: bundle})
        assert result.stdout == Path(bundle).read_text()


def test_only_certificates_that_can_be_mounted_are_bound(tmp_path):
    (tmp_path / "real.pem").touch()
    (tmp_path / "link.pem").symlink_to("real.pem")
    real = str(tmp_path / "real.pem")
    env = {"PIP_CERT": f"{tmp_path}/link.pem", "SSL_CERT_FILE": "/absent", "CURL_CA_BUNDLE": "/etc"}
    assert auto_binds.certificates(env, []) == (Bind(real, real, read_only=True),)
    assert auto_binds.certificates(env, [str(tmp_path)]) == ()
