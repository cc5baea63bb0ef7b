"""The SIF that tfcontainer writes, against the two runtimes and against `apptainer build`."""

import json
import os
import shutil

import pytest

from tests.support import servers, sifs
from tests.support.commands import ROOT, answer, refusal, run, tfcontainer
from tests.support.sites import Site
from tfcontainer.host import paths
from tfcontainer.image.formats import apptainer_image, apptainer_settings
from tfcontainer.image.formats.table import Entry
from tfcontainer.node.record import files
from tfcontainer.runtime import labels


@pytest.fixture
def toy_sif(toy_image):
    return toy_image.with_suffix(".sif")


@pytest.fixture(params=["runtime", "singularity"])
def either(request, scratch):
    """Runs Apptainer, and then SingularityCE, with a keyring and a cache of the test's own."""
    program = request.getfixturevalue(request.param)
    (scratch / "settings").mkdir(0o700)
    env = {
        "APPTAINER_CONFIGDIR": scratch / "settings",
        "SINGULARITY_SYPGPDIR": scratch / "settings",
    }
    settings = {"CACHEDIR": scratch / "cache", "NO_HTTPS": "true"}
    settings |= {"DOCKER_USERNAME": servers.USER, "DOCKER_PASSWORD": servers.PASSWORD}
    env |= {f"{program.name.upper()}_{name}": value for name, value in settings.items()}
    return lambda *words, **options: run(program, *words, env=env, cwd=scratch, **options)


@pytest.fixture(scope="module")
def by_apptainer(runtime, toy_image, tmp_path_factory):
    """The folder that `apptainer build` makes of the definition file."""
    folder = tmp_path_factory.mktemp("definition")
    shutil.copy(ROOT / "singularity/environment.sh", folder)
    shutil.copy(ROOT / "images/rootfs/opt/tf/etc/tfcontainer/help.txt", folder)
    ours = {k: v for k, v in labels.read(toy_image).labels.items() if "label-schema" not in k}
    (folder / "labels.json").write_text(json.dumps(ours))
    options = ["--sandbox", "--ignore-subuid", "--ignore-fakeroot-command"]
    run(runtime, "build", *options, "root", apptainer_settings.DEFINITION, cwd=folder)
    return folder / "root"


def attributes(runtime, image):
    return json.loads(run(runtime, "inspect", "--all", image).stdout)["data"]["attributes"]


def test_inspect_shows_what_it_would_of_apptainers_own_build(runtime, toy_sif, by_apptainer):
    ours, theirs = attributes(runtime, toy_sif), attributes(runtime, by_apptainer)
    assert ours.keys() == theirs.keys()
    assert ours["runscript"] == theirs["runscript"]
    assert ours["helpfile"] == theirs["helpfile"]
    assert ours["deffile"].endswith(theirs["deffile"])  # Apptainer drops the first comment
    date = {"org.label-schema.build-date": "Wednesday_1_January_2020_0:0:0_UTC"}
    assert ours["labels"] == theirs["labels"] | date


def test_a_folder_image_has_the_same_settings(runtime, toy_stack, toy_sif, scratch, capsys):
    answer(capsys, "build", f"--stack={toy_stack}", "--format=sandbox", "-o", scratch / "tf")
    assert attributes(runtime, scratch / "tf") == attributes(runtime, toy_sif)


@pytest.mark.parametrize(
    "given",
    [
        [],
        ["PREPEND_PATH=/a", "APPEND_PATH=/b", "LD_LIBRARY_PATH=/c"],
        ["PATH=/opt/tf/bin", "PS1=x"],
    ],
)
def test_the_environment_is_that_of_apptainers_own_build(inside, toy_image, by_apptainer, given):
    def variables(*options):
        options = [*options, *(f"--env={setting}" for setting in given)]
        lines = inside(toy_image, "env", options=options).stdout.splitlines()
        return {line for line in lines if "_BIND=" not in line}

    theirs = variables(f"--bind={by_apptainer}/.singularity.d/env:/.singularity.d/env")
    assert variables() == theirs


def test_a_runtime_inspects_it(either, toy_sif):
    assert "tfcontainer.stack: toy" in either("inspect", toy_sif).stdout
    assert "%runscript" in either("inspect", "--deffile", toy_sif).stdout
    assert "run any command" in either("run-help", toy_sif).stdout


