"""--data: a job sees a pack where its folder was, and is told when the two differ."""

import os
import shutil
from pathlib import Path

import pytest

from tests.job.test_signals import SAVES, started
from tests.node.test_explain import explain
from tests.support.commands import answer, need, refusal, run, tfcontainer, until
from tests.support.launching import runtimes_arguments
from tests.support.users import give
from tfcontainer.image import data_pack
from tfcontainer.launch import binds, data
from tfcontainer.runtime import packs

USERNS = {"APPTAINER_USERNS": "1"}


def make_pack(folder, text="packed"):
    (folder / "cats").mkdir(parents=True)
    (folder / "cats/1").write_text(text)
    data_pack.pack(folder, data_pack.default_output(folder))


@pytest.fixture
def packed(work):
    make_pack(work / "data")
    return work


def warnings(text="data.sqfs"):
    return "\n".join(data.warnings(data.add([text], [], Path.cwd())))


def mounts(capsys, *options):
    arguments = runtimes_arguments(answer(capsys, "script", *options, "cpu", "--", "true"))
    return [word for word in arguments if "image-src" in word]


@pytest.mark.parametrize(
    ("option", "place"),
    [
        ("--data=data.sqfs", "{work}/data"),
        ("--data=data.sqfs:/mnt/set", "/mnt/set"),
        ("--data=data.sqfs:/mnt/set/:ro", "/mnt/set"),
        ("--data=data.sqfs:in", "{work}/in"),
        ("--data=data.sqfs:link", "{work}/data/cats"),
        ("--data=data.sqfs:$PLACE/set", "/mnt/set"),
        ("--bind=data.sqfs:/mnt/set:ro,image-src=/", "/mnt/set"),
    ],
)
def test_the_place_of_a_pack(packed, option, place, capsys, monkeypatch):
    monkeypatch.setenv("PLACE", "/mnt")
    Path("link").symlink_to("data/cats")
    expected = f"{packed}/data.sqfs:{place.format(work=packed)}:ro,image-src=/"
    assert mounts(capsys, option) == [expected]


def test_a_pack_that_has_moved_still_goes_where_its_folder_was(packed, capsys):
    os.rename("data.sqfs", "moved")
    assert mounts(capsys, "--data=moved") == [f"{packed}/moved:{packed}/data:ro,image-src=/"]


@pytest.mark.parametrize("options", ["image-src=/,nosuid", "image-src=", "ro,rw", "id=x"])
def test_a_bind_takes_no_other_options(work, options, capsys):
    assert "--bind cannot be" in refusal(capsys, "run", f"-Ba:/b:{options}", "cpu", "--", "true")[1]


def test_a_bind_takes_a_partition_of_a_sif():
    assert binds.parse("a.sif:/data:id=2,image-src=/in").options == "rw,id=2,image-src=/in"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data=data", "tfcontainer pack data"),
        ("--data=absent.sqfs", "tfcontainer pack FOLDER"),
        ("--data=data/cats/1:/mnt", "is not a pack"),
        ("--data=short.sqfs", "is cut short"),
        ("--data=foreign.sqfs", "does not say where its folder was"),
        ("--data=lost.sqfs", "there is no such place here"),
        ("--data=data.sqfs:.", "would hide the working folder"),
        ("--data=data.sqfs:/usr", "would hide the image's own"),
        ("--data=data.sqfs:/a:b", "--data cannot be"),
        ("--data=data.sqfs --bind=data", "would be at"),
    ],
)
def test_what_cannot_work_is_refused(packed, options, message, capsys):
    whole = Path("data.sqfs").read_bytes()
    Path("short.sqfs").write_bytes(whole[:4097])
    Path("foreign.sqfs").write_bytes(whole.replace(b"tfcontainer", b"another one"))
    Path("lost.sqfs").write_bytes(whole.replace(b'"folder": "/', b'"folder":"/_'))
    assert message in refusal(capsys, "run", *options.split(), "cpu", "--", "true")[1]


def wait_for_the_clock():
    """A file system's clock moves in ticks."""
    tick = Path("tick")
    until(lambda: tick.touch() or tick.stat().st_ctime_ns > os.stat("data.sqfs").st_ctime_ns)


