"""InfiniBand and its like: what `check` says of them, and rdma-core in the image."""

import json
import os

import pytest

from tests.node.test_diagnosis import quadro
from tests.support.commands import ROOT, need, run
from tests.support.fabric import adapter
from tfcontainer.node import isolation, report
from tfcontainer.node.facts import Fabric, Library, Port
from tfcontainer.node.probes import fabric
from tfcontainer.node.rules import diagnose
from tfcontainer.node.rules.fabric import ENOUGH_LOCKED_KIB

LOADS = Library("libibverbs.so.1", "/lib/libibverbs.so.1")
ABSENT = Library("libibverbs.so.1", error="libibverbs.so.1: cannot open shared object file")
PLUGIN = Library("libnccl-net.so", "/site/libnccl-net.so")
BROKEN = Library("libnccl-net.so", error="libfabric.so.1: cannot open shared object file")


def node(*, nodes=2, kind="InfiniBand", is_active=True, env=(), **changes):
    ports = [Port(f"mlx5_{n}", "1", kind, is_active, "200 Gb/sec") for n in range(2)]
    found = Fabric(ports, **{"verbs": LOADS, "opened": ["mlx5_0", "mlx5_1"], **changes})
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0", "SLURM_JOB_NUM_NODES": str(nodes)}
    return quadro(facts__fabric=found, host__environment=job | dict(env))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"kind": "RoCE"},
        {"kind": "RoCE", "is_active": False},
        {"kind": "Slingshot", "plugin": PLUGIN, "opened": []},
        {"nodes": 1, "verbs": ABSENT, "locked_memory_kib": 64},
        {"locked_memory_kib": ENOUGH_LOCKED_KIB},
        {"opened": ["mlx5_1"]},
        {"env": {"NCCL_IB_DISABLE": "0"}},
        *({"env": {"NCCL_IB_HCA": hca}} for hca in ("mlx5", "=mlx5_1:1", "^mlx5_0", "^mlx5:2")),
    ],
    ids=str,
)
def test_no_false_alarm(changes):
    assert diagnose(node(**changes)) == []


@pytest.mark.parametrize(
    ("cause", "words", "changes"),
    [
        ("nccl-slow-transport", "Install rdma-core", {"verbs": ABSENT, "opened": None}),
        ("nccl-slow-transport", "/dev/infiniband", {"opened": []}),
        ("nccl-slow-transport", "--exclude=gpu7", {"is_active": False}),
        ("nccl-slow-transport", "unset NCCL_IB_DISABLE", {"env": {"NCCL_IB_DISABLE": "1"}}),
        ("nccl-slow-transport", "unset NCCL_NET", {"env": {"NCCL_NET": "Socket"}}),
        *(
            ("nccl-slow-transport", "are mlx5_0:1, mlx5_1:1", {"env": {"NCCL_IB_HCA": hca}})
            for hca in ("mlx4", "=mlx5", "mlx5:2", "^mlx5")
        ),
        ("nccl-slow-transport", "site's NCCL plugin", {"kind": "EFA"}),
        ("nccl-slow-transport", "libfabric.so.1", {"kind": "Slingshot", "plugin": BROKEN}),
        ("nccl-plugin-unusable", "libfabric.so.1", {"plugin": BROKEN}),
        ("memlock-too-low", "NCCL may fail", {"locked_memory_kib": 8192}),
        (
            "memlock-too-low",
            "NCCL uses plain sockets",
            {"locked_memory_kib": 64, "env": {"NCCL_IB_DISABLE": "1"}},
        ),
    ],
)
def test_a_job_on_several_nodes_is_warned_and_not_stopped(cause, words, changes):
    (found,) = diagnose(node(**changes))
    assert (found.severity, found.cause, words in str(found)) == ("warning", cause, True)


def test_tf_config_also_tells_of_several_nodes():
    facts = node(nodes=1, opened=[])
    facts.surroundings.workers = ["a:1", "a:2"]
    assert diagnose(facts) == []
    facts.surroundings.workers = ["a:1", "b:1"]
    assert [found.cause for found in diagnose(facts)] == ["nccl-slow-transport"]


def test_the_ports_are_read_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(fabric, "_RDMA_DEVICES", tmp_path / "infiniband")
    monkeypatch.setattr(fabric, "_SLINGSHOT_DEVICES", tmp_path / "cxi")
    assert not fabric.is_present()
    adapter(tmp_path, "mlx5_0")
    adapter(tmp_path, "mlx5_1")
    adapter(tmp_path, "mlx5_2", link="Ethernet", state="1: DOWN")
    adapter(tmp_path, "rdmap16s27", link="Unknown", driver="efa")
    (tmp_path / "cxi/cxi0").mkdir(parents=True)
    found = next(step for step in fabric.probe(False) if isinstance(step, Fabric))
    assert (
        "\nFabric      InfiniBand 200 Gb/sec: mlx5_0:1 mlx5_1:1; RoCE down: mlx5_2:1; "
        "EFA 200 Gb/sec: rdmap16s27:1; Slingshot: cxi0:1\n"
    ) in report.as_text(quadro(facts__fabric=found), [])


