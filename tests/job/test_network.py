"""NCCL between a job's workers, and the [network] of a site's profile."""

import json
import re

import pytest

from tests.support.commands import ROOT, need, refusal, run, tfcontainer
from tests.support.fabric import adapter
from tfcontainer import training
from tfcontainer.host import paths

SAY_COMMUNICATION = """
from tfcontainer import training
strategy = training.strategy()
assert training.strategy() is strategy
print("chose", strategy.extended._communication_options.implementation.name, flush=True)
import os, time; time.sleep(1); os._exit(0)  # the simulated runtime cannot shut down
"""


@pytest.fixture
def on_two_gpus(submit, gpu_image, driver):
    runtime = driver.runtime.parent
    options = ["-N2", "--check=off", "--watch=off", "-B", runtime]
    options.append(f"--env=LD_LIBRARY_PATH={runtime}")
    return lambda program: submit(*options, gpu_image, "--", "python", "-c", program)


def test_where_the_real_nccl_fails_the_workers_go_on_without_it(on_two_gpus):
    """It cannot work on the simulated driver."""
    log = on_two_gpus(SAY_COMMUNICATION)
    assert re.findall(r"chose (\w+)", log) == ["AUTO"] * 2
    assert re.search(r"0: warning: .* \[nccl-network-failure\]\n.*\n0:   NCCL WARN", log)


def test_after_a_rehearsal_that_passes_the_strategy_has_nccl(on_two_gpus):
    """With no GPU in it, TensorFlow does the rehearsal's sums over its ring."""
    rehearse = """if True:
        import os
        from tfcontainer.node.collectives import rehearsal
        result = rehearsal.rehearse([], {})
        assert not result.failure, result
        os.environ[rehearsal.REHEARSED] = "nccl"
    """
    log = on_two_gpus(f"{rehearse}\n{SAY_COMMUNICATION}")
    assert re.findall(r"chose (\w+)", log) == ["NCCL"] * 2


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", "1 Socket ring"), ("NCCL_IB_DISABLE=0", "0"), ("CUDA_VISIBLE_DEVICES=", "")],
)
def test_a_fabric_that_fails_is_kept_from_any_program(
    cluster, runtime, toy_image, scratch, setting, expected
):
    """The toy's TensorFlow fails every rehearsal."""
    script = f"""
        for rank in 0 1; do
            SLURM_NTASKS=2 SLURM_PROCID=$rank {setting} \\
                tfcontainer-task --workers node1:19000,node2:19001 -- \\
                sh -c 'echo $NCCL_IB_DISABLE $NCCL_NET $TFCONTAINER_REHEARSED' &
        done
        wait"""
    binds = f"{adapter(scratch)}:/sys/class,{scratch}:/opt/tf/etc/libibverbs.d"
    # This machine may let us lock too little memory, for which adapt.sh would rule the fabric out.
    (scratch / "empty").touch()
    binds += f",{scratch}/empty:/opt/tf/etc/tfcontainer/adapt.sh"
    container = [runtime, "exec", "--no-privs", "--bind", binds, toy_image]
    result = cluster.run(*container, "sh", "-c", script)
    assert result.stdout.splitlines() == [expected] * 2
    assert result.stderr.count("[nccl-network-failure]") == (0 if setting else 1)


@pytest.mark.parametrize(("groups", "expected"), [([], ""), (["0"], "ring")])
def test_one_task_tries_nccl_among_its_gpus_where_an_iommu_is_on(
    inside, toy_image, scratch, groups, expected
):
    """The toy's TensorFlow fails every rehearsal."""
    for group in groups:
        (scratch / "iommu_groups" / group).mkdir(parents=True)
    task = ["tfcontainer-task", "--peers", "2", "--", "sh", "-c", "echo $TFCONTAINER_COMMUNICATION"]
    result = inside(toy_image, *task, options=["--bind", f"{scratch}:/sys/kernel"])
    assert result.stdout.strip() == expected
    assert ("[nccl-peer-to-peer]" in result.stderr) == bool(expected)


