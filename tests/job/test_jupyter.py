"""`notebook` on the real Slurm, and `kernel` under the real jupyter_client."""

import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import websocket
from jupyter_client.manager import KernelManager
from tornado.web import decode_signed_value

from tests.support import users
from tests.support.commands import TFCONTAINER, answer, refusal, run, tfcontainer, until
from tests.support.images import folder_image
from tfcontainer.launch.notebook import connection
from tfcontainer.slurm.client import JobId

CELL = """
import sys, tensorflow as tf
with tf.summary.create_file_writer("logs/first").as_default():
    tf.summary.scalar("loss", 0.5, step=1)
print(f"{sys.prefix} {tf.reduce_sum([40, 2])}")
"""
# Each of these would keep the user out, or let others in.
SETTINGS = """
from jupyter_server.auth import passwd
c.ServerApp.token = c.IdentityProvider.token = c.PasswordIdentityProvider.token = ""
c.ServerApp.PasswordIdentityProvider.token = ""
c.PasswordIdentityProvider.hashed_password = passwd("weak", "sha1")
c.NotebookApp.token, c.NotebookApp.base_url = "", "/old/"
c.ServerApp.cookie_secret = b"known"
c.ServerApp.authenticate_prometheus = False
c.ServerApp.ip, c.ServerApp.base_url = "localhost", "/mine/"
c.ServerApp.log_level = "DEBUG"
"""
# No option outranks this one.
NO_LOGIN = """
from jupyter_server.auth import PasswordIdentityProvider
c.ServerApp.tornado_settings = {"identity_provider": PasswordIdentityProvider(token="")}
"""
MAGIC = """
%load_ext tensorboard
%tensorboard --logdir logs/first --port 6006 --bind_all --load_fast=true
"""


@pytest.fixture(scope="module")
def venv(cpu_image, big):
    """Jupyter on top of the image, made by the command that `notebook` gives for it."""
    message = tfcontainer("notebook", cpu_image, cwd=big, status=1).stderr
    assert "has no jupyterlab" in message
    command = shlex.split(re.search(r"^ +tfcontainer (run .*)", message, re.MULTILINE)[1])
    # The image does not have the authority of this machine's package mirror.
    shutil.copy(ssl.get_default_verify_paths().cafile, big / "ca.pem")
    env = dict.fromkeys(["PIP_CERT", "REQUESTS_CA_BUNDLE"], big / "ca.pem")
    tfcontainer(*command, cwd=big, env=env | {"PIP_COMPILE": "no"})
    return big / re.search(r"--python (\S+):", message)[1]


