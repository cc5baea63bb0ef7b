"""Data outside the working folder is bound without being asked for."""

import os
from pathlib import Path

import pytest

from tests.support.commands import tfcontainer
from tfcontainer.job import nearby
from tfcontainer.job.binds import Bind


def test_links_and_paths_lead_where_they_do_on_the_host(cpu_image, scratch):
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
    options = ["--check=off", f"--env=FAR={scratch}/far", cpu_image]
    here = {"cwd": scratch / "alias", "env": {"PWD": scratch / "alias"}}

    result = tfcontainer("run", *options, "--", "sh", "-ec", program, "sh", *arguments, **here)

    assert result.stdout.split() == ["lustre/a,b", "lustre/set", "real/data", "far", str(project)]
    assert (scratch / "out/new/run").is_dir()


@pytest.mark.parametrize(
    "word", ["/", "/usr/bin/python3", "/etc/hosts", "/mnt/x", "/app/run.py", "a/b", "/" + "a" * 999]
)
def test_the_images_own_paths_are_not_covered(tmp_path, word):
    assert nearby.binds(tmp_path, [word], [Bind("/data", "/mnt")]) == ()


def test_a_new_folder_at_the_top_is_bound_only_in_our_own_images(tmp_path):
    assert nearby.binds(tmp_path, ["--out=/mnt/new"], []) == (Bind("/mnt", "/mnt"),)
    assert nearby.binds(tmp_path, ["--out=/mnt/new"], [], own_image=False) == ()


def test_a_link_for_each_sample_makes_one_bind(tmp_path):
    (tmp_path / "work").mkdir()
    for number in range(50):
        (tmp_path / f"samples/{number}").mkdir(parents=True)
        (tmp_path / f"work/{number}").symlink_to(tmp_path / f"samples/{number}")
    assert [bind.source for bind in nearby.binds(tmp_path / "work", [], [])] == [
        f"{tmp_path}/samples"
    ]


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "PIP_CERT"])
def test_the_hosts_certificates_are_those_that_the_command_reads(
    cpu_image, scratch, tmp_path, name
):
    (scratch / "site.pem").write_text("a site's authority")
    for bundle in filter(
        os.path.exists, ["/etc/ssl/certs/ca-certificates.crt", scratch / "site.pem"]
    ):
        command = ["--check=off", cpu_image, "--", "sh", "-c", f'cat "${name}"']
        result = tfcontainer("run", *command, cwd=tmp_path, env={name: bundle})
        assert result.stdout == Path(bundle).read_text()


def test_only_certificates_that_can_be_mounted_are_bound(tmp_path):
    (tmp_path / "real.pem").touch()
    (tmp_path / "link.pem").symlink_to("real.pem")
    real = str(tmp_path / "real.pem")
    env = {"PIP_CERT": f"{tmp_path}/link.pem", "SSL_CERT_FILE": "/absent", "CURL_CA_BUNDLE": "/etc"}
    assert nearby.certificates(env, []) == (Bind(real, real, read_only=True),)
    assert nearby.certificates(env, [Bind("/data", str(tmp_path))]) == ()