@pytest.mark.parametrize(
    ("file", "setting", "expected"),
    [
        ("libnccl-net.so", "", "loads"),
        ("libnccl-net-ofi.so", "", None),
        ("libnccl-net-ofi.so", "ofi", "loads"),
        ("libnccl-net-ofi.so", "ucx,ofi", "loads"),
        ("libnccl-net.so", "none", None),
        ("libnccl-net.so", "ofi", "cannot open"),
        ("libnccl-net-broken.so", "broken", "undefined symbol"),
    ],
)
def test_the_plugin_is_sought_as_nccl_seeks_it(tmp_path, monkeypatch, file, setting, expected):
    need("gcc", install="gcc libc6-dev")
    source = "extern int absent; int *wanted = &absent;" if "broken" in file else "int plugin;"
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / file, input=source)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("NCCL_NET_PLUGIN", setting)
    plugin = isolation.run(fabric.probe, False, timeout=60).result.plugin
    assert plugin is None if expected is None else expected in (plugin.error or "loads")


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("limit", "env", "expected"),
    [
        (ENOUGH_LOCKED_KIB * 1024 - 1, {}, "01"),
        ("unlimited", {"NCCL_IB_DISABLE": "01"}, ""),
        ("unlimited", {"NCCL_IB_DISABLE": "1"}, "1"),
        (ENOUGH_LOCKED_KIB * 1024, {}, ""),
        ("unlimited", {}, ""),
        (65536, {"NCCL_IB_DISABLE": "0"}, "0"),
        (65536, {"NCCL_NET": "IB"}, ""),
    ],
)
def test_an_image_keeps_nccl_off_a_fabric_below_the_limit_that_check_names(
    tmp_path, shell, limit, env, expected
):
    script = (ROOT / "images/rootfs/opt/tf/etc/tfcontainer/adapt.sh").read_text()
    for folder in ("/opt/tf", "/sys/class", "/proc/self"):
        script = script.replace(folder, str(tmp_path))
    (adapter(tmp_path) / "etc/libibverbs.d").mkdir(parents=True)
    (tmp_path / "limits").write_text(
        f"Max locked memory    {limit}    unlimited    bytes\nMax file locks    7    7    locks\n"
    )
    result = run(shell, "-euc", f'{script}\nprintf %s "${{NCCL_IB_DISABLE-}}"', env=env)
    assert result.stdout == expected


def test_libibverbs_and_all_its_providers_load_in_the_image(inside, gpu_image, driver, tmp_path):
    """Shown an adapter, libibverbs loads each provider that its settings name."""
    program = """if True:
        import ctypes, os, re
        verbs = ctypes.CDLL("libibverbs.so.1")
        verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
        verbs.ibv_get_device_name.restype = ctypes.c_char_p
        print(verbs.ibv_get_device_name(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0])))
        print(*set(re.findall(r"/lib(\\w+?)(?:-rdmav|\\.so)", open("/proc/self/maps").read())))
        print(*(name.removesuffix(".driver") for name in os.listdir("/opt/tf/etc/libibverbs.d")))
    """
    (tmp_path / "dev/infiniband").mkdir(parents=True)
    (tmp_path / "dev/infiniband/uverbs0").touch()
    binds = f"{adapter(tmp_path / 'class')}:/sys/class,{tmp_path}/dev:/dev"
    # Python has a search path of its own. NCCL depends on the loader's cache.
    script = 'python -c "$0"; grep -ac libibverbs.so.1 /etc/ld.so.cache'
    options = ["--nv", "--bind", binds]
    result = inside(gpu_image, "sh", "-ec", script, program, options=options, driver=driver)
    name, loaded, providers, _ = result.stdout.splitlines()
    assert name == "b'mlx5_0'"
    assert {"mlx5", "efa", "bnxt_re", "irdma"} < set(providers.split()) < set(loaded.split())
    assert "couldn't" not in result.stderr


def test_check_in_the_image_on_a_node_with_little_locked_memory(check, tmp_path, driver):
    class Limited:
        node = (*driver.node, "prlimit", "--memlock=65536")

    env = {"TF_CONFIG": json.dumps({"cluster": {"worker": ["a:1", "b:1"]}})}
    options = ["--bind", f"{adapter(tmp_path / 'class')}:/sys/class"]
    result = check("--quick", options=options, driver=Limited, env=env | {"no_grpc_proxy": "a,b"})
    (found,) = result["findings"]
    assert (result["ok"], found["cause"]) == (True, "memlock-too-low")
    assert found["summary"].endswith("so NCCL uses plain sockets.")
    assert os.path.dirname(result["facts"]["fabric"]["verbs"]["path"]) == "/opt/tf/lib"


def test_the_users_own_choice_of_network_outlasts_the_start(inside, gpu_image, tmp_path):
    class Limited:
        node = ("prlimit", "--memlock=65536")

    node = {"options": ["--bind", f"{adapter(tmp_path)}:/sys/class"], "driver": Limited}
    result = inside(gpu_image, "printenv", "NCCL_IB_DISABLE", env={"NCCL_IB_DISABLE": 0}, **node)
    assert result.stdout == "0\n"