@pytest.fixture(scope="module")
def lab(cluster, cpu_image, venv, big):
    """A notebook at a site that ends idle jobs at once, for a user with a conda Jupyter."""
    home = users.furnish(big / "notebook")
    condas = {"argv": [f"{home}/miniconda3/bin/python"], "display_name": "conda"}
    for name, text in {
        ".jupyter/jupyter_server_config.py": SETTINGS,
        ".local/share/jupyter/kernels/python3/kernel.json": json.dumps(condas),
        "site.toml": 'watch = "strict"\nidle-limit = 1',
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    env = {"HOME": home, "APPTAINER_HOME": home, "APPTAINER_NO_MOUNT": "cwd"}

    def notebook(*arguments, **options):
        command = ["env", "-uXDG_STATE_HOME", *TFCONTAINER, "notebook", *arguments]
        return cluster.run(*command, cwd=home, env=env, **options)

    printed = notebook("--site=site.toml", "--logdir=logs", f"--python={venv}", cpu_image).stdout
    job = re.search(r"Submitted batch job (\d+)", printed)[1]
    port, node = re.search(r"ssh -N -L (\d+):node(\d):\1 root@login\n", printed).groups()
    token = re.search(rf"http://localhost:{port}/lab\?token=(\w+)", printed)[1]
    yield SimpleNamespace(
        job=job,
        token=token,
        home=home,
        printed=printed,
        notebook=notebook,
        address=f"127.0.0.1{node}:{port}",
    )
    cluster.run("scancel", job)


@pytest.fixture
def browser(cluster, lab):
    """Asks for a path, with the cookie that opening the printed address gives."""
    with cluster.network(), requests.Session() as session:
        session.trust_env = False

        def ask(path, method="GET", **options):
            return session.request(method, f"http://{lab.address}{path}", timeout=180, **options)

        assert "JupyterLab" in ask(f"/lab?token={lab.token}").text
        ask.cookies = session.cookies
        yield ask


@contextmanager
def opened(lab, path):
    url = f"ws://{lab.address}{path}?token={lab.token}"
    with closing(websocket.create_connection(url, timeout=180, http_no_proxy=["*"])) as socket:
        yield socket


def execute(lab, browser, code):
    """Runs a cell in a new kernel, and returns the content of each message that it sends."""
    kernel = browser(f"/api/kernels?token={lab.token}", "POST", json={"name": "python3"}).json()
    header = {"msg_id": "1", "msg_type": "execute_request", "version": "5.3", "session": "1"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    contents = []
    with opened(lab, f"/api/kernels/{kernel['id']}/channels") as socket:
        socket.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
        while not contents or contents[-1].get("execution_state") != "idle":
            message = json.loads(socket.recv())
            assert "traceback" not in message["content"]
            if message["parent_header"].get("msg_id") == "1":
                contents.append(message["content"])
    return contents


def ports(cluster):
    """Every TCP port of the cluster on which a Python or TensorBoard's fast loader listens."""
    return set(
        re.findall(r':(\d+) .*"(?:python|tensorboard|server)', cluster.run("ss", "-Hltnp").stdout)
    )


def test_a_cell_uses_tensorflow_and_tensorboard_shows_it(lab, browser, venv, cluster):
    printed = [c["text"] for c in execute(lab, browser, CELL) if c.get("name") == "stdout"]
    assert "".join(printed) == f"{venv} 42\n"

    before = ports(cluster)
    assert len(before) <= 2  # the server, and the pipe from a kernel's children: not its channels
    page = browser(f"/tensorboard/?token={lab.token}")
    assert (page.url, "TensorBoard" in page.text) == (f"http://{lab.address}/tensorboard/", True)
    until(lambda: browser("/tensorboard/data/runs").json() == ["first"])
    assert ports(cluster) == before

    path, query = (
        "/tensorboard/data/plugin/scalars/scalars_multirun",
        {"tag": "loss", "runs": "first"},
    )
    own, other = ({"Origin": f"http://{host}"} for host in (lab.address, "elsewhere.test"))
    assert browser(path, "POST", data=query, headers=own).json()["first"][0][1:] == [1, 0.5]
    assert browser(path, "POST", data=query, headers=other).status_code == 403


def test_the_tensorboard_magic_goes_through_the_login(lab, browser, cluster, researcher):
    before = ports(cluster)
    shown = [content["data"] for content in execute(lab, browser, MAGIC) if "data" in content]
    assert 'new URL("/tensorboard-6006/", window.location)' in shown[-1].get("text/html", "")
    assert browser("/tensorboard-6006/data/logdir").json() == {"logdir": "logs/first"}
    assert len(ports(cluster) - before) == 1  # the pipe from the new kernel's children
    (socket,) = re.findall(r"/\S+/tensorboard-6006", cluster.run("ss", "-Hlx").stdout)
    assert "Permission denied" in researcher.run("stat", socket, status=1).stderr
    browser.cookies.clear()
    assert "/login?" in browser("/tensorboard-6006/data/logdir").url


def test_nothing_opens_without_the_token(browser):
    browser.cookies.clear()
    for path in ("/lab", "/tensorboard/", "/tensorboard/data/runs?token=wrong"):
        assert "/login?" in browser(path).url
    for path in ("/api/kernels", "/metrics"):
        assert browser(path).status_code == 403


def test_the_password_of_the_users_settings_is_no_way_in(browser):
    browser.cookies.clear()
    browser("/login")
    form = {"password": "weak", "_xsrf": browser.cookies["_xsrf"]}
    assert browser("/login", "POST", data=form).status_code == 401


def test_the_cookie_secret_of_the_users_settings_is_no_way_in(browser):
    (name,) = (name for name in browser.cookies.keys() if name.startswith("username"))  # noqa: SIM118
    assert decode_signed_value(b"known", name, browser.cookies[name].strip('"')) is None


def test_a_server_that_would_let_anyone_in_never_starts(lab, venv, cpu_image):
    (lab.home / "open").mkdir()
    (lab.home / "open/jupyter_server_config.py").write_text(NO_LOGIN)
    options = [f"--env=JUPYTER_CONFIG_DIR={lab.home}/open", "--check=off", "-orefused.out"]
    result = lab.notebook(*options, f"--python={venv}", cpu_image, status=1)
    assert "so there is no notebook" in result.stderr
    log = (lab.home / "refused.out").read_text()
    assert "would let anyone in without its token" in log
    assert "is running at" not in log


def test_a_terminal_has_the_kernels_python_and_the_users_aliases(lab, browser, venv):
    name = browser(f"/api/terminals?token={lab.token}", "POST").json()["name"]
    shown = ""
    with opened(lab, f"/terminals/websocket/{name}") as socket:
        socket.send(
            json.dumps(["stdin", "type -p tensorboard python; greet; echo $((6 * 7))done\n"])
        )
        while "42done" not in shown:
            shown += str(json.loads(socket.recv())[1])
    assert "/.tfcontainer-notebook/bin/tensorboard" in shown
    assert f"{venv}/bin/python\r\nhello from an alias" in shown


def test_others_cannot_read_the_token(lab, browser, cluster, researcher):
    assert browser(f"/no/such/{lab.token}").status_code == 404
    log = lab.home / f"slurm-{lab.job}.out"
    until(lambda: "/no/such/[token]" in log.read_text())
    public = [
        log.read_text(),
        cluster.run("scontrol", "--details", "show", "job", lab.job).stdout,
        cluster.run("scontrol", "write", "batch_script", lab.job, "-").stdout,
        cluster.run("sacct", "-Pj", lab.job, "--format=ALL").stdout,
        cluster.run("ps", "axeww").stdout,
    ]
    assert [text for text in public if lab.token in text] == []
    search = ["grep", "-rls", "--devices=skip", "-f-", lab.home]
    assert cluster.run(*search, input=lab.token).stdout.endswith("/address.json\n")
    assert researcher.run(*search, input=lab.token, status=None).stdout == ""


def test_an_idle_notebook_has_no_watcher_to_end_it(lab, cluster):
    processes = cluster.run("ps", "axww").stdout
    assert "server.py" in processes
    assert "watch|" not in (lab.home / f"slurm-{lab.job}.out").read_text()


def test_the_address_can_be_had_again_until_the_job_ends(lab, browser, cluster):
    assert lab.printed.endswith(lab.notebook("--job", lab.job).stdout)
    browser(f"/api/shutdown?token={lab.token}", "POST")
    state = ["squeue", "--noheader", "--states=all", "--format=%T", "--job", lab.job]
    until(lambda: cluster.run(*state).stdout == "COMPLETED\n")
    assert "has ended" in lab.notebook("--job", lab.job, status=1).stderr
    assert not list(lab.home.glob(".local/state/tfcontainer/notebooks/job-*"))


def test_a_job_that_fails_first_is_explained(cluster, scratch):
    lock = (
        folder_image(scratch / "tf", tensorflow="2.22.0") / "opt/tf/etc/tfcontainer/packages.lock"
    )
    lock.parent.mkdir(parents=True)
    lock.write_text('pypi = [{ name = "jupyterlab" }]')
    (scratch / "site.toml").write_text('runtime = "not-installed"')
    command = [
        "env",
        f"XDG_STATE_HOME={scratch}",
        *TFCONTAINER,
        "notebook",
        "--site=site.toml",
        "tf",
    ]
    result = cluster.run(*command, cwd=scratch, status=1)
    assert "The run failed." in result.stderr, result.stderr
    assert "so there is no notebook" in result.stderr
    assert not list(scratch.glob("tfcontainer/notebooks/job-*"))


def test_only_our_own_old_connection_folders_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    ours, added_to = connection.create(), connection.create()
    ours.assign(JobId("1"))
    added_to.assign(JobId("2"))
    theirs = [ours.path.with_name("job-17") / "job.json", added_to.path / "notes.txt"]
    for file in theirs:
        file.parent.mkdir(exist_ok=True)
        file.write_text('{"rate": 0.1}')
    for folder in ours.path.parent.iterdir():
        os.utime(folder, (0, 0))
    connection.create()
    assert not ours.path.exists()
    assert [file.exists() for file in theirs] == [True, True]


@pytest.fixture
def data(scratch, monkeypatch):
    """Where kernels are installed."""
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(scratch / "my 'data' $HOME"))
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    return Path(os.environ["JUPYTER_DATA_DIR"])


def output(client, code):
    texts = []
    reply = client.execute_interactive(
        code, timeout=180, output_hook=lambda message: texts.append(message["content"].get("text"))
    )
    assert reply["content"]["status"] == "ok", reply["content"]
    return "".join(filter(None, texts))


def test_a_kernel_survives_an_interrupt(cpu_image, venv, data, scratch, monkeypatch):
    tfcontainer("kernel", "--name=Mine", "--env=A=$B, c", f"--python={venv}", cpu_image, cwd=venv)
    for folder in ("notebooks", "run,time"):
        (scratch / folder).mkdir()
    monkeypatch.setenv("APPTAINER_USERNS", "1")  # mounts with FUSE, as for an ordinary user
    monkeypatch.setenv("PYTHONPATH", "/the/servers/own")
    manager = KernelManager(kernel_name="mine", connection_file=f"{scratch}/run,time/kernel.json")
    manager.start_kernel(cwd=scratch / "notebooks", stderr=subprocess.DEVNULL)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(180)
        code = "import os, time; print(os.getcwd(), os.getenv('A'), os.getenv('PYTHONPATH'))"
        assert output(client, code) == f"{scratch}/notebooks $B, c None\n"

        def signal_its_group():  # as a client does that ignores interrupt_mode
            manager.signal_kernel(signal.SIGINT)

        for interrupt, unread in ((manager.interrupt_kernel, "wave"), (signal_its_group, "netrc")):
            client.execute("open('asleep', 'w').close(); time.sleep(600)", stop_on_error=False)
            until((scratch / "notebooks/asleep").exists)
            (scratch / "notebooks/asleep").unlink()
            interrupt()
            assert client.get_shell_msg(timeout=180)["content"]["ename"] == "KeyboardInterrupt"
            # The variables are kept, and the image is still mounted.
            assert output(client, f"import {unread}; print(os.name)") == "posix\n"
        pid = int(output(client, "print(os.getpid())"))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)

    def has_ended():
        with suppress(FileNotFoundError, ProcessLookupError):
            return not Path(f"/proc/{pid}/cmdline").read_bytes()
        return True

    until(has_ended)


