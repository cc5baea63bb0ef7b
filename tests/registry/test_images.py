"""What is pulled: indexes, Docker images and mirrors; and what Apptainer makes of our pushes."""

import gzip
import io
import json
import os
import random
import re
import shutil
import tarfile

import pytest

from tests.support import servers, sifs
from tests.support.commands import TFCONTAINER, need, refusal, run
from tests.support.registries import OCI, Front, Reply, cut, digest
from tfcontainer.host import paths
from tfcontainer.host.errors import Error
from tfcontainer.image import base
from tfcontainer.registry import retry
from tfcontainer.registry.reference import Reference
from tfcontainer.runtime import apptainer, labels

DIGEST = "sha256:" + "a" * 64
GLIBC = b"\x7fELF" + bytes(14) + b"\x3e\0GNU C Library (GNU libc) stable release version 2.34"
NOISE = random.Random(1).randbytes(10**6)


def on(architecture, entry, os="linux", **more):
    return {**entry, "platform": {"os": os, "architecture": architecture, **more}}


@pytest.fixture(scope="module")
def arm(registry, small_sif, tmp_path_factory):
    """The descriptor of the small SIF's twin for aarch64."""
    twin = shutil.copy(small_sif, tmp_path_factory.mktemp("arm"))
    sifs.set_arch(twin, "aarch64")
    with open(twin, "rb") as file:
        return registry.put_sif("lab/tf:arm", file.read())


@pytest.mark.parametrize("form", ["labelled", "unlabelled", "nested"])
def test_an_index_of_sifs(pull, command, front, registry, published, arm, user, form):
    entries = [arm, published]
    if form != "unlabelled":
        entries = [on("unknown", arm, "unknown"), on("amd64", arm, "windows")]
        entries += [on("amd64", arm, variant="v3"), on("arm64", arm, variant="v8")]
        entries.append(on("amd64", published))
    if form == "nested":
        entries = [registry.put_manifest("lab/tf:inner", manifests=entries)]
    index = registry.put_manifest(f"lab/tf:{form}", manifests=entries)["digest"]
    assert f"Digest: {index}" in pull(name=f"lab/tf:{form}").out
    command("pull", "--plain-http", "--arch=aarch64", f"oras://{front.host}/lab/tf@{index}")
    assert labels.read(user.work / "tf.sif").arch == "aarch64"


def test_no_image_for_the_processor(pull, front, registry, arm, earlier):
    entries = [on("arm64", arm), on("ppc64le", arm), on("unknown", arm, "unknown")]
    registry.put_manifest("lab/tf:others", manifests=entries)
    said = pull(name="lab/tf:others", status=1).err
    assert re.search(r"no image for x86_64.\s+It has: aarch64, ppc64le\.", said)
    assert re.search(r"for aarch64.\s+It has: x86_64\.", pull("--arch=aarch64", status=1).err)
    assert front.downloaded <= 4096


def test_apptainer_and_tfcontainer_pull_each_others_pushes(
    command, front, runtime, small_sif, user
):
    def apptainer(action, *arguments):
        login = f"--authfile={user.home}/.docker/config.json"
        run(runtime, action, "--no-https", login, *arguments, env={"APPTAINER_TMPDIR": user.home})

    ours, theirs = (f"oras://{front.host}/lab/{name}:1" for name in ("ours", "theirs"))
    pushed = command("push", "--plain-http", small_sif, ours).out
    apptainer("pull", "ours.sif", ours)
    apptainer("push", "--allow-unsigned", small_sif, theirs)
    pulled = command("pull", "--plain-http", "--output=theirs.sif", theirs).out
    for name in ("ours.sif", "theirs.sif"):
        assert (user.work / name).read_bytes() == small_sif.read_bytes()
    assert re.search(r"Digest: \S+", pushed)[0] in pulled


def test_what_is_not_an_image(pull, registry, small_sif, front, earlier):
    config = registry.put_blob("lab/tf", "application/vnd.cncf.helm.config.v1+json", b"{}")
    chart = registry.put_blob("lab/tf", "application/vnd.cncf.helm.chart.content.v1.tar", b"?")
    registry.put_manifest("lab/tf:chart", config=config, layers=[chart])
    assert "neither a SIF nor a Docker image" in pull(name="lab/tf:chart", status=1).err
    assert front.downloaded == 0
    registry.put_sif("lab/tf:half", small_sif.read_bytes()[: 10**6])
    assert "not a sound SIF" in pull(name="lab/tf:half", status=1).err
    assert not list(paths.cache().glob("pulls-*/*"))


def test_a_digest_cannot_name_a_path(pull, front, earlier):
    blob = {"mediaType": "a.sif", "size": 1, "digest": "sha256:../../work/tf.sif"}
    manifest = {"schemaVersion": 2, "config": blob, "layers": [blob]}
    front.fail("/manifests/", Reply(200, body=json.dumps(manifest).encode()))
    assert "not a SHA-256 digest" in pull(status=1).err


def tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(scope="module")
def docker_image(registry):
    """public/os:1, an index of two Docker images. Returns the size of the one for x86-64."""

    def put(arch):
        first = tar({"lib64/libc.so.6": GLIBC, "etc/arch": arch.encode(), "etc/gone": b""})
        tars = [first, empty := tar({}), tar({"etc/.wh.gone": b"", "noise": NOISE}), empty]
        settings = {"os": "linux", "architecture": arch, "config": {"Env": ["SITE=ours"]}}
        settings["rootfs"] = {"type": "layers", "diff_ids": list(map(digest, tars))}
        config = put_blob("config.v1+json", json.dumps(settings).encode())
        layers = [put_blob("layer.v1.tar+gzip", gzip.compress(t, mtime=0)) for t in tars]
        entry = registry.put_manifest(f"public/os:{arch}", config=config, layers=layers)
        return on(arch, entry), sum(blob["size"] for blob in [config, *layers[:3]])

    def put_blob(kind, data):
        return registry.put_blob("public/os", f"{OCI}.{kind}", data)

    (arm, _), (x86, size) = put("arm64"), put("amd64")
    registry.put_manifest("public/os:1", manifests=[arm, x86])
    return size


@pytest.mark.parametrize(("options", "arch"), [([], "amd64"), (["--arch=aarch64"], "arm64")])
def test_a_docker_image_becomes_a_sif(
    command, front, docker_image, with_apptainer, user, options, arch
):
    command("pull", "--plain-http", *options, f"docker://{front.host}/public/os:1")
    apptainer.unpack(user.work / "tf.sif", root := user.work / "root")
    assert ((root / "etc/arch").read_text(), (root / "etc/gone").exists()) == (arch, False)
    assert "SITE" in (root / ".singularity.d/env/10-docker2singularity.sh").read_text()
    assert not list(paths.cache().glob("pulls-*/*"))


def test_a_docker_images_pull_goes_on_in_the_next_run(
    command, front, docker_image, with_apptainer, user
):
    words = ["pull", "--plain-http", "--format=sandbox", f"docker://{front.host}/public/os:1"]
    front.fail("^store", Reply(429), None, None, None, cut(0.9), *[cut(0)] * (retry.TRIES - 1))
    assert re.search("error: .*broke off.* is kept", command(*words, status=1).err, re.DOTALL)
    assert os.listdir(user.work) == []
    command(*words)
    assert (user.work / "tf.sandbox/noise").read_bytes() == NOISE
    assert front.downloaded == docker_image


def test_no_credential_is_in_a_programs_arguments_or_in_a_file(
    front, docker_image, with_apptainer, user, tmp_path
):
    need("strace", install="strace")
    (user.home / ".docker/config.json").unlink()
    login = {"APPTAINER_DOCKER_USERNAME": servers.USER}
    login["APPTAINER_DOCKER_PASSWORD"] = servers.PASSWORD
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=execve", "--string-limit=99999"]
    pull = ["pull", "--plain-http", "--format=sandbox", f"docker://{front.host}/public/os:1"]
    run(*trace, f"--output={tmp_path}/trace", *TFCONTAINER, *pull, env=login)
    assert '"build", "--sandbox"' in (tmp_path / "trace").read_text()
    basic = front.seen("^token")[0].headers["Authorization"].removeprefix("Basic ")
    secrets = "\n".join([servers.PASSWORD, basic, "signature=sealed", *front.tokens])
    # The folder has the trace, the image, the home folder and the cache.
    assert run("grep", "-rlF", "-f-", tmp_path, input=secrets, status=1).stdout == ""


def test_a_base_is_pulled_with_the_same_patience(front, docker_image, with_apptainer, user, waits):
    def unpack():
        with paths.temporary("build") as work:
            return base.unpack(f"docker://{front.host}/public/os:1", work, plain_http=True).glibc

    front.fail("^token", Reply(503))
    front.fail("^store", None, None, None, cut(0.9), Reply(429, {"Retry-After": "7200"}))
    with pytest.raises(Error, match="rate limit"):
        unpack()
    assert (unpack(), front.downloaded) == (34, docker_image)


def test_a_sites_mirror_gives_the_layers(
    command, front, registry, docker_image, with_apptainer, user, monkeypatch
):
    monkeypatch.setenv("APPTAINER_DOCKER_USERNAME", servers.USER)
    monkeypatch.setenv("APPTAINER_DOCKER_PASSWORD", servers.PASSWORD)
    with Front(registry) as mirror:
        (settings := user.home / ".config/containers").mkdir(parents=True)
        (settings / "registries.conf").write_text(f"""
            [[registry]]
            location = "{front.host}"
            mirror = [
                {{ location = "{mirror.host}/public/lacks-it", insecure = true }},
                {{ location = "{mirror.host}", insecure = true }},
            ]""")
        said = command("pull", "--plain-http", f"docker://{front.host}/public/os:1").err
    assert said.count("Not using the mirror") == 1
    assert (front.downloaded, mirror.downloaded) == (0, docker_image)
    assert not any("Authorization" in request.headers for request in mirror.seen("^token"))


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("docker://debian", ("docker.io", "library/debian", "latest")),
        ("docker://lab/tf:2.22", ("docker.io", "lab/tf", "2.22")),
        ("oras://localhost:5000/tf", ("localhost:5000", "tf", "latest")),
        (f"oras://a.example/b/c:1@{DIGEST}", ("a.example", "b/c", DIGEST)),
    ],
)
def test_addresses(text, parts):
    found = Reference.parse(text)
    assert (found.host, found.repository, found.version) == parts


@pytest.mark.parametrize("text", ["tf:1", "oras://a.example/TF", "oras://u:a/hunter2@a.example/tf"])
def test_a_wrong_address(capsys, text):
    status, printed = refusal(capsys, "pull", text)
    assert (status, "oras://HOST/NAME:TAG" in printed, "hunter2" in printed) == (2, True, False)
