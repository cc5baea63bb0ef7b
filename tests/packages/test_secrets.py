"""No credential of an index, a channel or a repository is stored, shown or open to other users."""

import os
import stat
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import packages, servers
from tests.support.commands import need, run, tfcontainer
from tests.support.indexes import LOGIN, resolved
from tfcontainer.host.errors import Error
from tfcontainer.packages.downloads import Downloader
from tfcontainer.resolve import readers

TOKEN = "t0ken-in-the-path"
SECRETS = (TOKEN, servers.PASSWORD)


def secrets_in(text):
    return [secret for secret in SECRETS if secret in str(text)]


def open_to_others(folder):
    """Yields the files that another user can reach below `folder`, and read."""
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and mode & (stat.S_IXGRP | stat.S_IXOTH):
            yield from open_to_others(path)
        elif stat.S_ISREG(mode) and mode & (stat.S_IRGRP | stat.S_IROTH):
            yield path


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A server with a login, which has all its files in a folder that is named by the token."""
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("LOGIN", LOGIN)
    (tmp_path / "served" / TOKEN).mkdir(parents=True)
    with servers.mirror(tmp_path / "served", requests=[]) as host:
        yield host


def repository(folder, name):
    need("git", install="git")
    script = """git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a
        git clone -q --bare . "$0" && git -C "$0" update-server-info"""
    run("sh", "-ec", script, folder / f"{name}.git", cwd=packages.project(folder / name, name))


def test_a_build_keeps_every_credential_to_itself(host, project, toy_stack, runtime, tmp_path):
    served, work = tmp_path / "served" / TOKEN, tmp_path / "work"
    packages.wheel(served, "by_url")
    packages.index(served / "simple", "tfcindexed")
    packages.channel(served / "channel", "tfcconda")
    repository(tmp_path / "served", "cloned")
    work.mkdir()
    (work / "environment.yml").write_text(f"""
        channels: ["http://{LOGIN}@{host}/${{TOKEN}}/channel"]
        dependencies:
        - tfcconda
        - pip:
          - --extra-index-url http://${{LOGIN}}@{host}/${{TOKEN}}/simple
          - tfcindexed
          - by-url @ http://${{LOGIN}}@{host}/${{TOKEN}}/by_url-1.0-py3-none-any.whl
          - cloned @ git+http://{LOGIN}@{host}/cloned.git""")
    # Both traces have each process's arguments: ours, and those of git and all that it starts.
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(
        "import sys\ndef record(event, details):\n  if event == 'subprocess.Popen':\n"
        f"    print(details[1], file=open({str(tmp_path / 'trace')!r}, 'a'), flush=True)\n"
        "sys.addaudithook(record)"
    )
    env = {"PYTHONPATH": tmp_path / "hook", "GIT_TRACE": tmp_path / "trace"}
    options = [f"--stack={toy_stack}", "--environment=environment.yml", "-otf.sandbox"]
    built = tfcontainer("--verbose", "build", *options, "--format=sandbox", cwd=work, env=env)
    sbom = tfcontainer("inspect", "--sbom", "tf.sandbox", cwd=work).stdout
    trace, lock = (tmp_path / "trace").read_text(), (work / "tf.lock").read_text()
    assert f'origin = "http://{host}/${{TOKEN}}/by_url-1.0-py3-none-any.whl"' in lock
    assert "'pip', 'compile'" in trace
    assert "git-remote-http" in trace
    assert "by-url" in sbom
    assert secrets_in(trace) == []
    assert secrets_in(built.stdout + built.stderr) == []
    assert secrets_in(lock) == []
    assert secrets_in(sbom) == []
    assert secrets_in(list(Path(os.environ["TFCONTAINER_CACHE"]).glob("*/*"))) == []
    patterns = [f"--regexp={secret}" for secret in SECRETS]
    assert run("grep", "-rlF", *patterns, work / "tf.sandbox", status=None).stdout == ""


