"""A colleague who has only the lab's image, or its lock, builds on it."""

import json
import shutil
from types import SimpleNamespace

import pytest

from tests.support import packages, servers
from tests.support.commands import refusal, tfcontainer
from tfcontainer.host import paths
from tfcontainer.packages.lock import Lock
from tfcontainer.runtime import labels


@pytest.fixture(scope="module")
def lab(toy_stack, runtime, big):
    """lab.sif and lab.lock. Its index, its folder and its channel are not where the files say."""
    home, index = big / "ada", big / "public-index"
    packages.index(home / "private", "tfcprivate", ["tfcshared"])
    packages.index(home / "private", "tfcshared")
    packages.project(home / "cells/own", "tfcown")
    (home / "cells/Dockerfile").write_text("FROM python\nENV LAB_MODE=fast\n")
    lines = [f"--extra-index-url {(home / 'private').as_uri()}", "tfcprivate", "./own"]
    (home / "cells/requirements.txt").write_text("\n".join(lines))
    files = ["-r", "requirements.txt", "-r", "Dockerfile", "--output=lab.sif"]
    tfcontainer("build", "--stack", toy_stack, *files, cwd=home / "cells", env={"HOME": home})
    for name in ("private", "cells/own"):
        paths.remove(home / name)

    # Strangers have the private names on the public index.
    for name in ("tfcprivate", "tfcown"):
        packages.index(index, name, version="9.0")
    packages.index(index, "tfcshared")
    packages.index(index, "tfcshared", version="2.0")
    packages.index(index, "tfcnew", ["tfcshared", "tfcown"])
    packages.index(index, "tfcdemanding", ["tfcshared>=2"])
    requests = []
    with servers.mirror(index, requests=requests, is_public=True) as host:
        image, lock = home / "cells/lab.sif", home / "cells/lab.lock"
        yield SimpleNamespace(image=image, lock=lock, index=f"http://{host}", requests=requests)
    paths.remove(home)


@pytest.fixture
def build(lab, toy_stack, scratch):
    def build(*options, status=0, **variables):
        variables["PIP_EXTRA_INDEX_URL"] = lab.index
        command = ["build", "--stack", toy_stack, *options]
        return tfcontainer(*command, cwd=scratch, env=variables, status=status)

    return build


def versions(lock):
    return {package.name: package.version for package in Lock.read(lock).packages}


def test_an_image_names_no_home_folder(lab):
    assert "file://~/cells/own" in labels.read(lab.image).packages
    assert "/ada" not in tfcontainer("inspect", "lab.sif", cwd=lab.image.parent).stdout


def test_an_image_gains_a_package_and_keeps_all_the_rest(lab, build, inside, runtime, scratch):
    cache = scratch / "cache"
    (cache / "tfcontainer").mkdir(parents=True)
    for kept in (runtime.parent.parent, paths.cache() / "downloads"):
        (cache / "tfcontainer" / kept.name).symlink_to(kept)
    built = build("--from", lab.image, "--with=tfcnew", TFCONTAINER_CACHE=cache)
    assert "Downloading and packing 2 package(s)" in built.stderr  # and the folder's bytecode
    assert versions(scratch / "tf.lock") == versions(lab.lock) | {"tfcnew": "1.0"}
    script = "tfcnew; tfcown; tfcprivate; echo $LAB_MODE"
    printed = inside(scratch / "tf.sif", "bash", "-ec", script).stdout
    assert printed.split() == ["tfcnew", "tfcown", "tfcprivate", "fast"]
    own = labels.read(scratch / "tf.sif")
    assert own.own["requested"] == "tfcnew tfcprivate"
    assert own.labels[f"{labels.OCI_PREFIX}title"] == "cells"

    # The new image and its lock stand alone.
    assert "Up to date" in build(TFCONTAINER_CACHE=cache).stdout
    build("--with=termcolor", "--lock-only")
    assert versions(scratch / "tf.lock") == versions(lab.lock) | {"tfcnew": "1.0"}


@pytest.mark.parametrize("source", ["image", "lock"])
def test_with_nothing_added_the_lock_is_the_same_and_no_index_is_asked(lab, build, scratch, source):
    asked = len(lab.requests)
    printed = build("--from", getattr(lab, source), "--lock-only", HOME=lab.lock.parents[1]).stderr
    ours, theirs = Lock.read(scratch / "tf.lock"), Lock.read(lab.lock)
    assert ours.packages == theirs.packages
    assert ours.variables == ("LAB_MODE=fast",)
    assert "Resolving" not in printed
    assert len(lab.requests) == asked


def test_a_lock_that_is_its_own_start_stays_as_it_is(lab, build, scratch):
    shutil.copyfile(lab.lock, scratch / "tf.lock")
    build("--from=tf.lock", "--lock-only")
    assert (scratch / "tf.lock").read_bytes() == lab.lock.read_bytes()
    build("--from=tf.lock", "--with=tfcnew", "--lock-only")
    assert versions(scratch / "tf.lock") == versions(lab.lock) | {"tfcnew": "1.0"}


def test_a_version_moves_only_when_it_is_named(lab, build, scratch):
    options = ["--from", lab.lock, "--lock-only", "--with=tfcdemanding"]
    refused = build(*options, status=1).stderr
    assert "tfcshared==1.0" in refused
    assert "name it with --with" in refused
    report = json.loads(build(*options, "--with=tfcshared", "--json").stdout)
    assert versions(scratch / "tf.lock")["tfcshared"] == "2.0"
    assert "the new tfcshared is not known" in report["warnings"][0]


def test_condas_packages_stay_when_pip_gains_one(lab, build, scratch):
    (scratch / "environment.yml").write_text("dependencies: [jq, python=3.11]")
    options = ["--stack=2.22-cpu", "--lock-only"]
    build(*options, "--environment=environment.yml", "--output=theirs.sif")
    build(*options, "--from=theirs.lock", "--with=humanize")
    ours, theirs = Lock.read(scratch / "tf.lock"), Lock.read(scratch / "theirs.lock")
    assert [package.name for package in ours.added_to(theirs).packages] == ["humanize"]
    assert theirs.added_to(ours).packages == ()


def test_a_cpu_lock_becomes_the_gpus(build, scratch):
    build("--stack=2.22-cpu", "--lock-only", "--with=humanize==4.9.0", "--output=cpu.sif")
    build("--stack=2.22", "--lock-only", "--from=cpu.lock")
    assert versions(scratch / "tf.lock")["humanize"] == "4.9.0"
    assert "nvidia-cudnn-cu12" in versions(scratch / "tf.lock")


def test_what_cannot_be_a_start_is_refused(lab, capsys, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    (scratch / "requirements.txt").write_text("six")
    rows = lab.lock.read_text().splitlines(keepends=True)
    (scratch / "merged.lock").write_text("".join(row for row in rows if "tfcshared" not in row))
    for start, words in {
        "absent.sif": "finds no absent.sif",
        "oras://registry.example.org/lab/tf:1": "pull it first",
        "requirements.txt": "use -r",
        "merged.lock": "not as it was written",
        lab.image: "add --stack toy.toml",
    }.items():
        assert words in refusal(capsys, "build", "--from", start)[1]
