"""Weights that were fetched on the login node are found by a job, on a node with no internet."""

import pytest

from tests.support.commands import tfcontainer
from tests.support.users import give

CACHES = {
    "KERAS_HOME": ".keras",
    "HF_HOME": ".cache/huggingface",
    "TFHUB_CACHE_DIR": "hub",
    "TFDS_DATA_DIR": "tensorflow_datasets",
}
# Each library fetches from a server that only the run with `fetch` has.
PROGRAM = """
import http.server, io, os, sys, tarfile, threading
import numpy as np, tensorflow as tf
URL, is_fetching = "http://127.0.0.1:18731", "fetch" in sys.argv
os.environ["HF_ENDPOINT"] = URL

class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.body = module.getvalue() if "hub-module" in self.path else b"weights"
        self.send_response(200)
        for header in ("ETag", "X-Repo-Commit"):
            self.send_header(header, "a" * 40)
        self.send_header("Content-Length", str(len(self.body)))
        self.end_headers()
    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

if is_fetching:
    module = io.BytesIO()
    with tarfile.open(fileobj=module, mode="w:gz") as archive:
        archive.add(__file__, "weights")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 18731), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

import huggingface_hub, keras, tensorflow_hub, tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils
gcs_utils._is_gcs_disabled = True

class Numbers(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    def _info(self):
        features = tfds.features.FeaturesDict({"x": np.int64})
        return tfds.core.DatasetInfo(builder=self, features=features)
    def _split_generators(self, manager):
        assert is_fetching
        return {"train": self._generate_examples()}
    def _generate_examples(self):
        yield 0, {"x": 7}

numbers = Numbers()
numbers.download_and_prepare()
for path in (
    keras.utils.get_file(origin=f"{URL}/w.h5"),
    huggingface_hub.hf_hub_download("lab/model", "w.h5"),
    tensorflow_hub.resolve(f"{URL}/hub-module"),
    numbers.data_dir,
):
    print("found", os.path.realpath(path))
"""


@pytest.fixture(params=["variable", "link"])
def caches(request, researcher):
    """A disk with the caches, and the variables of a user who keeps them there."""
    home, disk = researcher.folder(), researcher.folder()
    env = {"HOME": home, "APPTAINER_HOME": home, "APPTAINER_NO_MOUNT": "tmp,cwd"}
    (home / ".cache").mkdir()
    for name, usual in CACHES.items():
        (disk / name).mkdir()
        if request.param == "variable":
            env[name] = disk / name
        else:
            (home / usual).symlink_to(disk / name)
    env.setdefault("TFHUB_CACHE_DIR", home / "hub")  # its default is in the node's own /tmp
    give(home)
    return give(disk), env


def job_output(user, work, env, *arguments):
    submit = ["tfcontainer", "submit", "--wait", "--check=off", "-oout", "-eerr"]
    result = user.run(*submit, *arguments, cwd=work, env=env, status=None)
    assert result.returncode == 0, (work / "err").read_text()
    return (work / "out").read_text()


def test_a_job_sees_the_caches_as_a_plain_program_does(researcher, toy_image, caches):
    disk, env = caches
    for name in CACHES:
        (disk / name / "weights").write_text(f"{name}\n")
    files = [f'"${{{name}:-$HOME/{usual}}}/weights"' for name, usual in CACHES.items()]
    command = ["sh", "-c", f"cat {' '.join(files)}"]
    plain = researcher.run(*command, env=env).stdout
    assert job_output(researcher, researcher.folder(), env, toy_image, "--", *command) == plain


@pytest.fixture(scope="module")
def libraries(cpu_image, big):
    packages = ["huggingface-hub", "tensorflow-hub", "tensorflow-datasets"]
    packages += ["setuptools<81", "importlib-resources"]  # imported, but not asked for
    build = ["build", f"--from={cpu_image}", *(f"--with={name}" for name in packages)]
    tfcontainer(*build, "--output=libraries.sif", cwd=big, timeout=1800)
    yield big / "libraries.sif"
    (big / "libraries.sif").unlink()


@pytest.mark.stacks
def test_the_real_libraries_find_what_was_fetched_ahead(researcher, libraries, caches):
    (disk, env), work = caches, researcher.folder()
    (work / "load.py").write_text(PROGRAM)
    command = [libraries, "--", "python", "load.py"]
    ahead = ["tfcontainer", "run", "--gpus=0", "--check=off", *command, "fetch"]
    fetched = researcher.run(*ahead, cwd=work, env=env).stdout
    found = job_output(researcher, work, env, "--env=HF_HUB_OFFLINE=1", *command).splitlines()
    assert found == [line for line in fetched.splitlines() if line.startswith("found")]
    assert [line.removeprefix(f"found {disk}/").split("/")[0] for line in found] == list(CACHES)
