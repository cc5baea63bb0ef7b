"""How workers choose between NCCL and the ring. Here they are threads, on real sockets."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.node.test_diagnosis import quadro
from tests.node.test_explain import explain
from tests.support import ports
from tfcontainer.diagnosis.findings import passed
from tfcontainer.node import gather
from tfcontainer.node.collectives import rehearsal, rendezvous
from tfcontainer.node.collectives.cluster import host_and_port
from tfcontainer.node.collectives.rehearsal import NO_PEER_TO_PEER, SOCKETS, Result, choose
from tfcontainer.node.collectives.rendezvous import Workers
from tfcontainer.node.rules import diagnose

REFUSED = Result(["while adding up, it exited.", "NCCL WARN Call to ibv_reg_mr failed"])
HUNG = Result(["while adding up, it gave no answer."])


@pytest.fixture
def addresses(monkeypatch):
    monkeypatch.setattr(
        rendezvous, "_listener", lambda port: socket.create_server(("127.0.0.1", port))
    )
    with ports.reserved() as (host, port):
        yield [f"{host}:{port}", "127.0.0.2:1", "127.0.0.3:1"]


def all_choose(addresses, rehearse, *, ranks=(0, 1, 2), with_fabric=(0, 1, 2), seconds=60):
    def worker(rank):
        return choose(
            Workers(addresses, rank),
            lambda variables: rehearse(rank, variables),
            has_fabric=rank in with_fabric,
            seconds=seconds,
        )

    with ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(worker, ranks))


def never(rank, variables):
    pytest.fail("a rehearsal that lacks a worker would only hang")


def test_a_fabric_that_works_is_used(addresses):
    choices = all_choose(addresses, lambda rank, variables: Result([], "IB"))
    report = "NCCL passed a rehearsal among the workers, on its network IB."
    assert choices == [(True, {}, report)] * 3


@pytest.mark.parametrize(("with_fabric", "is_warned"), [((), False), ((2,), True)])
def test_sockets_are_a_fault_only_where_there_is_better(addresses, with_fabric, is_warned):
    first, *_ = all_choose(addresses, lambda *_: Result([], "Socket"), with_fabric=with_fabric)
    assert (first.uses_nccl, "[nccl-slow-transport]" in str(first.report)) == (True, is_warned)


def test_if_the_fabric_fails_for_one_all_take_sockets_and_nccls_words_are_quoted(addresses):
    def rehearse(rank, variables):
        return Result([], "Socket") if variables == SOCKETS else [HUNG, Result([]), REFUSED][rank]

    first, *others = all_choose(addresses, rehearse)
    assert others == [first] * 2
    assert (first.uses_nccl, first.variables) == (True, SOCKETS)
    assert first.report.evidence == ["On worker 2, while adding up, it exited.", REFUSED.failure[1]]
    # The job went on, so `explain` must not take NCCL's words for its end.
    findings = explain(str(first.report))
    assert (passed(findings), [found.cause for found in findings]) == (
        True,
        ["nccl-slow-transport"],
    )


@pytest.mark.parametrize(("with_fabric", "attempts"), [((), [{}]), ((1,), [{}, SOCKETS])])
def test_if_nccl_fails_for_one_all_take_the_ring(addresses, with_fabric, attempts):
    tried = {0: [], 1: [], 2: []}

    def rehearse(rank, variables):
        tried[rank].append(variables)
        return HUNG if rank == 1 else Result([])

    choices = all_choose(addresses, rehearse, with_fabric=with_fabric)
    assert [(c.uses_nccl, c.report.cause) for c in choices] == [(False, "nccl-network-failure")] * 3
    assert list(tried.values()) == [attempts] * 3


def hangs_peer_to_peer(variables):
    return Result([]) if variables == NO_PEER_TO_PEER else HUNG


def test_workers_that_share_a_node_try_without_direct_transfers(addresses):
    addresses[1] = "127.0.0.1:1"
    choices = all_choose(addresses, lambda _, variables: hangs_peer_to_peer(variables))
    assert [chosen.variables for chosen in choices] == [NO_PEER_TO_PEER] * 3
    assert choices[0].uses_nccl


@pytest.mark.parametrize(
    ("rehearse", "variables"),
    [
        (lambda _: Result([]), {}),
        (hangs_peer_to_peer, {"NCCL_P2P_DISABLE": "1"}),
        (lambda _: HUNG, {"TFCONTAINER_COMMUNICATION": "ring"}),
    ],
)
def test_one_task_takes_the_first_way_that_works_among_its_gpus(rehearse, variables):
    chosen = rehearsal.choose_for_one_task(rehearse)
    assert chosen.variables == variables
    assert ("[nccl-peer-to-peer]" in str(chosen.report)) == bool(variables)


@pytest.mark.parametrize(
    ("rehearse", "fixes"),
    [
        (lambda _: Result([]), []),
        (hangs_peer_to_peer, ["export NCCL_P2P_DISABLE=1,"]),
        (lambda _: HUNG, ["Give MirroredStrategy cross_device_ops"]),
    ],
)
def test_a_full_check_sums_across_the_gpus(monkeypatch, rehearse, fixes):
    monkeypatch.setattr(rehearsal, "rehearse", lambda _, variables, **__: rehearse(variables))
    facts = quadro()
    gather._sum_across_gpus(facts)
    found = diagnose(facts)
    assert [each.fix[: len(fix)] for each, fix in zip(found, fixes, strict=True)] == fixes
    assert passed(found)


@pytest.mark.parametrize(("ranks", "absent"), [((0, 2), 1), ((1, 2), 0)])
def test_without_one_worker_the_others_take_the_ring(addresses, ranks, absent):
    choices = all_choose(addresses, never, ranks=ranks, seconds=0.5)
    assert [(c.uses_nccl, c.variables) for c in choices] == [(False, SOCKETS)] * 2
    assert addresses[absent] in str(choices[0].report)


def visit(address, message):
    def connect():
        while True:
            with socket.socket() as client:
                if not client.connect_ex(host_and_port(address)):
                    return client.sendall(message)

    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    return thread


def test_a_worker_that_has_gone_on_to_tensorflow_is_not_waited_for(addresses):
    visit(addresses[0], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    (chosen,) = all_choose(addresses, never, ranks=[0])
    assert (chosen.uses_nccl, "gone on to TensorFlow" in str(chosen.report)) == (False, True)


def test_nor_is_a_first_worker_that_has(addresses):
    with (
        socket.create_server(host_and_port(addresses[0])) as server,
        ThreadPoolExecutor() as pool,
    ):
        choosing = pool.submit(all_choose, addresses, never, ranks=[1])
        with server.accept()[0] as connection:
            connection.sendall(b"\0\0\0\4\0\0\0\0\0")  # HTTP/2's empty SETTINGS
            assert "gone on to TensorFlow" in str(choosing.result()[0].report)


@pytest.mark.parametrize("message", [b"", b"GET / HTTP/1.1\r\n", b"7\n", b'[["other:1"], 1]\n'])
def test_a_stranger_is_passed_over(addresses, message):
    def works(rank, variables):
        return Result([])

    with ThreadPoolExecutor() as pool:
        first = pool.submit(all_choose, addresses, works, ranks=[0])
        visit(addresses[0], message).join()
        choices = all_choose(addresses, works, ranks=[1, 2]) + first.result()
    assert [chosen.uses_nccl for chosen in choices] == [True] * 3


@pytest.mark.parametrize(
    ("jobs", "task", "expected"),
    [
        ({"worker": ["a:1", "b:2"]}, ("worker", 1), (["a:1", "b:2"], 1)),
        ({"worker": ["a:1"], "chief": ["[::1]:2"]}, ("worker", 0), (["[::1]:2", "a:1"], 1)),
        ({"worker": ["a:1", "b:2"], "evaluator": ["c:3"]}, ("evaluator", 0), None),
        ({"worker": ["a:1"], "ps": ["b:2"]}, ("worker", 0), None),
        ({"worker": ["a:1", "b"]}, ("worker", 0), None),
        ({"worker": ["a:1", "b:2"]}, ("worker", 2), None),
        ({"worker": {"0": "a:1", "1": "b:2"}}, ("worker", 0), None),
    ],
)
def test_workers_are_read_from_tf_config(monkeypatch, jobs, task, expected):
    config = {"cluster": jobs, "task": dict(zip(("type", "index"), task, strict=True))}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert Workers.from_environment() == expected


@pytest.mark.parametrize(
    ("name", "value", "is_whole"),
    [
        ("CUDA_VISIBLE_DEVICES", "0,GPU-8932f937", True),
        ("CUDA_VISIBLE_DEVICES", "MIG-8932f937", False),
        ("SLURM_SHARDS_ON_NODE", "2", False),
        ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50", False),
    ],
)
def test_part_of_a_gpu_is_not_for_nccl(monkeypatch, name, value, is_whole):
    monkeypatch.setenv(name, value)
    assert rehearsal.has_whole_gpus() == is_whole
