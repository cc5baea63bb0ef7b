"""`tensorboard`, for an ordinary user's array on the real Slurm, with the real TensorBoard."""

import os
import re
import shlex
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import requests

from tests.support.commands import refusal, tfcontainer, until
from tests.support.users import give
from tfcontainer.history import summaries

TRAIN = """
import sys, tensorflow as tf
with tf.summary.create_file_writer(sys.argv[1]).as_default():
    tf.summary.scalar("loss", 0.5, step=1)
with tf.profiler.experimental.Profile(sys.argv[1]):
    tf.matmul(tf.ones((9, 9)), tf.ones((9, 9)))
"""


@pytest.fixture(scope="module")
def array(researcher, cpu_image):
    """One element writes behind a symlink, and one to a path of its command. Others wrote too."""
    work, disk, far = (researcher.folder() for _ in range(3))
    (work / "train.py").write_text(TRAIN)
    (work / "logs").symlink_to(disk)
    grid = f"--grid=out=logs/near,{far}/new/run"
    submit = ["submit", "--wait", "--parsable", "--check=off", grid, cpu_image]
    command = ["tfcontainer", *submit, "--", "python", "train.py", "{out}"]
    job = researcher.run(*command, cwd=work).stdout.strip()
    (own,) = disk.glob("near/events.*")
    *_, made, node = own.name.split(".")[:5]
    others = {"earlier": (int(made) - 3600, node), "later": (int(time.time()) + 5, node)}
    for run, (when, where) in (others | {"beside": (made, "another-node")}).items():
        (disk / run).mkdir()
        os.link(own, disk / run / f"events.out.tfevents.{when}.{where}.1.0.v2")
    give(disk)
    return SimpleNamespace(job=job, work=work, far=far)


def listening(user):
    return {line.split()[3] for line in user.run("ss", "-Hltn").stdout.splitlines()}


@contextmanager
def serving(user, work, *arguments):
    start = ["sh", "-c", 'echo $$; exec tfcontainer tensorboard "$@"', "sh", *arguments]
    command, before = [*user.login(work), *start], listening(user)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process, requests.Session() as session:
        session.trust_env, printed = False, ""
        pid = process.stdout.readline().strip()
        try:
            while "Ctrl-C" not in printed:
                line = process.stdout.readline()
                assert line, printed
                printed += line
            port, token = re.search(r"http://localhost:(\d+)/\?token=(\w+)", printed).groups()

            def ask(path, **options):
                with user.cluster.network():
                    return session.get(f"http://127.0.0.1:{port}{path}", timeout=180, **options)

            assert "TensorBoard" in ask(f"/?token={token}").text
            yield SimpleNamespace(
                ask=ask,
                printed=printed,
                port=port,
                token=token,
                cookies=session.cookies,
                addresses=listening(user) - before,
            )
        finally:
            user.run("kill", pid, status=None)
    assert listening(user) <= before


@pytest.fixture(scope="module")
def board(researcher, array):
    with serving(researcher, researcher.home, array.job) as board:
        yield board


def test_it_shows_the_runs_of_the_array_and_no_others(board, array):
    expected = sorted(["logs/near", f"{array.far}/new/run".lstrip("/")])
    until(lambda: len(board.ask("/data/runs").json()) >= len(expected))
    assert sorted(board.ask("/data/runs").json()) == expected


def test_it_shows_their_values(board):
    path = "/data/plugin/scalars/scalars?run=logs/near&tag=loss"
    until(lambda: board.ask(path).ok)
    assert board.ask(path).json()[0][1:] == [1, 0.5]


def test_it_prints_the_tunnel(board):
    assert re.search(rf"ssh -N -L {board.port}:localhost:{board.port} \w+@login\n", board.printed)


@pytest.mark.parametrize("path", ["/", "/data/runs", "/data/runs?token=wrong", "/?token="])
def test_nothing_opens_without_the_token(board, path):
    (name,) = board.cookies.keys()
    assert board.ask(path, headers={"Cookie": f"{name}=wrong"}).status_code == 403


def test_it_listens_on_one_port_of_the_loopback_address(board):
    assert board.addresses == {f"127.0.0.1:{board.port}"}


def test_the_token_is_in_no_command_line_or_environment(board, cluster):
    assert board.token not in cluster.run("ps", "axeww").stdout


def test_a_trace_with_no_viewer_names_the_build(board, cpu_image):
    assert f"tfcontainer build --from {cpu_image} --with xprof" in board.printed


@pytest.mark.stacks
def test_the_image_of_that_build_shows_the_trace(board, researcher, array):
    build = re.search(r"Fix: tfcontainer (build .*)", board.printed)[1]
    tfcontainer(*shlex.split(build), cwd=array.work, timeout=1800)
    with serving(researcher, array.work, array.job, "--image=profiler.sif") as board:
        assert "warning: " not in board.printed
        until(lambda: len(board.ask("/data/plugin/profile/runs").json()) == 2)
        run = board.ask("/data/plugin/profile/runs").json()[0]
        (host,) = board.ask(
            "/data/plugin/profile/hosts", params={"run": run, "tag": "trace_viewer"}
        ).json()
        query = {"run": run, "tag": "trace_viewer", "host": host["hostname"]}
        assert "MatMul" in board.ask("/data/plugin/profile/data", params=query).text


@pytest.mark.stacks
def test_a_folder_is_shown_whole(researcher, array):
    with serving(researcher, array.work, "--logdir=logs") as board:
        until(lambda: len(board.ask("/data/runs").json()) == 4)


def test_a_job_with_no_summaries_is_told(researcher, toy_image):
    work = researcher.folder()
    submit = ["tfcontainer", "submit", "--wait", "--check=off", toy_image, "--", "true"]
    researcher.run(*submit, cwd=work)
    message = researcher.run("tfcontainer", "tensorboard", status=1).stderr
    assert re.search(rf"found no summaries of job \d+ in {work}\.", message)


def test_an_image_with_no_tensorboard_is_told(toy_image, scratch):
    result = tfcontainer("tensorboard", "--logdir=.", f"--image={toy_image}", cwd=scratch, status=1)
    assert "this image cannot run TensorBoard" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("--logdir=absent", "there is no folder"), ("--logdir=. --image=absent", "there is no image")],
)
def test_wrong_usage(work, arguments, message, capsys):
    assert message in refusal(capsys, "tensorboard", *arguments.split())[1]


def test_the_search_ends_in_a_loop_of_links_and_reads_all_of_a_new_folder(tmp_path):
    (tmp_path / "loop").symlink_to(".")
    for number in range(300):
        (tmp_path / f"{number}.ckpt").touch()
        (tmp_path / f"events.out.tfevents.{number}.node").touch()
    assert len(summaries.search([tmp_path], since=0).files) == 300