def test_the_actions_that_oci_modes_use_start_the_image(inside, toy_image):
    for action in ("run", "exec"):
        script = f"/.singularity.d/actions/{action}"
        printed = inside(toy_image, "env", "-i", script, "printenv", "PYTHONNOUSERSITE").stdout
        assert printed == "1\n"


def test_it_is_signed_shared_verified_and_run(either, toy_sif, scratch, capsys):
    image = shutil.copy(toy_sif, scratch / "signed.sif")
    identity = ["--name=A", "--email=a@example.org", "--comment=", "--password="]
    either("key", "newpair", *identity, "--bit-length=2048", "--push=false")
    either("sign", image)
    assert files.image_id(image) == files.image_id(toy_sif)  # a waiting job's image is the same
    with servers.registry(scratch / "registry") as host:
        address = f"oras://{host}/lab/tf:1"
        either("push", image, address)
        either("pull", "pulled.sif", address)
    pulled = scratch / "pulled.sif"
    either("verify", "--local", pulled)
    assert either("run", "--no-privs", pulled, "python", "-c", "print(1)").stdout == "1\n"
    assert sifs.parts_of(pulled) == sifs.parts_of(toy_sif)
    answer(capsys, "inspect", "--verify", pulled)

    sifs.overwrite(pulled, sifs.parts_of(pulled)[-2].offset, b"other")
    assert "integrity compromised" in either("verify", "--local", pulled, status=255).stderr


def test_a_signed_image_stays_until_it_would_change(runtime, toy_stack, toy_sif, scratch):
    command, image = ["build", f"--stack={toy_stack}"], scratch / "tf.sif"
    tfcontainer(*command, cwd=scratch)
    (scratch / "signature").write_text("signed")
    kind = ["--datatype=5", "--signhash=1", f"--signentity={'A' * 40}"]
    run(runtime, "sif", "add", *kind, image, scratch / "signature")
    assert "Up to date" in tfcontainer(*command, cwd=scratch).stdout
    sifs.overwrite(image, 10**6, b"damage")
    assert "tf.sif was signed" in tfcontainer(*command, cwd=scratch).stderr


def test_another_user_builds_the_same_bytes_with_no_user_namespaces(at_site, toy_stack, toy_sif):
    """With an empty cache, one core, and another path, umask, time zone and locale."""
    with at_site(Site(setuid=True, user_namespaces=False)) as user:
        work = user.folder()
        env = {"TFCONTAINER_SHARED_CACHE": "", "TZ": "Asia/Tokyo", "LANG": "C"}
        command = [
            "tfcontainer",
            "build",
            f"--stack={toy_stack}",
            "--no-keep-cache",
            "-o",
            "a/b.sif",
        ]
        one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
        built = user.run(*one_core, *command, cwd=work, env=env, online=True, umask=0o077)
        assert "Verified:\n  it starts as a job does\n" in built.stdout
        assert paths.sha256(work / "a/b.sif") == paths.sha256(toy_sif)


def test_source_date_epoch_is_the_images_only_time(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    files, image = {labels.PACKAGES: Entry.of(b"lock")}, tmp_path / "a.sif"
    apptainer_image.write_sif(image, files, {"tfcontainer.arch": "aarch64"}, "gzip", tmp_path)
    header = run(runtime, "sif", "header", image, env={"TZ": "UTC"}).stdout
    assert header.count("2023-11-14 22:13:20") == 2
    assert "arm64" in header
    date = labels.read(image).labels["org.label-schema.build-date"]
    assert date == "Tuesday_14_November_2023_22:13:20_UTC"


@pytest.mark.parametrize("value", ["yesterday", "-1", "1.5", "9" * 20])
def test_a_wrong_source_date_epoch_is_refused_at_once(value, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", value)
    status, printed = refusal(capsys, "build", "-o", tmp_path / "tf.sif")
    assert status == 2
    assert f"SOURCE_DATE_EPOCH cannot be {value!r}" in printed


@pytest.mark.parametrize(
    "command", ["inspect {}", "verify {}", "run {} -- true", "script {} -- true", "build -o {}"]
)
def test_an_image_of_a_later_format_is_refused(command, tmp_path, capsys):
    later, image = {"tfcontainer.arch": "x86_64", "tfcontainer.format": "2"}, tmp_path / "a.sif"
    apptainer_image.write_sif(image, {labels.PACKAGES: Entry.of(b"lock")}, later, "gzip", tmp_path)
    status, printed = refusal(capsys, *command.format(image).split())
    assert status != 0
    assert "has format '2'" in printed