def test_the_rehearsals_two_sums_stay_apart(inside, cpu_image):
    program = """if True:
        import tensorflow as tf
        from tfcontainer.node.collectives import rehearsal
        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        tf.distribute.MirroredStrategy = lambda: strategy
        tf.config.set_visible_devices = lambda *_: None
        trace = tf.function

        def tell_sizes(function, **options):
            traced = trace(function, **options)
            operations = traced.get_concrete_function().graph.get_operations()
            print(*{each.outputs[0].shape[0] for each in operations if each.type == "Fill"})
            return traced

        tf.function = tell_sizes
        print([result for result in rehearsal._probe([], {}, True) if isinstance(result, bool)])
    """
    options = ["--bind", f"{paths.PACKAGE}:/mnt/tfcontainer", "--pwd", "/mnt"]
    printed = inside(cpu_image, "python", "-B", "-c", program, options=options).stdout
    assert printed.splitlines() == ["4", "4194304", "[True]"]


def test_a_sites_network_reaches_each_task(submit, gpu_image, scratch):
    need("gcc", install="gcc libc6-dev")
    (site := scratch / "site").mkdir()
    compile = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o"]
    run(*compile, site / "libfabric.so.1", "-Wl,-soname,libfabric.so.1", input="int needed = 7;")
    plugin = "extern int needed; int answer(void) { return needed; }"
    run(*compile, site / "libofi.so", f"-L{site}", "-l:libfabric.so.1", input=plugin)
    (scratch / "site.toml").write_text(f"""
        setup = ["ulimit -Sl 32"]
        [network]
        interface = "lo"
        plugin = "{site}/libofi.so"
        libraries = ["{site}/libfabric.so.1", "/no/such/libcxi.so.1"]
        variables = ["FI_PROVIDER=$(id) 'x'", "NCCL_CROSS_NIC=1", "NCCL_DEBUG=WARN"]
    """)
    program = """if True:
        import ctypes, json, os, resource
        soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        found = [ctypes.CDLL("libnccl-net.so").answer(), soft == hard]
        names = "FI_PROVIDER NCCL_CROSS_NIC NCCL_DEBUG NCCL_SOCKET_IFNAME".split()
        host = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"][1].partition(":")[0]
        print(json.dumps([*found, *map(os.environ.get, names), host]))
    """
    options = ["--site=site.toml", "-N2", "--check=off", "--watch=off"]
    options += ["--bind", f"{adapter(scratch / 'class')}:/sys/class", "--env=NCCL_NET=ofi"]
    log = submit(*options, gpu_image, "--", "python", "-c", program, env={"NCCL_DEBUG": "INFO"})
    rows = [json.loads(row) for row in re.findall(r"^\d: (\[.*)", log, re.MULTILINE)]
    assert rows == [[7, True, "$(id) 'x'", "1", "INFO", "=lo", "127.0.0.1"]] * 2


def test_a_node_without_the_sites_interface_is_reached_by_its_name(submit, toy_image, scratch):
    (scratch / "site.toml").write_text('[network]\ninterface = "ib7"')
    options = ["--site=site.toml", "-N2", "--check=off", toy_image]
    log = submit(*options, "--", "printenv", "TF_CONFIG")
    assert "warning: node2 has no address on ib7. [nccl-wrong-interface]" in log
    assert re.search(r'"node1:\d+","node2:\d+"', log)


def test_the_script_for_the_manuals_network_is_clean(tmp_path):
    need("shellcheck", install="shellcheck")
    (profile,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/nodes.md").read_text(), re.S)
    (tmp_path / "site.toml").write_text(profile)
    script = tfcontainer("script", "--site=site.toml", "-N2", "tf.sif", "--", "true", cwd=tmp_path)
    run("shellcheck", "-", input=script.stdout)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('interface = "ib0; id"', "not the name of an interface"),
        ('interface = "^docker"', "one whole name"),
        ('interfaces = "ib0"', "write 'interface'"),
        ('plugin = "ofi"', "not the full path of a library"),
        ('libraries = ["/opt/cray/lib64"]', "name the file itself"),
        ('variables = ["A B=1"]', "write NAME=VALUE"),
        ("variables = { NCCL_IB_DISABLE = 1 }", "list of strings"),
    ],
)
def test_a_bad_network_is_refused(capsys, tmp_path, line, message):
    (tmp_path / "site.toml").write_text(f"[network]\n{line}")
    options = ["--site", tmp_path / "site.toml", "tf.sif", "--", "true"]
    status, printed = refusal(capsys, "script", *options)
    assert (status, "site.toml" in printed, message in printed) == (1, True, True)


def test_a_wrong_choice_of_communication_is_named(monkeypatch):
    monkeypatch.setenv("TFCONTAINER_COMMUNICATION", "mpi")
    with pytest.raises(ValueError, match="TFCONTAINER_COMMUNICATION cannot be 'mpi'"):
        training.strategy()