CHANGES = {
    "edited": lambda: Path("data/cats/1").write_text("PACKED"),
    "copied with its old time": lambda: shutil.copy2("/etc/passwd", "data/cats/1"),
    "added": lambda: Path("data/cats/2").touch(),
    "removed": lambda: Path("data/cats/1").unlink(),
    "renamed": lambda: Path("data/cats").rename("data/dogs"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_pack_that_is_older_than_its_folder_is_told(packed, change):
    wait_for_the_clock()
    CHANGES[change]()
    assert "is older than its folder" in warnings()


@pytest.mark.parametrize("change", [*CHANGES, None])
def test_so_is_it_in_the_log_of_a_job_that_has_waited(packed, change, capsys):
    script = answer(capsys, "script", "--data=data.sqfs", "cpu", "--", "true")
    wait_for_the_clock()
    if change:
        CHANGES[change]()
    log = run("bash", input=script.replace("\ntfc_mode=", "\ntfc_runtime=true tfc_mode=")).stderr
    assert ("pack-outdated" in [finding.cause for finding in explain(log)]) == bool(change)


@pytest.mark.parametrize("command", ["cat data/cats/1", "rm -r data", "rm -r data; mkdir data"])
def test_a_folder_that_was_read_or_given_up_is_no_alarm(packed, command):
    wait_for_the_clock()
    run("sh", "-c", command)
    assert warnings() == ""


def test_a_change_late_in_a_long_listing_is_found(packed, monkeypatch):
    monkeypatch.setattr(packs, "_FIRST_ENTRIES", 2)
    for number in range(9):
        Path(f"data/{number}").touch()
    data_pack.pack(Path("data"), Path("data.sqfs"))
    wait_for_the_clock()
    Path("data", os.listdir("data")[-1]).chmod(0o700)
    assert "is older than its folder" in warnings()


def test_a_comparison_that_is_cut_short_says_so(packed, monkeypatch):
    monkeypatch.setattr(packs, "_SECONDS_TO_COMPARE", -1)
    monkeypatch.setattr(packs, "_ALWAYS_COMPARED", 0)
    assert "only 1 of its paths were compared" in warnings()


def test_links_that_would_lead_elsewhere_are_told(packed):
    Path("data/out").symlink_to("../pool")
    data_pack.pack(Path("data"), Path("data.sqfs"))
    assert warnings() == ""
    assert "lead elsewhere from /mnt" in warnings("data.sqfs:/mnt")


def test_a_copy_of_a_project_is_told_where_its_pack_goes(packed):
    run("sh", "-c", "mkdir copy; cp -r data data.sqfs copy")
    assert f"and not to {packed}/copy/data" in warnings("copy/data.sqfs")


@pytest.fixture
def project(scratch):
    """Its folder differs from its pack, so what is read shows which of them it came from."""
    make_pack(scratch / "data")
    (scratch / "data/cats/1").write_text("plain")
    return scratch


def test_a_shell_runs_a_command_on_packs_with_odd_names(toy_image, scratch):
    name = 'a,b:c "$HOME" d'
    make_pack(scratch / name)
    (scratch / name / "cats/1").write_text("plain")
    (scratch / "link").symlink_to(name)
    command = ["--check=off", f"--data={name}.sqfs", toy_image, "--", "cat", "link/cats/1"]
    assert tfcontainer("shell", *command, cwd=scratch, env=USERNS).stdout == "packed"


def test_a_shells_command_needs_its_dashes(work, capsys):
    assert "Put -- before" in refusal(capsys, "shell", "cpu", "python", "a.py", "--time=5")[1]


def test_a_bind_mounts_a_squashfs_of_mksquashfs(toy_image, runtime, project):
    run(runtime.with_name("mksquashfs"), "data", "d.sqfs", cwd=project)
    options = ["--check=off", "--bind=d.sqfs:/data:image-src=/cats", "--data=d.sqfs:/more"]
    command = [*options, toy_image, "--", "cat", "/data/1", "/more/cats/1"]
    assert tfcontainer("run", *command, cwd=project, env=USERNS).stdout == "plainplain"


def test_an_old_singularity_does_not_cover_the_pack(toy_image, singularity, project):
    if os.getuid():
        pytest.skip("without setuid, this Singularity mounts a squashfs only for root")
    (project / "site.toml").write_text(f'runtime = "{singularity}"')
    options = ["--check=off", "--site=site.toml", "--data=data.sqfs", toy_image]
    assert tfcontainer("run", *options, "--", "cat", "data/cats/1", cwd=project).stdout == "packed"


def test_the_pack_shows_through_a_symlink_under_the_root(toy_image, project, monkeypatch, capsys):
    """As /scratch often is. The script runs in a root that has this machine's folders, and one."""
    need("unshare", "pivot_root", install="util-linux")
    if os.getuid():
        pytest.skip("making mounts needs root")
    monkeypatch.chdir(project)
    command = ["--check=off", "--data=data.sqfs", toy_image, "--", "cat", "/shortcut/data/cats/1"]
    Path("job").write_text(answer(capsys, "script", *command))
    node = """
        mkdir root; mount -t tmpfs -o mode=755 root root; mount --make-unbindable root
        for path in /*; do
            if [[ -L $path ]]; then cp -P "$path" root
            elif [[ -d $path ]]; then mkdir "root$path"; mount --rbind "$path" "root$path"; fi
        done
        ln -s "$PWD" root/shortcut; mkdir root/.old; work=$PWD; mount --make-private root
        pivot_root root root/.old; umount -l /.old; cd "$work"; bash job"""
    assert run("unshare", "--mount", "bash", "-ec", node, env=USERNS).stdout == "packed"


def test_a_user_packs_and_a_cancelled_job_still_reads_the_pack(researcher, toy_folder):
    """A folder image has no FUSE program of its own, so only the pack's is at stake."""
    folder = researcher.folder() / "data"
    (folder / "cats").mkdir(parents=True)
    (folder / "cats/1").write_text("packed")
    folder.chmod(0o700)
    give(folder)
    researcher.run("tfcontainer", "pack", folder)
    shutil.rmtree(folder)
    program = SAVES.replace("import csv", f"signals.append(open('{folder}/cats/1').read())\n#")
    submit = ["tfcontainer", "submit", "--check=off", f"--data={folder}.sqfs", toy_folder]
    with started(researcher, *submit, "--", "python", "-c", program, "1") as job:
        job.cancel()
        assert job.saved() == ["SIGTERM packed"], job.log
    assert "pack-outdated" not in job.log


def test_a_file_that_the_user_cannot_read_is_named(researcher):
    work = researcher.folder()
    (work / "data").mkdir()
    (work / "data/theirs").touch(0o600)
    result = researcher.run("tfcontainer", "pack", "data", cwd=work, status=1)
    assert f"you cannot read {work}/data/theirs" in result.stderr
    assert os.listdir(work) == ["data"]