@pytest.fixture
def install(work, data, capsys):
    """Installs kernels of stand-in images, whose runtime prints its arguments."""
    for name in ("gpu", "cpu"):
        lock = work / name / "opt/tf/etc/tfcontainer/packages.lock"
        lock.parent.mkdir(parents=True)
        lock.write_text('pypi = [{ name = "ipykernel" }]')
    (work / "site.toml").write_text(f'runtime = "{shutil.which("echo")}"')
    return lambda *arguments: answer(capsys, "kernel", "--site=site.toml", *arguments)


def test_a_kernel_has_the_driver_of_the_node_that_starts_it(install, data, driver, work):
    def runtimes_arguments(name, *node):
        argv = json.loads((data / f"kernels/{name}/kernel.json").read_text())["argv"]
        return run(*node, *(word.format(connection_file=work / "k.json") for word in argv)).stdout

    assert "TensorFlow 2.22.0 (gpu)" in install("gpu")
    install("cpu")
    assert " --nv " in runtimes_arguments("gpu", *driver.node)
    assert " --nv " not in runtimes_arguments("cpu", *driver.node)
    has_driver = os.path.exists("/proc/driver/nvidia/version")
    assert (" --nv " in runtimes_arguments("gpu")) == has_driver


def test_a_kernel_of_the_users_own_is_not_replaced(install, data, capsys):
    theirs = data / "kernels/python3/kernel.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("{}")
    assert "another --name" in refusal(capsys, "kernel", "gpu", "--name=Python3")[1]
    assert theirs.read_text() == "{}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kernel gpu --name=../up", "cannot name a kernel"),
        ("kernel gpu --python=cpu", "not a virtual environment"),
        ("notebook", "either an image or --job"),
        ("notebook gpu --job=1", "either an image or --job"),
        ("notebook gpu --directive=ntasks=2", "one task on one node"),
    ],
)
def test_wrong_usage(work, data, capsys, arguments, message):
    status, printed = refusal(capsys, *arguments.split())
    assert (status, message in printed) == (2, True), printed