def test_what_uv_and_git_are_given_is_in_no_file_that_others_can_read(
    host, served, tmp_path, monkeypatch
):
    packages.index(tmp_path / "served" / TOKEN, "tfcheld")
    repository(tmp_path / "served", "cloned")
    Path("pyproject.toml").write_text(f"""
        project.dependencies = ["tfcheld", "cloned @ git+http://{LOGIN}@{host}/cloned.git"]
        tool.uv.sources.tfcheld.index = "a"
        tool.uv.index = [{{name = "a", url = "http://{LOGIN}@{host}/{TOKEN}"}}]""")
    places = [tmp_path / "cache", tmp_path / "tmp"]
    for place in places:
        place.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    exposed, hidden, wait = [], [], subprocess.Popen.wait

    def look_and_wait(process, timeout=None):
        status = wait(process, timeout)
        files = [file for place in places for file in open_to_others(place)]
        exposed.extend(file for file in files if secrets_in(file.read_bytes()))
        everything = (file for file in places[0].rglob("*") if file.is_file())
        hidden.extend(file for file in everything if secrets_in(file.read_bytes()))
        return status

    monkeypatch.setattr(subprocess.Popen, "wait", look_and_wait)
    found = resolved(readers.read(["pyproject.toml"]))
    assert [package.name for package in found] == ["cloned", "tfcheld"]
    assert hidden
    assert exposed == []


@pytest.mark.parametrize(
    "text",
    [
        "a @ {url}/a-1.0-py3-none-any.whl",
        "a @ git+{url}/a.git",
        "-r {url}/more.txt",
        "--find-links {url}/absent/\na",
    ],
)
def test_a_failure_shows_the_variable_and_not_its_value(host, served, text):
    need("git", install="git")
    Path("r.txt").write_text(text.format(url=f"http://${{LOGIN}}@{host}/${{TOKEN}}"))
    with pytest.raises(Error, match=r"/\$\{TOKEN\}/") as failure:
        resolved(readers.read(["r.txt"]))
    assert secrets_in(failure.value) == []


@pytest.fixture
def locked(host, served, tmp_path):
    """The requirements, and the package that they lock by a URL with the token."""
    packages.wheel(tmp_path / "served" / TOKEN, "a")
    Path("r.txt").write_text(f"a @ http://{LOGIN}@{host}/${{TOKEN}}/a-1.0-py3-none-any.whl")
    requirements = readers.read(["r.txt"])
    return requirements, *resolved(requirements)


def download(requirements, package):
    with closing(Downloader(Path(), requirements)) as downloader, downloader.pypi(package) as found:
        return found.name


def test_a_lock_outlives_its_token(locked, tmp_path, monkeypatch):
    (tmp_path / "served" / TOKEN).rename(tmp_path / "served/renewed")
    with pytest.raises(Error, match=r"/\$\{TOKEN\}/a-1.0.* 404"):
        download(*locked)
    monkeypatch.setenv("TOKEN", "renewed")
    assert download(*locked) == "a-1.0-py3-none-any.whl"


def test_a_local_packages_token_stays_out_of_the_lock(locked):
    Path("lib").mkdir()
    needs = Path("r.txt").read_text()
    Path("lib/pyproject.toml").write_text(
        f'[project]\nname = "lib"\nversion = "1"\ndependencies = ["{needs}"]'
    )
    Path("r.txt").write_text("./lib")
    requirements = readers.read(["r.txt"])
    package, _ = resolved(requirements)
    assert "/${TOKEN}/" in package.origin
    assert download(requirements, package) == "a-1.0-py3-none-any.whl"


def test_a_token_that_is_not_set_is_named(locked, monkeypatch):
    monkeypatch.delenv("TOKEN")
    with pytest.raises(Error, match="needs the variable TOKEN, which is not set"):
        download(*locked)
    with pytest.raises(Error, match="needs the variable TOKEN, which is not set"):
        resolved(locked[0])
